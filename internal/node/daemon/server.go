package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/internal/node/quota"
	"github.com/acctd/acctd/internal/node/wire"
)

// requestTimeout is how long anyone but root may take to send the next whole request.
const requestTimeout = 30 * time.Second

// errStopping ends a request that the daemon will not get to. It is answered by hanging up, as a refusal
// would keep the client from asking the next daemon.
var errStopping = errors.New("the daemon is stopping")

// handler carries out one op. It returns the keys of the reply as a struct, or nil if there are
// none. An error that is no [*wire.Error] is reported as [wire.Failed].
type handler func(ctx context.Context, c *call) (any, error)

// server accepts connections, reads their requests, and passes each to the handler of its op. It
// knows nothing of what the ops do.
type server struct {
	log      *slog.Logger
	access   *access
	lanes    *lanes
	handlers map[wire.Op]handler

	connections quota.Counter
	refused     atomic.Int64 // counts requests
}

// serve answers clients until ctx ends, and closes the listener.
func (s *server) serve(ctx context.Context, listener *net.UnixListener) {
	var clients sync.WaitGroup
	defer clients.Wait()
	defer listener.Close()
	err := s.acceptAll(ctx, listener, func(batch []arrival) { s.admitAll(ctx, batch, &clients) })
	if err != nil {
		s.log.Error("cannot accept connections", "error", err)
	}
}

// admitAll starts a goroutine for each connection that its user may have. A user's other connections are
// refused together, which is far cheaper. Even that needs a goroutine, since a close can block.
func (s *server) admitAll(ctx context.Context, batch []arrival, clients *sync.WaitGroup) {
	refused := map[uint32]*refusedConnections{}
	for _, client := range batch {
		uid := client.peer.UID
		if refused[uid] == nil {
			err := s.admit(client.peer)
			if err == nil {
				clients.Go(func() { s.serveArrival(ctx, client) })
				continue
			}
			refused[uid] = &refusedConnections{cause: err}
		}
		refused[uid].fds = append(refused[uid].fds, client.fd)
		s.countRefusal(client.peer, refused[uid].cause)
	}
	for _, connections := range refused {
		clients.Go(connections.turnAway)
	}
}

// serveArrival serves a connection that was admitted. Closing a descriptor that the client passed can
// take long, so the connection counts against its user until it is closed.
func (s *server) serveArrival(ctx context.Context, client arrival) {
	defer s.connections.Release(client.peer.UID)
	opening := newTurn(ctx, client.peer)
	_ = opening.moveTo(&s.lanes.arrivals) // if the daemon is stopping, serveConn hangs up
	conn, err := client.open()
	opening.end()
	if err != nil {
		return
	}
	wasted := s.serveConn(ctx, conn, client.peer)
	_ = conn.Close()
	if wasted {
		// Whoever keeps making such connections thus reaches their limit, and is then refused at little cost.
		s.lanes.slowDown(ctx, client.peer)
	}
}

// serveConn answers one client's requests in order. While it waits for this client it holds nothing
// that other clients need. It reports whether the connection ended before one request was seen through.
func (s *server) serveConn(ctx context.Context, conn *wire.Conn, peer wire.Peer) (wasted bool) {
	defer context.AfterFunc(ctx, func() { _ = conn.UnixConn.Close() })()
	conn.WhileTrickling = func() { s.lanes.slowDown(ctx, peer) } // each piece of a line costs a read
	for lane := &s.lanes.arrivals; ; lane = &s.lanes.repeats {
		if peer.UID != 0 {
			_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
		}
		line, fds, err := conn.ReadRequest()
		c := &call{conn: conn, peer: peer, line: line, fds: fds}
		if wire.CodeOf(err) != "" {
			s.refuse(c, err)
		}
		if err != nil || !s.answer(ctx, c, lane) {
			return lane == &s.lanes.arrivals
		}
	}
}

// admit counts a new connection, or says why it is refused.
func (s *server) admit(peer wire.Peer) error {
	rules := s.access.current()
	if err := rules.checkConnect(peer); err != nil {
		return err
	}
	if limit := rules.maxConnectionsPerUser; !s.connections.Take(peer.UID, limit) {
		return wire.Errorf(wire.Limit,
			"uid %d already has %d connections, the limit (max_connections_per_user)", peer.UID, limit)
	}
	return nil
}

// answer carries out one request, which it parses in the given lane. It reports whether the connection
// can take another.
func (s *server) answer(ctx context.Context, c *call, lane *quota.Lane) bool {
	defer func() { c.fds.Close() }() // a handler may take them over
	c.turn = newTurn(ctx, c.peer)
	defer c.turn.end()
	if err := c.turn.moveTo(lane); err != nil {
		return false
	}
	var head wire.Request
	if err := c.decode(&head); err != nil {
		s.refuse(c, err)
		return false
	}
	body, err := s.dispatch(ctx, head, c)
	if errors.Is(err, errStopping) {
		return false
	}
	if err != nil {
		return s.refuse(c, fmt.Errorf("%.40s: %w", head.Op, err))
	}
	return c.reply(body, nil) == nil
}

func (s *server) dispatch(ctx context.Context, head wire.Request, c *call) (_ any, err error) {
	if head.Version != wire.Version {
		return nil, wire.Errorf(wire.BadVersion, `this daemon speaks "v":%d, not %d`, wire.Version, head.Version)
	}
	handle, ok := s.handlers[head.Op]
	if !ok {
		return nil, wire.Errorf(wire.UnknownOp, "this daemon has no such op")
	}
	defer func() {
		if cause := recover(); cause != nil { // one user's request must not end everybody's accounting
			s.log.Error("a request hit a bug", "op", head.Op, "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("the daemon hit a bug: %v", cause)
		}
	}()
	return handle(ctx, c)
}

// refuse sends a refusal, and reports whether it reached the client.
func (s *server) refuse(c *call, cause error) bool {
	s.countRefusal(c.peer, cause)
	return c.reply(nil, cause) == nil
}

// countRefusal logs at debug level only, since any user can cause refusals at will.
func (s *server) countRefusal(peer wire.Peer, cause error) {
	s.refused.Add(1)
	s.log.Debug("refused a request", "uid", peer.UID, "pid", peer.PID, "error", cause)
}
