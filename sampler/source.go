package sampler

import (
	"time"

	"github.com/acctd/acctd/record"
)

// sourceType describes one source of figures. [sourceTypes] lists them all.
type sourceType struct {
	// open returns the source for a new meter, or nil if it has no data for this target, as when a
	// cgroup that it needs is absent. It runs at the start of every task, so it should read no file.
	open func(m *Meter, target Target) source
	// whileIdle is for figures that move while the task uses no CPU, such as those of a device. Other
	// sources are left unread for up to five minutes then, unless the task's memory changes.
	whileIdle bool
	// onlyFull is for figures that a quick poll leaves as they are.
	onlyFull bool
	// readZombie, if it is not nil, adds to exit what is lost once the process pid is reaped. It runs
	// in the parent of that process, which may have no meter. The source gets exit as an [exitObserver].
	readZombie func(pid int, exit *Exit)
}

// source reads some figures of one task, step or job.
type source interface {
	// read writes each of its figures once: a counter or a peak to p.usage, a gauge to p.sample. The
	// meter copies figures from the usage to the sample. It also keeps a counter or a peak from falling
	// below its last value or that of an earlier collector, and from becoming unknown again.
	//
	// A figure for which the kernel has no data stays unknown, and that is no failure. If read reports
	// a failure, it is tried again at the next poll, whatever its interval.
	read(p poll) (ok bool)
	// interval returns the least time until the next read, for a meter that was first polled age ago.
	// The final poll reads every source.
	interval(age time.Duration) time.Duration
}

// A source may also implement any of these.
type (
	// follower is told the task's main process, when the task begins or a new collector takes it over.
	follower interface{ follow(pid int) }
	// exitObserver is told of the exit of the main process, and of each orphan that the collector reaps.
	exitObserver interface{ exited(exit Exit, main bool) }
	// fileHolder keeps descriptors between polls. It closes them when the meter closes, and when new
	// tasks need their places in the budget.
	fileHolder interface{ releaseFiles() }
	// flagger may have flags to put on the record.
	flagger interface {
		appendFlags(record.Flags) record.Flags
	}
)

// everyPoll is embedded by a source that is worth reading at every poll.
type everyPoll struct{}

func (everyPoll) interval(time.Duration) time.Duration { return 0 }

// poll is what a source is given to read with.
type poll struct {
	now      time.Time
	detailed bool // also look at what seldom changes, such as swap and nested cgroups
	final    bool
	quick    bool // the processes are the same, and their memory has not grown; see quick_poll.go
	buffer   *buffer
	usage    *record.Usage // holds the figures so far
	sample   *record.Sample
}

// scheduledSource is a meter's source, with the time of its next read.
type scheduledSource struct {
	source
	whileIdle bool
	onlyFull  bool
	behind    bool // the task has run since the source was last read
	settled   bool // it is read only now and then, and the last read found the task idle and nothing new
	next      time.Time
}

// due reports whether a poll should read the source. With skipIdle, the task has used no CPU since the
// last poll, and nothing else calls for reading it.
func (s *scheduledSource) due(p *poll, skipIdle bool) bool {
	mayMove := s.whileIdle && !s.settled || s.behind && !s.onlyFull
	if skipIdle && !mayMove || p.quick && (s.onlyFull || !s.next.IsZero()) {
		return false
	}
	// Reads that share a poll cost less, since they share open directories and warm caches.
	return p.final || !p.now.Before(s.next) || p.detailed && s.next.Sub(p.now) < detailInterval/2
}
