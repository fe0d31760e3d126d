package hierarchy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/sampler"
)

// auxName is the leaf in which prologs and epilogs run.
const auxName = "aux"

// Process is a process on its way into a cgroup. Set one of its fields.
type Process struct {
	// Fork starts a process that is born in the cgroup. It must fork from the calling thread, and
	// pass on the descriptor of the v2 directory unless that is nil.
	Fork func(unifiedDir *os.File) error
	// PID is a process that waits before its exec. See [Step.Admits].
	PID int
}

// Placement describes a task that is about to start.
type Placement struct {
	Name     string // of its directory, such as task_3
	RecordID string // its record, without whose receipt it cannot be released
	Process
	// BeforeMkdir is told of the task's directories before they are made.
	BeforeMkdir func(Address)
	// Register is called when the cgroup exists and is still empty.
	Register func(*Task)
}

// PlaceTask makes a task's cgroup and puts its process there. Once Register has been called the
// cgroup is the caller's to release, even after an error.
func (s *Step) PlaceTask(p Placement) error {
	name := p.Name
	hasName := func(step *os.File) bool { return hasFile(step, name) }
	for n := 2; n <= maxSuffix && slices.ContainsFunc(s.files, hasName); n++ {
		name = withSuffix(p.Name, n)
	}
	address := s.self.address()
	for i := range address {
		address[i].Path, address[i].Inode = filepath.Join(address[i].Path, name), 0
	}
	p.BeforeMkdir(address)
	dirs, err := s.makeLeaf(name)
	if err != nil {
		return err
	}
	p.Register(&Task{recordID: p.RecordID, dirs: dirs})
	return s.enter(dirs, p.Process)
}

// PlaceAux puts a prolog or epilog in the step, beside its tasks.
func (s *Step) PlaceAux(process Process) error {
	if _, err := s.Aux(); err != nil {
		return err
	}
	return s.enter(s.aux, process)
}

// Aux returns the leaf of [Step.PlaceAux] for the sampler, and makes it if need be.
func (s *Step) Aux() (view sampler.Cgroup, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.aux == nil {
		s.aux, err = s.makeLeaf(auxName)
	}
	return s.aux.view(), err
}

func (s *Step) makeLeaf(name string) (group, error) {
	if s.watched || len(s.files) == 0 {
		return nil, errors.New("the step has no cgroup of ours")
	}
	var leaf group
	for i, file := range s.files {
		d, err := makeChild(file, s.self[i].Roles, name)
		if err != nil {
			return nil, errors.Join(err, leaf.remove())
		}
		leaf = append(leaf, d)
	}
	s.copyLimits(name)
	s.alarm.Load().include(leaf)
	return leaf, nil
}

// Admits reports whether a process would stay under all its limits in a task of this step: it must
// be where the step's tree hangs, or in a leaf of the step. In that case, leaf is that leaf's path.
func (s *Step) Admits(layout Layout, pid int) (leaf string, ok bool) {
	cgroups, err := layout.cgroupsOf(pid)
	if err != nil || s.watched || len(s.self) != len(s.parent.Home) {
		return "", false
	}
	for i, home := range s.parent.Home {
		at := slices.IndexFunc(cgroups, func(p Dir) bool { return p.Roles == home.Roles })
		if at < 0 {
			return "", false
		}
		path := cgroups[at].Path
		above := filepath.Dir(path)
		inStep := above == s.self[i].Path
		inOuterStep := above == filepath.Dir(s.self[i].Path) && strings.HasPrefix(filepath.Base(above), "step_")
		if !inStep && !inOuterStep && path != home.Path {
			return "", false
		}
		if i == 0 && path != home.Path {
			leaf = path
		}
	}
	return leaf, true
}

func (s *Step) enter(dirs group, process Process) error {
	if process.Fork != nil {
		return s.forkIn(dirs, process.Fork)
	}
	for _, d := range dirs {
		if err := d.with(func(file *os.File) error { return moveInto(file, d.Roles, process.PID) }); err != nil {
			return fmt.Errorf("moving process %d to %s: %w", process.PID, d.Path, err)
		}
	}
	return nil
}

// forkIn has a child be born in the cgroup. The kernel does that itself on v2. On v1 a child starts
// where the forking thread is, so one thread goes in and out again. A thread that moves itself does
// not wait for an RCU grace period, as a move by pid does.
func (s *Step) forkIn(dirs group, fork func(*os.File) error) error {
	var unifiedDir *os.File
	v1, homes := dirs, s.parent.Home
	if dirs[0].Roles.has(unified) {
		file, err := dirs[0].open()
		if err != nil {
			return err
		}
		defer file.Close()
		unifiedDir, v1, homes = file, dirs[1:], homes[1:]
	}
	if len(v1) == 0 {
		return fork(unifiedDir)
	}
	return onSideThread(func() (reusable bool, err error) {
		for _, d := range v1 {
			if err == nil {
				err = writeFile(d.parent, d.name()+"/tasks", "0")
			}
		}
		if err == nil {
			err = fork(unifiedDir)
		}
		return returnHome(homes), err
	})
}

func returnHome(homes Address) bool {
	for _, home := range homes {
		file, _, err := openDir(nil, home.Path)
		if err != nil {
			return false
		}
		err = writeFile(file, "tasks", "0")
		_ = file.Close()
		if err != nil {
			return false
		}
	}
	return true
}

// onSideThread runs work on one thread that is not the main one, whose cgroup would be charged for
// all of the collector's memory. A thread that work leaves unfit for other goroutines ends.
func onSideThread(work func() (reusable bool, err error)) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			done <- onSideThread(work) // cannot land here, while we hold this thread
			runtime.UnlockOSThread()
			return
		}
		reusable, err := work()
		if reusable {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// HasAux reports whether the step has the leaf of [Step.PlaceAux].
func (s *Step) HasAux() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.aux != nil
}
