package gather

import (
	"errors"
	"sync"
	"time"

	"github.com/acctd/acctd/record"
)

// ErrStartAgain is a [Ledger]'s answer when its collector died before it said whether it had placed a
// process. The launcher then ends that process, which has run nothing, and tries again with a fresh one.
var ErrStartAgain = errors.New("the process may or may not have been placed")

// adoptRequest identifies a request to adopt a rank. A reporter makes the same one twice only if it
// never heard the answer to the first.
type adoptRequest struct {
	reporter int
	job      string
	attempt  int
	rank     record.Int
}

func newAdoptRequest(s *Step, reporter Process, rank record.Int) adoptRequest {
	return adoptRequest{reporter: reporter.PID, job: s.spec.Job, attempt: s.spec.Attempt, rank: rank}
}

// adoptRetries recognises the retry of an adopt that was never acknowledged. A daemon can die after it
// has placed a process and before it has answered. Its successor then finds a task that will never run,
// and gets the same request for a fresh process. The zero value expects no retry.
type adoptRetries struct {
	mu             sync.Mutex
	unacknowledged map[adoptRequest]*Task
	requests       map[*Task]adoptRequest // the reverse, because a task's rank can change
}

// expect notes a task that was taken over, and whose reporter may not know that it was accepted.
func (r *adoptRetries) expect(t *Task) {
	request := newAdoptRequest(t.step, t.reporter, t.state.currentRank())
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.requests == nil {
		r.unacknowledged = map[adoptRequest]*Task{}
		r.requests = map[*Task]adoptRequest{}
	}
	r.unacknowledged[request] = t
	r.requests[t] = request
}

// forget is for a task that has ended, or that this gatherer lets go of.
func (r *adoptRetries) forget(t *Task) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if request, ok := r.requests[t]; ok && r.unacknowledged[request] == t {
		delete(r.unacknowledged, request)
	}
	delete(r.requests, t)
}

// take returns the task that an earlier try of the request made, or nil, and expects no further try.
func (r *adoptRetries) take(request adoptRequest) *Task {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier := r.unacknowledged[request]
	delete(r.unacknowledged, request)
	return earlier
}

// abandonEarlierTry withdraws the task that spec is a retry of, if it is one, and waits a moment for
// the name of that task's cgroup to come free.
func (r *adoptRetries) abandonEarlierTry(s *Step, spec TaskSpec) {
	earlier := r.take(newAdoptRequest(s, spec.Reporter, spec.Rank))
	if earlier == nil {
		return
	}
	// It is no retry if the earlier process ran or still lives, or if the pid is now another reporter's.
	_, ran := earlier.lateExit()
	if ran || earlier.main.Alive() || !earlier.reporter.Alive() {
		return
	}
	earlier.Abandon()
	select {
	case <-earlier.done:
	case <-time.After(readTimeout):
	}
}
