// Package daemon puts one gatherer behind a Unix socket, and decides who may do what with it.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/store"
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
	gatherer *gather.Gatherer
	store    *store.Store
	log      *slog.Logger
	hello    wire.Hello
	notes    *notebook
	slurm    *watcher
	rules    atomic.Pointer[Rules]
	handlers map[wire.Op]handler
	users    userNames
	starts   starts
	guests   guests
	idleTime time.Duration // after which a launch's step ends
	// describe adds to a status what only the program around the server knows. It may be nil.
	describe func(context.Context, *wire.Status)

	connections, taskCount, stepCount, queries tally
	accepted, refused                          atomic.Int64

	followers errgroup.Group // of tasks and steps; they return when stopped is closed
	stopped   chan struct{}

	mu       sync.Mutex
	tasks    map[string]openTask
	launches map[launchKey]*launch
	lasting  map[uint32][]lastingStep // by uid, oldest first
}

func newServer(g *gather.Gatherer, records *store.Store, log *slog.Logger, rules Rules) *Server {
	s := &Server{
		gatherer: g, store: records, log: log, stopped: make(chan struct{}),
		tasks: map[string]openTask{}, launches: map[launchKey]*launch{},
		lasting: map[uint32][]lastingStep{}, guests: guests{byStep: map[*gather.Step]*guest{}}, idleTime: launchIdleTime,
	}
	s.slurm = newWatcher(g, records, log)
	s.rules.Store(&rules)
	s.handlers = s.ops()
	return s
}

// handler carries out one op. It returns the keys of the reply as a struct, or nil if there are
// none. An error that is no [*wire.Error] is reported as [wire.Failed].
type handler func(ctx context.Context, c *call) (any, error)

// ops lists what the server can do.
func (s *Server) ops() map[wire.Op]handler {
	return map[wire.Op]handler{
		wire.OpHello:   func(context.Context, *call) (any, error) { return s.hello, nil },
		wire.OpAdopt:   s.adopt,
		wire.OpExit:    s.exit,
		wire.OpBegin:   s.begin,
		wire.OpEnter:   s.enter,
		wire.OpImpose:  s.impose,
		wire.OpEnd:     s.end,
		wire.OpTasks:   s.rationed(s.queryTasks),
		wire.OpSteps:   s.rationed(s.querySteps),
		wire.OpHistory: s.rationed(s.queryHistory),
		wire.OpLive:    s.rationed(s.live),
		wire.OpStatus:  s.rationed(s.status),

		wire.OpWatch:     s.slurm.watch,
		wire.OpWatchPoll: s.slurm.poll,
		wire.OpWatchEnd:  s.slurm.end,
	}
}

// serve answers clients until ctx ends, and closes the listener.
func (s *Server) serve(ctx context.Context, listener *net.UnixListener) error {
	var clients errgroup.Group
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for failing := false; ; {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			err := clients.Wait()
			close(s.stopped)
			return errors.Join(err, s.followers.Wait())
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
