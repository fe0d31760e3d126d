package gather

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
)

const defaultGrace = 5 * time.Second

// drain deals with the processes that are left when a step ends: it flags their tasks and, if the
// step is ours to clean, kills them. It returns by a deadline, empty or not.
func (s *Step) drain() {
	if s.spec.Watched != nil { // its owner has dealt with them, and flags them in each Exit
		return
	}
	if s.empty() {
		s.awaitReports()
		return
	}
	for _, task := range s.Tasks() {
		if task.occupied() {
			task.flag(record.Leftovers)
		}
	}
	if !s.spec.KillLeftovers {
		return
	}
	grace := s.g.options.Grace
	if s.previous != nil { // a retry for a step that has had its grace
		grace = 50 * time.Millisecond
	}
	s.signal(unix.SIGTERM)
	s.signal(unix.SIGCONT)
	if within(s.ctx, grace, s.empty) || within(s.ctx, 2*grace, func() bool { s.kill(); return s.empty() }) {
		s.awaitReports()
		return
	}
	for _, task := range s.Tasks() {
		if !task.empty() {
			task.flag(record.Unkillable)
		}
	}
}

// awaitReports gives the parents of processes that have only just died a moment to say how.
func (s *Step) awaitReports() {
	within(s.ctx, time.Second, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.running == 0
	})
}

func (s *Step) empty() bool {
	if s.cgroup != nil && !s.cgroup.Empty() {
		return false
	}
	for _, task := range s.Tasks() {
		if task.cgroup == nil && !task.empty() {
			return false
		}
	}
	return true
}

func (s *Step) signal(signal unix.Signal) {
	if s.cgroup != nil {
		_ = s.cgroup.Signal(signal) // whatever is missed shows as a step that is not empty
	}
	s.signalUnplaced(signal)
}

func (s *Step) kill() {
	if s.cgroup != nil {
		_ = s.cgroup.Kill()
	}
	s.signalUnplaced(unix.SIGKILL)
}

func (s *Step) signalUnplaced(signal unix.Signal) {
	for _, task := range s.Tasks() {
		if task.cgroup != nil {
			continue
		}
		pids, _ := task.gauge.processes()
		for _, pid := range pids {
			launch.SignalAs(s.spec.UID, pid, signal)
		}
	}
}

// timeOOMKills dates OOM kills better than a long interval would.
func (s *Step) timeOOMKills(alarm *hierarchy.OOMAlarm) {
	defer alarm.Close()
	for alarm.Await(s.ctx) == nil {
		now := time.Now()
		for _, pause := range []time.Duration{5 * time.Millisecond, 100 * time.Millisecond} {
			if sleep(s.ctx, pause) != nil {
				return
			}
			for _, task := range s.Tasks() {
				task.gauge.use(finalLinger, func(m meter) {
					m.CheckOOM(now)
					task.gauge.keep(task.gauge.read().sample, now)
				})
			}
		}
	}
}
