// Package daemon puts one gatherer behind a Unix socket, and decides who may do what with it.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/daemon/wire"
)

// Rules says who may do what, and how much of it. Root is bound by none of the limits.
type Rules struct {
	Private               bool     // only root and the server's own user may connect
	OperatorGIDs          []uint32 // members may read everybody's records
	MaxConnectionsPerUser int
	MaxTasksPerUser       int
}

// Server answers requests on a socket.
type Server struct {
	log      *slog.Logger
	rules    atomic.Pointer[Rules]
	handlers map[wire.Op]handler

	connections tally
	refused     atomic.Int64
}

// handler carries out one op. It returns the keys of the reply as a struct, or nil if there are
// none. An error that is no [*wire.Error] is reported as [wire.Failed].
type handler func(ctx context.Context, c *call) (any, error)

// ops lists what the server can do.
func (s *Server) ops() map[wire.Op]handler {
	return map[wire.Op]handler{
		"hello": func(context.Context, *call) (any, error) { return nil, nil },
	}
}

// Serve answers clients until ctx ends, and closes the listener.
func (s *Server) Serve(ctx context.Context, listener *net.UnixListener) error {
	s.handlers = s.ops()
	var clients errgroup.Group
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for failing := false; ; {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return clients.Wait()
		}
		if err != nil {
			// Out of descriptors or memory: clients wait in the queue until some are free.
			if !failing {
				s.log.Warn("cannot accept connections", "error", err)
			}
			failing = true
			time.Sleep(50 * time.Millisecond)
			continue
		}
		failing = false
		clients.Go(func() error {
			s.converse(ctx, wire.NewConn(conn, wire.MaxRequest))
			return nil
		})
	}
}
