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

const (
	// requestTimeout is how long anyone but root may take to send the next whole request.
	requestTimeout = 30 * time.Second
	// acceptRetry is the pause after a connection could not be accepted.
	acceptRetry = 50 * time.Millisecond
)

// handler carries out one op. It returns the keys of the reply as a struct, or nil if there are
// none. An error that is no [*wire.Error] is reported as [wire.Failed].
type handler func(ctx context.Context, c *call) (any, error)

// server accepts connections, reads their requests, and passes each to the handler of its op. It
// knows nothing of what the ops do.
type server struct {
	log      *slog.Logger
	access   *access
	handlers map[wire.Op]handler

	connections quota.Counter
	refused     atomic.Int64 // counts requests
}

// serve answers clients until ctx ends, and closes the listener.
func (s *server) serve(ctx context.Context, listener *net.UnixListener) {
	var clients sync.WaitGroup
	defer clients.Wait()
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	failing := false
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// The daemon is out of descriptors or memory. Clients wait in the queue until some are free.
			if !failing {
				s.log.Warn("cannot accept connections", "error", err)
			}
			failing = true
			time.Sleep(acceptRetry)
			continue
		}
		failing = false
		clients.Go(func() { s.serveConn(ctx, wire.NewConn(conn, wire.MaxRequest)) })
	}
}

// serveConn answers one client's requests in order. While it waits for this client it holds nothing
// that other clients need.
func (s *server) serveConn(ctx context.Context, conn *wire.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.UnixConn.Close() })()
	peer, err := conn.Peer()
	if err != nil {
		return
	}
	if err := s.admit(peer); err != nil {
		s.refuse(&call{conn: conn, peer: peer}, err)
		return
	}
	defer s.connections.Release(peer.UID)
	// Closing a descriptor that the client passed can take long. The connection must still count
	// against its user meanwhile, so it is closed before it is released.
	defer conn.Close()
	for {
		if peer.UID != 0 {
			_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
		}
		line, fds, err := conn.ReadRequest()
		c := &call{conn: conn, peer: peer, line: line, fds: fds}
		if wire.CodeOf(err) != "" {
			s.refuse(c, err)
		}
		if err != nil || !s.answer(ctx, c) {
			return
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

// answer carries out one request, and reports whether the connection can take another.
func (s *server) answer(ctx context.Context, c *call) bool {
	defer func() { c.fds.Close() }() // a handler may take them over
	var head wire.Request
	if err := c.decode(&head); err != nil {
		s.refuse(c, err)
		return false
	}
	body, err := s.dispatch(ctx, head, c)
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

// refuse sends a refusal, and reports whether it reached the client. It logs at debug level only,
// since any user can cause refusals at will.
func (s *server) refuse(c *call, cause error) bool {
	s.refused.Add(1)
	s.log.Debug("refused a request", "uid", c.peer.UID, "pid", c.peer.PID, "error", cause)
	return c.reply(nil, cause) == nil
}
