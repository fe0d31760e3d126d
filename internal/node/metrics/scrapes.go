package metrics

import (
	"bytes"
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/internal/node/quota"
)

// Anyone who reaches the port can ask, and must not use up what the tasks need. TCP does not tell who
// is asking, so all scrapers count as one user.
const (
	scrapers    = 0       // their uid in the lane
	scrapeShare = 1.0 / 8 // of one core
	// maxUnread is how many answers are kept in memory for scrapers that have yet to read them.
	maxUnread = 4
)

func newLane() *quota.Lane {
	return &quota.Lane{MaxTurn: timeLimit, Share: func() float64 { return scrapeShare }}
}

// pacedListener takes a turn for each connection, so that those which never become a request are paid for too.
type pacedListener struct {
	net.Listener
	ctx  context.Context
	lane *quota.Lane
}

func (l pacedListener) Accept() (net.Conn, error) {
	endTurn, err := l.lane.Take(l.ctx, scrapers)
	if err != nil {
		return nil, err
	}
	endTurn()
	return l.Listener.Accept()
}

// pacedHandler puts each answer together in a turn, and sends it afterwards. A scraper that reads slowly
// therefore holds up no other, and is cut off when newer answers need its memory.
type pacedHandler struct {
	inner http.Handler
	lane  *quota.Lane

	mu     sync.Mutex
	unread []*http.ResponseController // oldest first
}

func (h *pacedHandler) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	endTurn, err := h.lane.Take(request.Context(), scrapers)
	if err != nil {
		return // the scraper has hung up
	}
	defer endTurn()
	answer := bufferedAnswer{header: http.Header{}, status: http.StatusOK}
	h.inner.ServeHTTP(&answer, request)
	endTurn()

	scraper := http.NewResponseController(w)
	h.addUnread(scraper)
	defer h.removeUnread(scraper)
	maps.Copy(w.Header(), answer.header)
	w.WriteHeader(answer.status)
	_, _ = answer.WriteTo(w)
}

func (h *pacedHandler) addUnread(scraper *http.ResponseController) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.unread) == maxUnread {
		_ = h.unread[0].SetWriteDeadline(time.Now())
		h.unread = h.unread[1:]
	}
	h.unread = append(h.unread, scraper)
}

func (h *pacedHandler) removeUnread(scraper *http.ResponseController) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unread = slices.DeleteFunc(h.unread, func(other *http.ResponseController) bool { return other == scraper })
}

// bufferedAnswer is an [http.ResponseWriter] that keeps what it is given.
type bufferedAnswer struct {
	bytes.Buffer
	header http.Header
	status int
}

func (a *bufferedAnswer) Header() http.Header    { return a.header }
func (a *bufferedAnswer) WriteHeader(status int) { a.status = status }
