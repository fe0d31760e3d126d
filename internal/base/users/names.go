package users

import (
	"os/user"
	"strconv"
	"sync"
	"time"
)

const (
	// maxWait is the longest that a task's start waits for the name of its user.
	maxWait = 250 * time.Millisecond
	// retryAfter is for how long a uid that had no name is not looked up again. The name service may be down.
	retryAfter = time.Minute
)

// Name returns a user's name, or nothing if there is none or the name service is too slow for a task that
// waits to start. A caller that asks more than once uses [Names].
func Name(uid uint32) string { return nameWithin(uid, maxWait) }

func nameWithin(uid uint32, timeout time.Duration) string {
	number := strconv.FormatUint(uint64(uid), 10)
	if account, err := user.LookupId(number); err == nil {
		return account.Username
	}
	found, ok := getent("passwd", number, timeout)
	if !ok || found.id != uid {
		return ""
	}
	return found.name
}

// Names remembers the names behind uids. Its zero value is ready, and it is safe for concurrent use.
type Names struct {
	mu    sync.Mutex
	byUID map[uint32]*lookup
}

// lookup is one attempt to name a uid. All who ask while it is under way share it. Its goroutine ends within
// [lookupTimeout].
type lookup struct {
	began     time.Time
	waitUntil time.Time // after this, callers go on without the name
	done      chan struct{}
	name      string // valid once done is closed
}

// Name returns a user's name, or nothing if there is none or it is not known yet. Only the first lookup of a
// uid is waited for, and only briefly. An answer that comes later serves the calls that follow it.
func (n *Names) Name(uid uint32) string {
	l := n.current(uid, time.Now())
	select {
	case <-l.done:
	case <-time.After(time.Until(l.waitUntil)):
	}
	return l.answer()
}

// current returns the lookup of a uid. It starts one if there is none, or if the last one failed long ago.
func (n *Names) current(uid uint32, now time.Time) *lookup {
	n.mu.Lock()
	defer n.mu.Unlock()
	last := n.byUID[uid]
	if last != nil && (last.answer() != "" || now.Sub(last.began) < retryAfter) {
		return last
	}
	next := &lookup{began: now, done: make(chan struct{})}
	if last == nil {
		next.waitUntil = now.Add(maxWait)
	}
	go func() {
		defer close(next.done)
		next.name = nameWithin(uid, lookupTimeout)
	}()
	if n.byUID == nil {
		n.byUID = map[uint32]*lookup{}
	}
	n.byUID[uid] = next
	return next
}

// answer returns the name, or nothing while the lookup is under way.
func (l *lookup) answer() string {
	select {
	case <-l.done:
		return l.name
	default:
		return ""
	}
}

// Forget has every name looked up again when it is next needed.
func (n *Names) Forget() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.byUID = nil
}
