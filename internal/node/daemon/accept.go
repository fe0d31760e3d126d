package daemon

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/node/wire"
)

const (
	// acceptBatch is the most connections that are accepted before they are passed on.
	acceptBatch = 64
	// acceptRetry is the pause after a connection could not be accepted.
	acceptRetry = 50 * time.Millisecond
)

// arrival is a connection that has only just been accepted. It is not yet known to the runtime's poller.
type arrival struct {
	fd   int
	peer wire.Peer
}

// acceptAll passes new connections to take, which must neither block nor keep the slice, until ctx ends.
//
// The kernel has one queue for all users' connections, and tells whose one is only once it is accepted.
// A user who connects faster than we accept would fill that queue for everybody. So this loop makes just
// two system calls for each connection, which is fewer than its client needs, and leaves the rest to take.
func (s *server) acceptAll(ctx context.Context, listener *net.UnixListener, take func([]arrival)) error {
	file, err := listener.File() // a listener does not let its descriptor be waited on
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	queue, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var batch []arrival
	var failure error
	for ctx.Err() == nil {
		wasFailing := failure != nil
		err := queue.Read(func(fd uintptr) (done bool) {
			batch, failure = acceptWaiting(int(fd), batch[:0])
			return len(batch) > 0 || failure != nil
		})
		if err != nil {
			break // the file was closed
		}
		take(batch)
		if failure != nil {
			// The daemon is out of descriptors or memory. Clients wait in the queue until some are free.
			if !wasFailing {
				s.log.Warn("cannot accept connections", "error", failure)
			}
			time.Sleep(acceptRetry)
		}
	}
	return nil
}

// acceptWaiting appends the connections that wait on a listening socket to batch.
func acceptWaiting(listener int, batch []arrival) ([]arrival, error) {
	for len(batch) < acceptBatch {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return batch, nil
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.ECONNABORTED):
			continue
		case err != nil:
			return batch, err
		}
		peer, err := wire.PeerOf(fd)
		if err != nil {
			_ = unix.Close(fd)
			return batch, err
		}
		batch = append(batch, arrival{fd: fd, peer: peer})
	}
	return batch, nil
}

// open makes a connection of the arrival, whose own descriptor it closes.
func (a arrival) open() (*wire.Conn, error) {
	file := os.NewFile(uintptr(a.fd), "client")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return wire.NewConn(conn.(*net.UnixConn), wire.MaxRequest), nil
}

// refusedConnections are connections of one user that are refused for the same reason.
type refusedConnections struct {
	cause error
	fds   wire.Descriptors
}

// turnAway tells the clients why, and hangs up. A new socket always has room for that line.
func (r *refusedConnections) turnAway() {
	defer r.fds.Close()
	line, err := wire.Line(replyHead(r.cause), nil)
	if err != nil {
		return
	}
	for _, fd := range r.fds {
		_ = unix.Send(fd, line, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	}
}
