package gather

import (
	"errors"
	"time"

	"github.com/acctd/acctd/record"
)

// ErrStartAgain is a [Ledger]'s answer when its accountant died before it said whether it had placed
// a process. The launcher then ends that process, which has run nothing, and offers a fresh one.
var ErrStartAgain = errors.New("the process may or may not have been placed")

// offer is a rank as its reporter hands it over. A reporter makes one offer twice only if it never
// heard the answer to the first.
type offer struct {
	reporter int
	job      string
	attempt  int
	rank     record.Int
}

func (s *Step) offerOf(reporter Process, rank record.Int) offer {
	return offer{reporter.PID, s.spec.Job, s.spec.Attempt, rank}
}

// expectAgain notes a task that was taken over, and whose reporter may not know that it was accepted.
func (t *Task) expectAgain() {
	g := t.step.g
	if t.past == nil && t.entry.Reporter.PID != 0 && g.options.Resident {
		t.offer = new(t.step.offerOf(t.entry.Reporter, t.entry.Rank))
		g.unanswered.Store(*t.offer, t)
	}
}

// dropEarlierOffer withdraws the task that spec repeats, if there is one, and waits a moment for its
// cgroup's name to come free.
func (s *Step) dropEarlierOffer(spec TaskSpec) {
	found, repeated := s.g.unanswered.LoadAndDelete(s.offerOf(spec.Reporter, spec.Rank))
	if !repeated {
		return
	}
	earlier := found.(*Task)
	if _, ran := earlier.lateExit(); ran || earlier.entry.Process.Alive() || !earlier.entry.Reporter.Alive() {
		return
	}
	earlier.Abandon()
	select {
	case <-earlier.done:
	case <-time.After(readTimeout):
	}
}
