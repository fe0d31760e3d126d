package gather

import (
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
)

// host is what a gatherer learns about its surroundings when it opens.
type host struct {
	layout hierarchy.Layout
	parent hierarchy.Parent // where the cgroups of the gatherer's own launches are made
	// moveBack undoes the move of this process to another cgroup, if there was one.
	moveBack func()
	// Inodes mean something within one boot, and pids within one namespace.
	boot, pidSpace string
	storeID        string // the identity of the store's directory, whatever path leads to it
	storeName      string // names the store also after its directory has been deleted and made again
}

// openHost looks at the host. With mayMove, it moves this process if that lets tasks have memory cgroups.
func openHost(ctx context.Context, storeDir string, mayMove bool) host {
	h := host{moveBack: func() {}}
	var dir unix.Stat_t
	_ = unix.Stat(storeDir, &dir) // the journals' directory has just been made in it
	h.storeID = fmt.Sprint(dir.Dev, ":", dir.Ino)
	h.storeName = fmt.Sprint(dir.Dev, ":", storeDir)
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	h.boot = strings.TrimSpace(string(boot))
	h.pidSpace, _ = os.Readlink("/proc/self/ns/pid")
	h.layout, _ = hierarchy.Detect() // without a mount table there are no cgroups to use
	if mayMove {
		h.parent, h.moveBack = h.layout.PlaceCollector(ctx)
	} else {
		h.parent = h.layout.Locate(os.Getpid())
	}
	return h
}

// parentFor returns where cgroups for a process's tasks can be made. Pid 0 is this process.
func (h *host) parentFor(pid int) hierarchy.Parent {
	if pid == 0 {
		return h.parent
	}
	parent := h.layout.Locate(pid)
	if !parent.HasMemory() {
		// Moving another launcher's process is not worth it for CPU time alone.
		return hierarchy.Parent{Reason: parent.Reason, Fix: parent.Fix}
	}
	return parent
}

// whyNoMemoryCgroup says what keeps the gatherer from making memory cgroups, and what would help.
func (h *host) whyNoMemoryCgroup() error { return fmt.Errorf("%s; %s", h.parent.Reason, h.parent.Fix) }

// Level says how well a gatherer can measure the tasks that it launches.
type Level struct {
	Source record.Source `json:"source"`
	Reason string        `json:"reason,omitempty"` // why it is not exact
	Fix    string        `json:"fix,omitempty"`
	Hook   string        `json:"hook,omitempty"`   // the kernel hook of the peak tracker
	Pinned bool          `json:"pinned,omitempty"` // the tracker outlives a crash or restart
	// FindsRanks says that the tracker finds the ranks inside tasks. Otherwise they are looked for in /proc.
	FindsRanks bool `json:"finds_ranks,omitempty"`
	// Samples says that the time inside MPI and OpenMP is measured, and WhyNoSamples why it is not.
	Samples      bool     `json:"samples,omitempty"`
	WhyNoSamples string   `json:"why_no_samples,omitempty"`
	Layout       string   `json:"layout"` // of the cgroups: v1, v2, hybrid or none
	Under        []string `json:"under"`  // the cgroups below which tasks are put
}

// Level returns the level in force.
func (g *Gatherer) Level() Level {
	parent := g.host.parent
	level := Level{Source: record.Exact, Layout: g.host.layout.String(), Under: parent.Paths()}
	switch {
	case !parent.HasMemory():
		level.Source = record.Procfs
		level.Reason, level.Fix = parent.Reason, parent.Fix
	case !g.tracker.loaded():
		level.Source = record.Estimate
		level.Reason = g.tracker.whyNot.Error()
	default:
		level.Hook, level.Pinned = g.tracker.Hook(), g.tracker.Pinned()
		level.FindsRanks = g.tracker.FindsRanks()
	}
	if g.options.NoSampling {
		level.WhyNoSamples = "sampling is turned off in the configuration"
	} else if err := g.checkSampling(); err != nil {
		level.WhyNoSamples = err.Error()
	}
	level.Samples = level.WhyNoSamples == ""
	return level
}

// StepAside does for a process that will call [RunWith] what [Options.Dedicated] does for a gatherer:
// on cgroup v2 it moves the process, if that lets its tasks have memory cgroups.
func StepAside(ctx context.Context) (stepBack func()) {
	layout, _ := hierarchy.Detect()
	_, stepBack = layout.PlaceCollector(ctx)
	return stepBack
}
