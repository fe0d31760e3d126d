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
	site   hierarchy.Site
	// Inodes mean something within one boot, and pids within one namespace.
	boot, pidSpace string
	store          string // the identity of the store's directory, whatever path leads to it
	// whyNoTracker says why peaks are estimated.
	whyNoTracker error
}

func identifyHost(storeDir string) host {
	var h host
	var dir unix.Stat_t
	_ = unix.Stat(storeDir, &dir) // the journals' directory has just been made in it
	h.store = fmt.Sprint(dir.Dev, ":", dir.Ino)
	h.layout, _ = hierarchy.Detect() // without a mount table there are no cgroups to use
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	h.boot = strings.TrimSpace(string(boot))
	h.pidSpace, _ = os.Readlink("/proc/self/ns/pid")
	return h
}

// Level says how well a gatherer can measure the tasks that it launches.
type Level struct {
	Source record.Source `json:"source"`
	Reason string        `json:"reason,omitempty"` // why it is not exact
	Fix    string        `json:"fix,omitempty"`
	Hook   string        `json:"hook,omitempty"`   // the kernel hook of the peak tracker
	Pinned bool          `json:"pinned,omitempty"` // the tracker outlives a crash or restart
	Layout string        `json:"layout"`           // of the cgroups: v1, v2, hybrid or none
	Under  []string      `json:"under"`            // the cgroups below which tasks are put
}

// Level returns the level in force.
func (g *Gatherer) Level() Level {
	level := Level{Source: record.Exact, Layout: g.host.layout.String(), Under: g.host.site.Paths()}
	switch {
	case !g.host.site.HasMemory():
		level.Source, level.Reason, level.Fix = record.Procfs, g.host.site.Lack, g.host.site.Fix
	case g.tracker == nil:
		level.Source, level.Reason = record.Estimate, g.host.whyNoTracker.Error()
	default:
		level.Hook, level.Pinned = g.tracker.Hook(), g.tracker.Pinned()
	}
	return level
}

// ownDescriptors is what the store, the steps and the program around us may need.
const ownDescriptors = 64

func descriptorLimit() int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return 1024
	}
	return int(min(limit.Cur, 1<<24))
}

// launchDescriptors is what launching needs: a pidfd for each task, and the output of each prolog.
func launchDescriptors(tasks int) int { return ownDescriptors + tasks + min(tasks, maxHooks) }

// heldDescriptors is the sampler's share of the limit. Past it, the sampler reopens files at each poll.
func heldDescriptors(tasks int) int {
	if tasks == 0 {
		return max(descriptorLimit()/2-ownDescriptors, 1)
	}
	return max(descriptorLimit()-launchDescriptors(tasks), 1)
}

func checkDescriptors(tasks int) error {
	if need, limit := launchDescriptors(tasks), descriptorLimit(); need > limit {
		return fmt.Errorf("%d tasks need %d descriptors, and the limit is %d; raise it with ulimit -n, or run fewer", tasks, need, limit)
	}
	return nil
}

// StepAside does for a process that will call [RunWith] what [Options.Dedicated] does for a gatherer:
// on cgroup v2 it moves the process, if that lets its tasks have memory cgroups.
func StepAside(ctx context.Context) (stepBack func()) {
	layout, _ := hierarchy.Detect()
	_, stepBack = layout.Settle(ctx)
	return stepBack
}
