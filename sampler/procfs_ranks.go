package sampler

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/internal/base/launchers"
	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/record"
)

// loneScanInterval is how often /proc is read for a task of one process, which holds no rank.
const loneScanInterval = 10 * time.Second

// procfsRanks finds ranks and programs where the tracker cannot, by looking at the task's processes at each poll.
// It misses whatever lives between two polls, and sees no exit.
type procfsRanks struct {
	sampler *Sampler
	target  RankTarget

	processes map[int]*seenProcess // by pid
	open      []*procfsRank
	found     int64 // how many ranks there have been
	byName    map[string]*record.Program
	missed    bool
	lastCPU   record.Int // of the task, at the last scan
	nextLone  time.Time
}

// seenProcess is a process as of its last exec, or of its fork if it has called none.
type seenProcess struct {
	procfs.ProcStat
	variables launchers.Environment
	launcher  *procfs.ProcStat // the process itself, or the one of which it is a mere fork
	rank      *procfsRank      // nil outside ranks
}

func (p *seenProcess) calledExec() bool { return p.Flags&procfile.ForkedWithoutExec == 0 }

// procfsRank is measured like a task that has no cgroup.
type procfsRank struct {
	FoundRank
	pid   int
	meter *Meter
}

func (r *procfsRanks) poll(p *RankPoll) []FoundRank {
	alone := p.Sample.Processes.Or(0) <= 1 && p.Now.Before(r.nextLone)
	if !p.Final && !alone && (r.lastCPU != p.cpuUS() || !r.lastCPU.Known()) {
		r.lastCPU, r.nextLone = p.cpuUS(), p.Now.Add(loneScanInterval)
		if pids, listed := p.Processes(); listed {
			r.scan(pids)
		}
	}
	var found []FoundRank
	for _, rank := range r.open {
		rank.update(p)
		found = append(found, rank.FoundRank)
	}
	r.open = slices.DeleteFunc(r.open, func(rank *procfsRank) bool { return rank.State.Final() })
	return found
}

func (rank *procfsRank) update(p *RankPoll) {
	rank.State = record.Running
	rank.Now = rank.meter.Poll(p.Now)
	if p.Final || rank.Now.Processes.Or(0) == 0 {
		rank.State, rank.End = record.Unknown, record.At(p.Now).Max(rank.Start)
		rank.Now = rank.meter.Final(p.Now)
		defer rank.meter.Close()
	}
	rank.Usage, rank.Flags = rank.meter.Usage()
	rank.pids = rank.meter.processes.procs.pids
}

// scan looks at each process, parents first.
func (r *procfsRanks) scan(pids []int) {
	h := r.sampler.host
	var stats []procfs.ProcStat
	for _, pid := range pids[:min(len(pids), maxFollowed)] {
		if proc, err := h.proc(pid); err == nil {
			if stat, err := statOf(proc); err == nil {
				stats = append(stats, stat)
			}
		}
	}
	r.missed = r.missed || len(pids) > maxFollowed
	slices.SortFunc(stats, func(a, b procfs.ProcStat) int {
		return cmp.Or(cmp.Compare(a.Starttime, b.Starttime), cmp.Compare(a.PID, b.PID))
	})
	into := r.sampler.buffers.Get().(*buffer)
	defer r.sampler.buffers.Put(into)
	earlier := r.processes
	r.processes = make(map[int]*seenProcess, len(stats))
	for _, stat := range stats {
		before := earlier[stat.PID]
		if before != nil && before.Starttime != stat.Starttime {
			before = nil
		}
		process := r.recognise(stat, before)
		if process == nil { // it is in the middle of its exec or its exit
			process = before
		} else {
			r.addToProgram(process, before, readStatus(h.procRoot, stat.PID, into))
		}
		if process != nil {
			r.processes[stat.PID] = process
		}
	}
}

// recognise returns a process with its variables and its rank, given what was known of it, if anything.
func (r *procfsRanks) recognise(stat procfs.ProcStat, before *seenProcess) *seenProcess {
	process := &seenProcess{ProcStat: stat}
	if before != nil && sameRun(before, process) {
		process.variables, process.launcher, process.rank = before.variables, before.launcher, before.rank
		return process
	}
	parent := r.processes[stat.PPID]
	if parent != nil {
		process.variables, process.launcher, process.rank = parent.variables, parent.launcher, parent.rank
		if !process.calledExec() {
			return process
		}
	}
	environ, err := os.ReadFile(r.sampler.host.procPath(stat.PID, "environ"))
	if err == nil && len(environ) == 0 && stat.VSize == 0 {
		return nil
	}
	process.variables, process.launcher = r.sampler.variables.Select(environ), &stat
	switch {
	case before != nil && before.rank != nil && before.rank.pid == stat.PID:
		// A wrapper that no collector accepted has become the program.
		process.rank = before.rank
		process.rank.Name = stat.Comm
		process.rank.IsTask = process.rank.IsTask && before.Comm != "acctd"
	case parent != nil:
		process.rank = cmp.Or(r.beginRank(process, parent), parent.rank)
	}
	if process.rank != nil && stat.Comm == "acctd" && slices.Contains(r.arguments(stat.PID), "exec") {
		process.rank.IsTask = true
	}
	return process
}

func sameRun(before, now *seenProcess) bool {
	return before.Comm == now.Comm && before.calledExec() == now.calledExec()
}

func (r *procfsRanks) arguments(pid int) []string {
	text, _ := os.ReadFile(r.sampler.host.procPath(pid, "cmdline"))
	return strings.Split(string(text), "\x00")
}

// beginRank returns a new rank if the process's variables call for one, and else nil.
func (r *procfsRanks) beginRank(process, parent *seenProcess) *procfsRank {
	table := &r.sampler.variables
	changed := table.Changed(process.variables, parent.variables, parent.rank != nil)
	if changed == 0 {
		return nil
	}
	place, ok := table.Place(process.variables, changed, launchers.Launcher{
		Identity: fmt.Sprint(r.sampler.bootID(), parent.launcher.PID, parent.launcher.Starttime),
		Contact:  launchers.Contact(r.arguments(parent.launcher.PID)),
	})
	if !ok {
		return nil
	}
	if r.found >= int64(rankLimits.Ranks) {
		r.missed = true
		return nil
	}
	r.found++
	rank := &procfsRank{
		FoundRank: newFoundRank(place, &r.target, r.ownPID(process.PID), process.Starttime),
		pid:       process.PID, meter: r.sampler.newMeter(Target{}, true),
	}
	const pidBits = 22
	rank.Order = int64(process.Starttime)<<pidBits | int64(process.PID)
	rank.Name = process.Comm
	rank.Start = readBootClock().at(time.Duration(process.Starttime) * tickUS * time.Microsecond)
	rank.meter.Follow(process.PID)
	if outer := parent.rank; outer != nil && !outer.State.Final() {
		outer.meter.Disown(process.PID)
	}
	r.open = append(r.open, rank)
	return rank
}

// ownPID returns the pid that a process has in its own pid namespace, which is all that the tracker knows.
func (r *procfsRanks) ownPID(pid int) int {
	status, _ := os.ReadFile(r.sampler.host.procPath(pid, "status"))
	pids := procfile.Value(status, "NSpid")
	own, err := strconv.Atoi(pids[strings.LastIndexByte(pids, '\t')+1:])
	if err != nil {
		return pid
	}
	return own
}

// addToProgram counts what a process has used since it was last seen. Here each process is measured alone.
func (r *procfsRanks) addToProgram(process, before *seenProcess, status processStatus) {
	name := process.launcher.Comm
	if r.byName[name] == nil && len(r.byName) >= int(rankLimits.Programs) {
		name, r.missed = record.OtherPrograms, true
	}
	program := r.byName[name]
	if program == nil {
		program = &record.Program{Name: name, Runs: record.Known(0), MaxRSSSource: record.Procfs}
		if r.byName == nil {
			r.byName = map[string]*record.Program{}
		}
		r.byName[name] = program
	}
	var earlier procfs.ProcStat
	if before != nil {
		earlier = before.ProcStat
	}
	if process.launcher.PID == process.PID && (before == nil || !sameRun(before, process)) {
		program.Runs = program.Runs.Add(record.Known(1))
	}
	program.MaxRSSBytes = program.MaxRSSBytes.Max(record.Known(status.anon + status.shmem))
	program.CPUUserUS = program.CPUUserUS.AddKnown(known(max(process.UTime, earlier.UTime)*tickUS - earlier.UTime*tickUS))
	program.CPUSystemUS = program.CPUSystemUS.AddKnown(known(max(process.STime, earlier.STime)*tickUS - earlier.STime*tickUS))
}

func (r *procfsRanks) programs() (programs []record.Program, missed bool) {
	for _, name := range slices.Sorted(maps.Keys(r.byName)) {
		programs = append(programs, *r.byName[name])
	}
	return programs, r.missed
}

func (r *procfsRanks) close() {
	for _, rank := range r.open {
		rank.meter.Close()
	}
	r.open = nil
}
