package daemon

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/internal/node/quota"
	"github.com/acctd/acctd/internal/node/wire"
)

const (
	// maxTaskTurn is how long a request that hangs holds up the same user's other starts, ends and hellos.
	maxTaskTurn = 50 * time.Millisecond
	// maxQueryTurn is the same for queries. It is longer, because a query may compute for that long.
	maxQueryTurn = time.Second
	// maxQueryingUsers leaves half of the daemon's cores and of the store's connections to the tasks.
	maxQueryingUsers = 2

	// These are the parts of one core that a user gets for queries, and for repeated requests.
	quietQueryShare = 1.0 / 2
	busyQueryShare  = 1.0 / 8
	repeatShare     = 1.0 / 4
	// busyFor is how long the daemon counts as busy after a request has started or ended a task.
	busyFor = time.Second
)

// lanes decides when the daemon works for whom. All work for a client is done in a turn of its user's in
// one of these lanes, and no turn is held while the daemon waits for the client. A user's requests wait only
// for those of the same lane, so no query holds up a start, and nothing slow holds up a hello.
type lanes struct {
	// A request is parsed in one of these two. A hello or a refusal needs nothing more. The first request
	// of a connection need not rest, because that is how acctd's clients ask whether the daemon is alive.
	arrivals, repeats quota.Lane
	// It is then carried out in one of these. Ends are apart from starts since a client waits only briefly for them.
	starts, ends, queries quota.Lane
	// A query of the cluster's database mostly waits for the server, and has limits of its own.
	clusterQueries quota.Lane

	epoch    time.Time
	busyTill atomic.Int64 // a time.Duration since epoch
}

func newLanes() *lanes {
	l := &lanes{epoch: time.Now()}
	l.arrivals = quota.Lane{MaxTurn: maxTaskTurn}
	l.repeats = quota.Lane{MaxTurn: maxTaskTurn, Share: func() float64 { return repeatShare }}
	l.starts = quota.Lane{MaxTurn: maxTaskTurn}
	l.ends = quota.Lane{MaxTurn: maxTaskTurn}
	l.clusterQueries = quota.Lane{MaxTurn: maxTaskTurn}
	l.queries = quota.Lane{MaxTurn: maxQueryTurn, MaxUsers: maxQueryingUsers, Share: l.queryShare}
	return l
}

func (l *lanes) queryShare() float64 {
	if time.Since(l.epoch) < time.Duration(l.busyTill.Load()) {
		return busyQueryShare
	}
	return quietQueryShare
}

// slowDown makes a user wait as for a repeated request, for work that was not part of any request.
func (l *lanes) slowDown(ctx context.Context, peer wire.Peer) {
	t := newTurn(ctx, peer)
	_ = t.moveTo(&l.repeats)
	t.end()
}

// starting carries out an op that starts a step or a task.
func (l *lanes) starting(handle handler) handler { return l.forTasks(&l.starts, handle) }

// ending carries out an op that ends a step or a task.
func (l *lanes) ending(handle handler) handler { return l.forTasks(&l.ends, handle) }

func (l *lanes) forTasks(lane *quota.Lane, handle handler) handler {
	return func(ctx context.Context, c *call) (any, error) {
		if err := c.turn.moveTo(lane); err != nil {
			return nil, err
		}
		body, err := handle(ctx, c)
		if err == nil { // a refused request must not slow down other users' queries
			l.busyTill.Store(int64(time.Since(l.epoch) + busyFor))
		}
		return body, err
	}
}

// querying carries out an op that only reads. Root's queries too must give way to tasks.
func querying(lane *quota.Lane, handle handler) handler {
	return func(ctx context.Context, c *call) (any, error) {
		c.turn.exempt = false
		if err := c.turn.moveTo(lane); err != nil {
			return nil, err
		}
		if c.conn.HungUp() {
			return nil, errGaveUp
		}
		return handle(ctx, c)
	}
}

// waiting carries out an op that does little but wait, and so needs no turn until it has its answer.
func waiting(handle handler) handler {
	return func(ctx context.Context, c *call) (body any, err error) {
		c.turn.pause(func() { body, err = handle(ctx, c) })
		return body, err
	}
}

// turn is a request's place in the lanes. Only the request's goroutine uses it.
type turn struct {
	ctx    context.Context // ends when the daemon stops
	uid    uint32
	exempt bool // it needs no turn, as with the requests that root makes for all users' Slurm steps
	lane   *quota.Lane
	finish func() // nil between turns
}

// newTurn returns a place that is in no lane yet.
func newTurn(ctx context.Context, peer wire.Peer) turn {
	return turn{ctx: ctx, uid: peer.UID, exempt: peer.UID == 0}
}

// moveTo ends the current turn, and waits for one in the given lane. It fails only if the daemon stops.
func (t *turn) moveTo(lane *quota.Lane) (err error) {
	t.end()
	t.lane = lane
	if t.exempt {
		return nil
	}
	t.finish, err = lane.Take(t.ctx, t.uid)
	if err != nil {
		return errStopping
	}
	return nil
}

// pause runs wait between two turns. If the daemon stops, it returns without the second.
func (t *turn) pause(wait func()) {
	t.end()
	wait()
	_ = t.resume()
}

// resume waits for another turn in the same lane.
func (t *turn) resume() error { return t.moveTo(t.lane) }

func (t *turn) end() {
	if t.finish != nil {
		t.finish()
		t.finish = nil
	}
}
