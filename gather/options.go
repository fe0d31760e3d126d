package gather

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// MinInterval is the shortest time between polls.
const MinInterval = units.MinInterval

const defaultGrace = 5 * time.Second

// Options configures a [Gatherer]. Only Store and Node are required.
type Options struct {
	Store   *store.Store
	Cluster string // "local" by default
	Node    string

	Interval time.Duration // between polls; 1 s by default
	Peak     PeakMode
	// NoSampling leaves the time inside MPI and OpenMP unknown, and interrupts no rank to measure it.
	NoSampling bool
	// Grace is the time from SIGTERM to SIGKILL for leftovers; 5 s by default. A cgroup that is not
	// empty twice that time after SIGKILL gives flagged records.
	Grace time.Duration
	// Stream commits every poll at once, for sinks to pass on. Otherwise polls are stored in batches.
	Stream bool
	// Tasks is the most tasks that will be launched at once, if that is known. It decides how the
	// descriptor limit is shared out.
	Tasks int
	// Dedicated says that the process does nothing but gather. It may then be moved to a cgroup from
	// which memory can be measured, and without a cgroup it becomes the parent of its tasks' orphans.
	Dedicated bool
	// Resident is for a daemon. Its steps are left to its successor, and Open picks up the running
	// steps of its predecessor.
	Resident bool
	// LateExit is asked for a task's exit if its reporter ended without calling [Task.Exited].
	LateExit func(taskID string) (Exit, bool)
	// SpareDir is a private directory on another file system, or a link to one. While the store's disk is
	// full, what a successor must know of running steps goes there.
	// Leave alone the files that appear in it.
	SpareDir string
	// Logger is told of failures that no call can return, and of the store's losses. By default nothing is logged.
	Logger *slog.Logger
}

// complete fills in the defaults, and checks the options.
func (o *Options) complete() error {
	o.Cluster = cmp.Or(o.Cluster, "local")
	o.Interval = cmp.Or(o.Interval, time.Second)
	o.Grace = cmp.Or(o.Grace, defaultGrace)
	o.Peak = cmp.Or(o.Peak, PeakAuto)
	if o.Store == nil {
		return errors.New("a gatherer needs a store")
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	} else {
		o.Store.LogLosses(o.Logger)
	}
	return cmp.Or(
		units.CheckInterval(o.Interval), o.Peak.Check(),
		record.CheckID("cluster", o.Cluster), record.CheckID("node", o.Node),
	)
}

// role says how long a gatherer means to stay, which decides what it does about the steps of others.
type role uint8

const (
	// roleTemporary is a gatherer in acctd run, acctd flush or a Go program. Its recovery finishes the
	// tasks that have ended and lets go of the rest.
	roleTemporary role = iota
	// roleDaemon is a gatherer that stays. Its recovery also takes over the tasks that still run.
	roleDaemon
)

func (o *Options) role() role {
	if o.Resident {
		return roleDaemon
	}
	return roleTemporary
}

// refusesStep reports whether a step is refused because its journal cannot be written. A full disk is an
// accident that must not stop a job. Other errors show a wrong state directory, which the user should hear of.
func (r role) refusesStep(cause error) bool { return r == roleTemporary && !statedir.IsFull(cause) }
