// Package client talks to the daemon. No call waits longer than its context allows.
//
// A [Client] reads records and status, and hands over single tasks for acctd exec. A [RemoteCollector]
// hands over all the tasks of a job for acctd run.
package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/acctd/acctd/internal/node/wire"
)

// Client reaches the daemon at one socket. Each call makes its own connection, so a Client outlives
// restarts of the daemon, and calls may run at once.
type Client struct{ Socket string }

// Absent reports whether err means that nobody listens on the socket.
func Absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOTDIR)
}

// ErrSilent is wrapped by the error of a call that the daemon did not answer in time.
var ErrSilent = errors.New("no answer in time")

// ErrHungUp is wrapped by the error of a call that the daemon may or may not have acted on.
var ErrHungUp = errors.New("it hung up")

// exchange is one request that is under way.
type exchange struct {
	ctx  context.Context
	conn *wire.Conn
	stop func() bool
}

// dial connects to the daemon. It refuses a socket that belongs to another ordinary user, because that user
// would be handed descriptors of our processes.
func (c Client) dial(ctx context.Context) (*wire.Conn, error) {
	conn, err := wire.Dial(c.Socket)
	for errors.Is(err, syscall.EAGAIN) { // The daemon's queue of connections is full.
		select {
		case <-ctx.Done():
			return nil, c.failure(ctx, err)
		case <-time.After(10 * time.Millisecond):
		}
		conn, err = wire.Dial(c.Socket)
	}
	if err != nil {
		if cause, ok := errors.AsType[syscall.Errno](err); ok {
			err = cause
		}
		return nil, fmt.Errorf("cannot reach the daemon at %s: %w", c.Socket, err)
	}
	peer, err := conn.Peer()
	if err == nil && peer.UID != 0 && int(peer.UID) != os.Geteuid() {
		err = fmt.Errorf("it belongs to uid %d, who is neither root nor you", peer.UID)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("will not use the socket %s: %w", c.Socket, err)
	}
	return conn, nil
}

func (c Client) send(ctx context.Context, op wire.Op, request any, fds ...int) (*exchange, error) {
	line, err := wire.Line(wire.Request{Version: wire.Version, Op: op}, request)
	if err != nil {
		return nil, err
	}
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	// Shutting the reading side down decides the race with a late reply. Either that has arrived and
	// can still be read, or the daemon fails to send it and takes back what it did.
	x := &exchange{ctx, conn, context.AfterFunc(ctx, func() {
		_ = conn.CloseRead()
		_ = conn.SetWriteDeadline(time.Now())
	})}
	// EPIPE is not a failure yet. A daemon that refuses a connection writes its reason and hangs up, and
	// the caller can still read that reason.
	if err := conn.WriteLine(line, fds...); err != nil && !errors.Is(err, syscall.EPIPE) {
		x.close()
		return nil, c.failure(ctx, err)
	}
	return x, nil
}

func (x *exchange) close() {
	x.stop()
	_ = x.conn.Close()
}

// failure turns the error of a connection into one that callers can test for and that names the socket.
func (c Client) failure(ctx context.Context, err error) error {
	switch {
	case wire.CodeOf(err) != "": // The daemon's own error is kept as it is.
	case errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		err = ErrSilent
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, net.ErrClosed):
		err = ErrHungUp
	}
	return fmt.Errorf("the daemon at %s: %w", c.Socket, err)
}

// decodeReply reads a reply's keys into a struct, unless that is nil.
func decodeReply(line []byte, into any) error {
	var reply wire.Reply
	if err := wire.Decode(line, &reply); err != nil {
		return err
	}
	switch {
	case !reply.OK && reply.Error != nil:
		return reply.Error
	case !reply.OK || bytes.HasPrefix(line, []byte(wire.RowPrefix)):
		return errors.New("its answer is not one of acctd's")
	case into == nil:
		return nil
	}
	return wire.Decode(line, into)
}

// call sends a request and decodes the reply. It returns the descriptors that came with the reply.
func (c Client) call(ctx context.Context, op wire.Op, request, reply any, fds ...int) (wire.Files, error) {
	x, err := c.send(ctx, op, request, fds...)
	if err != nil {
		return nil, err
	}
	defer x.close()
	line, files, err := x.conn.ReadLine()
	if err == nil {
		err = decodeReply(line, reply)
	}
	if err != nil {
		files.Close()
		return nil, c.failure(ctx, err)
	}
	return files, nil
}

// ask sends a request that involves no descriptors, and returns the reply.
func ask[Reply any](ctx context.Context, c Client, op wire.Op, request any) (Reply, error) {
	var reply Reply
	files, err := c.call(ctx, op, request, &reply)
	files.Close()
	return reply, err
}

// Hello asks the daemon who it is.
func (c Client) Hello(ctx context.Context) (wire.Hello, error) {
	return ask[wire.Hello](ctx, c, wire.OpHello, nil)
}
