package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/acctd/acctd/internal/node/wire"
)

const (
	idleLimit  = 30 * time.Second // for the next whole request of anyone but root
	stallLimit = 5 * time.Minute  // for a client to take a reply; its user may be reading in a pager
	rowBatch   = 32 << 10
)

// call is one request and its way back.
type call struct {
	conn *wire.Conn
	peer wire.Peer
	line []byte
	fds  wire.Descriptors // closed after the reply

	rows   []byte   // of a stream, not yet sent
	attach *os.File // sent with the reply, then closed
	undo   func()   // runs if the reply could not be sent, which the client knows too
}

// decode reads the request's own keys.
func (c *call) decode(into any) error { return wire.Decode(c.line, into) }

// row sends one line of a stream.
func (c *call) row(value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	c.rows = append(append(append(c.rows, wire.RowPrefix...), text...), "}\n"...)
	if len(c.rows) < rowBatch {
		return nil
	}
	return c.send(nil)
}

func (c *call) send(line []byte, fds ...int) error {
	_ = c.conn.SetWriteDeadline(time.Now().Add(stallLimit))
	err := c.conn.WriteLine(append(c.rows, line...), fds...)
	c.rows = c.rows[:0]
	return err
}

func (c *call) reply(body any, failure error) error {
	head := wire.Reply{OK: failure == nil}
	if failure != nil {
		head.Error, body = &wire.Error{Code: cmp.Or(wire.CodeOf(failure), wire.Failed), Message: failure.Error()}, nil
	}
	var fds []int
	if c.attach != nil {
		defer c.attach.Close()
		fds = []int{int(c.attach.Fd())}
	}
	line, err := wire.Line(head, body)
	if err == nil {
		err = c.send(line, fds...)
	}
	if err != nil && c.undo != nil {
		c.undo()
	}
	return err
}

// converse answers one client's requests in order. It shares nothing with other clients that it
// would hold while waiting for this one.
func (s *Server) converse(ctx context.Context, conn *wire.Conn) {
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
	defer s.connections.give(peer.UID)
	defer conn.Close() // first, since closing what a client passed can take long, and must count meanwhile
	for {
		if peer.UID != 0 {
			_ = conn.SetReadDeadline(time.Now().Add(idleLimit))
		}
		c := &call{conn: conn, peer: peer}
		if c.line, c.fds, err = conn.ReadRequest(); err != nil {
			if wire.CodeOf(err) != "" {
				s.refuse(c, err)
			}
			return
		}
		if !s.answer(ctx, c) {
			return
		}
	}
}

func (s *Server) admit(peer wire.Peer) error {
	rules := s.rules.Load()
	if rules.Private && peer.UID != 0 && int(peer.UID) != os.Geteuid() {
		return wire.Errorf(wire.Denied, "this socket serves only uid %d", os.Geteuid())
	}
	if !s.connections.take(peer.UID, rules.MaxConnectionsPerUser) {
		return wire.Errorf(wire.Limit, "uid %d already has %d connections, the limit (max_connections_per_user)", peer.UID, rules.MaxConnectionsPerUser)
	}
	return nil
}

// answer reports whether the conversation can go on.
func (s *Server) answer(ctx context.Context, c *call) bool {
	defer func() { c.fds.Close() }()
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

func (s *Server) dispatch(ctx context.Context, head wire.Request, c *call) (_ any, err error) {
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

// refuse reports whether the refusal reached the client. It logs at debug level only, since any user
// can cause refusals at will.
func (s *Server) refuse(c *call, cause error) bool {
	s.refused.Add(1)
	s.log.Debug("refused a request", "uid", c.peer.UID, "pid", c.peer.PID, "error", cause)
	return c.reply(nil, cause) == nil
}
