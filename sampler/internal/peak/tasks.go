package peak

// A watched cgroup is a task inside which the tracker finds ranks and programs.

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Limits bounds what the kernel keeps of a task. Past any of them, the task is marked as Missed.
type Limits struct {
	Ranks, Programs uint32 // of the task, over its life
	// These count what the kernel holds at one time, for all tasks of the task's user.
	UserThreads, UserRanks, UserPrograms int64
}

// FindsRanks reports whether the kernel took the programs that follow processes.
func (t *Tracker) FindsRanks() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.findsRanks()
}

func (t *Tracker) findsRanks() bool { return len(t.processLinks) > 0 }

// Watch has the processes of a registered cgroup followed, each from its next exec. If the cgroup is watched
// already, nothing changes.
func (t *Tracker) Watch(id uint64, uid uint32, limits Limits) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if !t.findsRanks() {
		return errors.ErrUnsupported
	}
	if !lookUp(t, entriesMap, id, new(entry)) { // a sweep finds tasks through their entries
		return os.ErrNotExist
	}
	task := bpfTask{
		Limit:    bpfShare{Threads: limits.UserThreads, Ranks: limits.UserRanks, Programs: limits.UserPrograms},
		MaxRanks: limits.Ranks, MaxPrograms: limits.Programs, User: uid % uint32(bpfSizeSHARES),
	}
	err := element(unix.BPF_MAP_UPDATE_ELEM, t.maps[tasksMap], &id, &task, unix.BPF_NOEXIST)
	atomic.AddUint64(&t.header.Epoch, 1)
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// Task is how a watched cgroup stands.
type Task struct {
	Ranks   uint64 // how many it has had; they are numbered from 1
	Threads int64  // whose figures are not final yet
	Mapped  int64  // the most bytes of files that one of its processes has had mapped
	Missed  bool   // some process, rank or program did not fit
}

// Task is not ok if the cgroup is not watched.
func (t *Tracker) Task(id uint64) (_ Task, ok bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var task bpfTask
	ok = lookUp(t, tasksMap, id, &task)
	mapped := task.Mapper.MostFiles * int64(os.Getpagesize())
	return Task{Ranks: uint64(task.Ranks), Threads: task.Threads, Mapped: mapped, Missed: task.Missed != 0}, ok
}

// Program is what all runs of one name have used in a task.
type Program struct {
	Name string // empty for the names that did not fit
	Runs int64
	Peak int64 // of its largest run, in bytes
	// AtTaskPeak is what its runs held together at the task's peak, if no program held more. Otherwise it is 0.
	AtTaskPeak int64
	Used
}

// Programs returns the programs of a watched cgroup. A name can come twice.
func (t *Tracker) Programs(id uint64) (programs []Program) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var task bpfTask
	if !lookUp(t, tasksMap, id, &task) {
		return nil
	}
	page := int64(os.Getpagesize())
	for number := range uint64(task.Programs) + 1 {
		var p bpfProgram
		if !lookUp(t, programsMap, bpfPartKey{Task: id, Number: number}, &p) {
			continue
		}
		program := Program{Name: unix.ByteSliceToString(p.Name[:]), Runs: p.Runs, Peak: p.Peak * page, Used: usedOf(&p.Used)}
		if number == uint64(task.PeakProgram) {
			program.AtTaskPeak = task.PeakProgramPages * page
		}
		programs = append(programs, program)
	}
	return programs
}

// unwatch removes a task with its ranks and programs. Its threads and runs go as they end. The task itself goes
// last, so that a sweep can finish what a crash has cut short. The caller holds t.mu.
func (t *Tracker) unwatch(id uint64) {
	var task bpfTask
	if !lookUp(t, tasksMap, id, &task) {
		return
	}
	share := &t.header.Shares[task.User]
	for number := uint64(1); number <= uint64(task.Ranks); number++ {
		if remove(t, ranksMap, bpfPartKey{Task: id, Number: number}) {
			atomic.AddInt64(&share.Ranks, -1)
		}
	}
	for number := range uint64(task.Programs) + 1 {
		var program bpfProgram
		key := bpfPartKey{Task: id, Number: number}
		if !lookUp(t, programsMap, key, &program) {
			continue
		}
		remove(t, namesMap, bpfNameKey{Task: id, Name: program.Name})
		if remove(t, programsMap, key) && number > 0 {
			atomic.AddInt64(&share.Programs, -1)
		}
	}
	remove(t, tasksMap, id)
}
