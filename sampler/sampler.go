// Package sampler measures what a task uses, from its cgroup and its entries in /proc.
//
// It never makes, joins or removes a cgroup. It does change two things in the kernel: it resets the
// secondary high-water marks of memory cgroups that are not [Target.Foreign], and [OpenTracker] loads
// an eBPF program.
//
// The supported core is [New] with [Options], [Sampler.Meter] with [Target], [Cgroup] and [Dir], and
// these methods of [Meter]: Follow, Poll, Final, Usage and Close. A [Sampler] holds what the tasks of
// a node share, and gives out one meter for each task, step or job.
//
// The other names exist for acctd's own daemon and commands: [Tracker] and [Loan], [RankFinder], [Exit] with
// [Reap], [ReapIO] and [ExitOf], and the remaining methods. For exact peaks and complete records, use package
// gather, which drives all of them.
package sampler

import (
	"os"
	"runtime"
	"sync"

	"github.com/acctd/acctd/internal/base/devices"
	"github.com/acctd/acctd/internal/base/launchers"
	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler/internal/waits"
)

// Dir is a cgroup directory, named as one path element below a directory that the caller holds open
// until the meter is closed. The zero Dir is absent.
type Dir struct {
	Parent *os.File
	Name   string
	Inode  uint64 // another inode under this name means that the cgroup was lost
}

func (d Dir) present() bool { return d.Parent != nil }

// Cgroup is where a task, step or job lives in each hierarchy. If all are absent, a meter follows the
// process tree through /proc alone.
type Cgroup struct {
	Unified Dir // cgroup v2: CPU time, pressure and processes
	Memory  Dir // the v1 memory cgroup, or equal to Unified; if absent, memory comes from /proc
	CPUAcct Dir // the v1 cpuacct cgroup, which is read only if there is no Unified
}

// Options configure a Sampler.
type Options struct {
	// Tracker makes peaks exact. Without one they are estimates.
	Tracker *Tracker
	// MaxHeld limits the descriptors that all meters keep open between polls. Past it, files are
	// reopened for each read, and a task's CPU counter is the last to be closed.
	MaxHeld int
	// NoSampling leaves the time inside MPI and OpenMP unknown, and interrupts no thread to measure it.
	NoSampling bool
}

// Sampler gives out meters. It is safe for concurrent use.
type Sampler struct {
	host       *host
	tracker    *Tracker
	budget     descriptorBudget
	tree       processTree
	oomKills   hostOOMKills
	buffers    sync.Pool
	threads    threadSums
	groupNeeds groupNeeds

	gpus       *devices.Monitor
	looseTasks devices.Step // stands for the step of every task that has no group

	noSampling bool
	timers     waits.Budget

	sourceTypes []sourceType
	variables   launchers.Table
	bootID      func() string
}

// These limit the threads of a node that are sampled at once.
const (
	minTimers    = 1024
	timersPerCPU = 8
)

// CheckSampling returns why this process cannot measure the time inside MPI and OpenMP, or nil.
func CheckSampling() error { return waits.Check() }

// New returns a Sampler. It opens nothing.
func New(options Options) *Sampler {
	s := &Sampler{host: newHost("/proc"), tracker: options.Tracker, sourceTypes: sourceTypes()}
	s.variables = launchers.NewTable()
	s.bootID = sync.OnceValue(func() string {
		id, _ := procfile.Read("sys/kernel/random/boot_id")
		return string(id)
	})
	s.gpus = newGPUMonitor()
	s.noSampling = options.NoSampling
	s.timers.Left.Store(int64(max(minTimers, timersPerCPU*runtime.NumCPU())))
	s.oomKills.host = s.host
	s.budget.limit = int64(options.MaxHeld)
	s.buffers.New = func() any { return new(buffer) }
	return s
}

// Target is what a meter measures.
type Target struct {
	Cgroup Cgroup
	// Group marks a step or job, of which only memory is measured.
	Group bool
	// Parent is the meter of the group whose cgroup holds this one, if there is one. A group's estimate
	// is better for knowing how much file data its members moved.
	Parent *Meter
	// Foreign marks a cgroup that others read too, so none of its high-water marks may be reset.
	Foreign bool
	// Late means that processes may have joined already.
	Late bool
	// Newborn means that the main process will be created in the cgroup, so all that it counts is the task's.
	Newborn bool
	// Prior is what an earlier collector measured. No figure falls below it.
	Prior record.Usage
}

// Forget drops what is kept about a cgroup that has been removed.
func (s *Sampler) Forget(cgroup Cgroup) {
	if s.tracker != nil && cgroup.Memory.Inode != 0 {
		s.tracker.kernel.Forget(cgroup.Memory.Inode)
	}
}
