package gather

import (
	"fmt"
	"maps"
	"slices"
	"sync"
)

// stepTable lists a gatherer's steps. A step is polled for as long as it is listed. The zero value is empty.
type stepTable struct {
	mu     sync.Mutex
	closed bool
	byID   map[string]*Step
	stuck  map[string]bool // the ids of steps that have ended, and whose cgroups could not be removed yet
}

func (t *stepTable) add(s *Step) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return ErrClosed
	}
	if t.byID[s.id] != nil {
		return fmt.Errorf("step %s.%s has begun already", s.spec.Job, s.spec.Step)
	}
	if t.byID == nil {
		t.byID = map[string]*Step{}
	}
	t.byID[s.id] = s
	return nil
}

// remove does nothing for a step that add refused.
func (t *stepTable) remove(s *Step) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[s.id] == s {
		delete(t.byID, s.id)
	}
}

func (t *stepTable) find(id string) *Step {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *stepTable) all() []*Step {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byID))
}

// hasSibling reports whether another step belongs to the same job as s.
func (t *stepTable) hasSibling(s *Step) bool {
	return slices.ContainsFunc(t.all(), func(other *Step) bool {
		return other != s && other.spec.JobKey == s.spec.JobKey
	})
}

// close makes add refuse all steps. It returns false if it was called before.
func (t *stepTable) close() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	wasOpen := !t.closed
	t.closed = true
	return wasOpen
}

// markStuck notes that a step's cgroups could not be removed, and reports whether that is new.
func (t *stepTable) markStuck(id string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stuck[id] {
		return false
	}
	if t.stuck == nil {
		t.stuck = map[string]bool{}
	}
	t.stuck[id] = true
	return true
}

func (t *stepTable) clearStuck(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.stuck, id)
}

func (t *stepTable) countStuck() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.stuck)
}
