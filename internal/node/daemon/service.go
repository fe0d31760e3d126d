package daemon

import (
	"context"
	"log/slog"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/users"
	"github.com/acctd/acctd/internal/node/cluster"
	"github.com/acctd/acctd/internal/node/intake"
	"github.com/acctd/acctd/internal/node/launches"
	"github.com/acctd/acctd/internal/node/notes"
	"github.com/acctd/acctd/internal/node/slurm"
	"github.com/acctd/acctd/internal/node/view"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/store"
)

// serviceOptions is what a [service] is made of.
type serviceOptions struct {
	gatherer *gather.Gatherer
	store    *store.Store
	log      *slog.Logger
	rules    rules

	// The private socket of "acctd run" has none of these.
	notes    *notes.Dir
	former   store.Reader // the records that the node stored under other names
	hello    wire.Hello
	describe func(context.Context, *wire.Status) // adds to a status what only the whole daemon knows

	database       *cluster.Shared // nil also for a daemon that has none
	queryTimeLimit func() time.Duration
}

// service is everything behind one socket. It only connects its parts, each of which has its own state.
type service struct {
	options  serviceOptions
	access   *access
	users    *users.Names
	server   *server
	intake   *intake.Intake
	launches *launches.Registry
	slurm    *slurm.Backend
	records  *view.Records
}

// newService returns a service, which the caller must close.
func newService(o serviceOptions) *service {
	s := &service{options: o, access: new(access), users: new(users.Names)}
	s.access.set(o.rules)
	s.intake = intake.New(intake.Options{
		Gatherer: o.gatherer, Notes: o.notes, Log: o.log,
		MaxPerUser: func() int { return s.access.current().maxTasksPerUser },
	})
	s.launches = launches.New(launches.Options{Gatherer: o.gatherer, Intake: s.intake, Store: o.store, Notes: o.notes})
	s.slurm = slurm.New(o.gatherer, o.store, o.log)
	var served store.Reader = o.store
	if o.former != nil {
		served = store.Merge(o.store, o.former)
	}
	s.records = &view.Records{
		Gatherer: o.gatherer, Store: served,
		OperatorGIDs: func() []uint32 { return s.access.current().operatorGIDs },
	}
	lanes := newLanes()
	s.server = &server{log: o.log, access: s.access, lanes: lanes, handlers: s.ops(lanes)}
	return s
}

// ops is the table of what the socket can do, and in which of the lanes.
func (s *service) ops(lanes *lanes) map[wire.Op]handler {
	tasks := &taskOps{
		gatherer: s.options.gatherer, intake: s.intake, launches: s.launches, users: s.users, store: s.options.store,
	}
	reads := &readOps{records: s.records, currentStatus: s.status}
	plugin := &slurmOps{backend: s.slurm}
	query := func(handle handler) handler { return querying(&lanes.queries, reads.limited(handle)) }
	whole := &clusterOps{database: s.options.database, records: s.records, timeLimit: s.options.queryTimeLimit}
	ofCluster := func(handle handler) handler { return querying(&lanes.clusterQueries, handle) }
	return map[wire.Op]handler{
		wire.OpHello: func(context.Context, *call) (any, error) { return s.options.hello, nil },

		wire.OpAdopt: lanes.starting(tasks.adopt),
		wire.OpExit:  lanes.ending(tasks.exit),

		wire.OpBegin:  lanes.starting(tasks.begin),
		wire.OpEnter:  lanes.starting(tasks.enter),
		wire.OpImpose: lanes.ending(tasks.impose),
		wire.OpEnd:    lanes.ending(waiting(tasks.end)),

		wire.OpTasks:      query(reads.tasks),
		wire.OpSteps:      query(reads.steps),
		wire.OpFoundRanks: query(reads.foundRanks),
		wire.OpPrograms:   query(reads.programs),
		wire.OpHistory:    query(reads.history),
		wire.OpLive:       query(reads.live),
		wire.OpStatus:     query(reads.status),

		wire.OpClusterTasks:      ofCluster(clusterRows(whole, (*cluster.Database).Tasks)),
		wire.OpClusterSteps:      ofCluster(clusterRows(whole, (*cluster.Database).Steps)),
		wire.OpClusterFoundRanks: ofCluster(clusterRows(whole, (*cluster.Database).FoundRanks)),
		wire.OpClusterPrograms:   ofCluster(clusterRows(whole, (*cluster.Database).Programs)),
		wire.OpClusterHistory:    ofCluster(clusterRows(whole, (*cluster.Database).History)),
		wire.OpUsage:             ofCluster(whole.usage),
		wire.OpNodes:             ofCluster(whole.nodes),

		wire.OpWatch:       lanes.starting(plugin.watch),
		wire.OpWatchRevise: plugin.revise,
		wire.OpWatchPoll:   plugin.poll,
		wire.OpWatchEnd:    lanes.ending(plugin.end),
	}
}

// resume takes on the clients' steps that an earlier daemon left. It comes before [service.serve].
func (s *service) resume() {
	steps := s.intake.Resume()
	s.launches.Resume(steps)
	s.intake.SweepNotes()
}

// serve answers clients until ctx ends, and closes the listener.
func (s *service) serve(ctx context.Context, listener *net.UnixListener) {
	s.server.serve(ctx, listener)
}

// close ends the service's goroutines, once it has stopped serving. Running tasks are left to the gatherer.
func (s *service) close() {
	s.launches.Close()
	s.intake.Close()
	if s.options.database != nil {
		s.options.database.Close()
	}
}

// reconfigure applies new rules, and forgets the users' names, which may have changed too.
func (s *service) reconfigure(rules rules) {
	s.access.set(rules)
	s.users.Forget()
}

// status returns how the collector is doing, with nothing hidden.
func (s *service) status(ctx context.Context) wire.Status {
	status := wire.Status{
		Hello:           s.options.hello,
		PID:             os.Getpid(),
		Level:           s.options.gatherer.Level(),
		Health:          s.options.gatherer.Health(),
		Connections:     s.server.connections.Total(),
		AcceptedTasks:   s.intake.Accepted(),
		RefusedRequests: s.server.refused.Load(),
		Goroutines:      runtime.NumGoroutine(),
	}
	if s.options.describe != nil {
		s.options.describe(ctx, &status)
	}
	return status
}
