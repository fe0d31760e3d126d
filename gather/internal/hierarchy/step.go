package hierarchy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/acctd/acctd/sampler"
	"github.com/acctd/acctd/store"
)

// Step is the cgroup of a step, and that of its job.
type Step struct {
	parent    Parent
	recordID  string
	job, self group
	files     []*os.File // self, open
	watched   bool
	copies    limitCopies
	alarm     atomic.Pointer[OOMAlarm] // nil unless the step has one

	mu   sync.Mutex
	held []*os.File
	aux  group
}

// SavedPaths is what it takes to find a step's cgroups again.
type SavedPaths struct {
	Parent  Parent  `json:"site"`
	Job     Address `json:"job"`
	Step    Address `json:"step"`
	Watched bool    `json:"foreign,omitempty"`
}

// SavedPaths returns what [Reopen] takes.
func (s *Step) SavedPaths() SavedPaths {
	return SavedPaths{s.parent, s.job.address(), s.self.address(), s.watched}
}

// Reopen returns the cgroups of a step that an earlier process of this boot began. Those that have
// vanished since read as empty, and releasing them does nothing.
func Reopen(at SavedPaths, recordID string) *Step {
	s := &Step{parent: at.Parent, recordID: recordID, watched: at.Watched}
	s.job = s.find(at.Job)
	for _, d := range s.find(at.Step) {
		file, err := d.open()
		if err != nil {
			continue
		}
		s.self, s.files = append(s.self, d), append(s.files, file)
		if aux, err := child(file, d.Roles, auxName); err == nil && !s.watched {
			s.aux = append(s.aux, aux)
		}
	}
	return s
}

// find opens the parents of stored directories, and leaves out those whose parent is gone.
func (s *Step) find(address Address) group {
	var g group
	for _, place := range address {
		if parent, err := s.holdParent(place.Path); err == nil {
			g = append(g, heldDir{place, parent})
		}
	}
	return g
}

// holdParent returns the parent of path, open for as long as the step is. Siblings share it.
func (s *Step) holdParent(path string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, file := range slices.Concat(s.files, s.held) {
		if file.Name() == filepath.Dir(path) {
			return file, nil
		}
	}
	file, _, err := openDir(nil, filepath.Dir(path))
	if err == nil {
		s.held = append(s.held, file)
	}
	return file, err
}

// View returns the step's cgroup for the sampler.
func (s *Step) View() sampler.Cgroup { return s.self.view() }

// JobView returns the job's cgroup for the sampler.
func (s *Step) JobView() sampler.Cgroup { return s.job.view() }

// JobIdentity returns a text that is the same for all steps that share a job's memory cgroup.
func (s *Step) JobIdentity() string {
	job, _ := s.job.find(memory)
	return strconv.FormatUint(job.Inode, 10)
}

// JobGone reports whether the job's cgroup has been removed.
func (s *Step) JobGone() bool {
	job, ok := s.job.find(memory)
	return ok && gone(job.with(func(*os.File) error { return nil }))
}

// Empty reports whether no process is left in the step.
func (s *Step) Empty() bool { return s.self.empty() }

// Release removes the step's cgroup, and its parents if it was their last child. Its tasks must
// have been released. After an error it can be repeated.
func (s *Step) Release(receipt store.Receipt) error {
	if !receipt.Covers(s.recordID) {
		return fmt.Errorf("step %s has no final record on disk, so its cgroup must stay", s.recordID)
	}
	return s.Discard()
}

// Discard is [Step.Release] for a step in which no task ran, and which therefore gets no record.
// It fails if the step holds a task's cgroup.
func (s *Step) Discard() error {
	if s.watched {
		return nil
	}
	errs := []error{s.aux.remove()}
	for _, d := range s.self {
		errs = append(errs, d.rmdir())
	}
	for _, d := range s.job {
		RemoveEmpty(d.Path)
	}
	return errors.Join(errs...)
}

// undoCreate removes a step whose creation failed.
func (s *Step) undoCreate() {
	_ = s.Discard()
	s.Close()
}

// Close closes the step's descriptors, on which its tasks depend too. It removes nothing.
func (s *Step) Close() {
	for _, file := range slices.Concat(s.files, s.held) {
		_ = file.Close()
	}
}
