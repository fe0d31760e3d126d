package hierarchy

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// collectorLeaf is where a collector puts itself, so that its former v2 cgroup can pass the memory
// controller down.
const collectorLeaf = "acctd.collector"

// Slurm removes only the directories that it made, and reads OOM kills from them alone.
var slurmTree = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`/(slurm(_[^/]+)?/uid_[0-9]+/job_|[^/]*slurmstepd\.scope/)`)
})

// Parent is where the trees for some process's tasks can hang without leaving its limits.
type Parent struct {
	Home  Address `json:"home"`  // the cgroups that hold the process
	Bases Address `json:"bases"` // the parents of the trees, one for each of Home
	// Reason says why there is no memory cgroup to be had, and Fix what would help. Both are empty if there is one.
	Reason string `json:"lack,omitempty"`
	Fix    string `json:"-"`
}

// Usable reports whether any cgroup can be made here.
func (s Parent) Usable() bool { return len(s.Bases) > 0 }

// HasMemory reports whether a memory cgroup can be made here.
func (s Parent) HasMemory() bool { return s.Bases.has(memory) }

// Paths lists the directories that trees hang from.
func (s Parent) Paths() []string {
	var paths []string
	for _, base := range s.Bases {
		paths = append(paths, base.Path)
	}
	return paths
}

func (a Address) has(r roles) bool {
	return slices.ContainsFunc(a, func(p Dir) bool { return p.Roles.has(r) })
}

// Locate finds the parent of a process. It changes nothing.
func (l Layout) Locate(pid int) Parent {
	parent := Parent{
		Reason: "no memory cgroup is mounted",
		Fix:    "mount the cgroup filesystem, and boot without cgroup_disable=memory",
	}
	cgroups, err := l.cgroupsOf(pid)
	if err != nil {
		parent.Reason, parent.Fix = err.Error(), "mount /proc"
		return parent
	}
	if slices.ContainsFunc(cgroups, func(p Dir) bool { return slurmTree().MatchString(p.Path) }) {
		return Parent{
			Reason: "this is a Slurm job, and its cgroups are Slurm's",
			Fix:    "use the jobacct_gather/acctd plugin, and start the ranks with srun",
		}
	}
	for _, home := range cgroups {
		if !home.Roles.has(unified|memory) && parent.Bases.has(unified) {
			continue // v2 counts CPU time and kills without any controller
		}
		base := home
		if home.Roles.has(unified) && isCollectorLeaf(home.Path, pid) {
			base.Path = filepath.Dir(home.Path)
		}
		if !writable(base) {
			if base.Roles.has(memory) {
				parent.Reason = fmt.Sprintf("the cgroup %s is not writable", base.Path)
				parent.Fix = "run as root, in a delegated cgroup, or on a node that runs 'acctd serve'"
			}
			continue
		}
		if base.Roles == unified|memory {
			parent.Reason, parent.Fix = whyNoV2Memory(base.Path)
			if parent.Reason != "" {
				base.Roles = unified
			}
		}
		// A child without controllers has no limit files, so a runtime in it would take the host for its own.
		if file := shownLimit(base.Path); base.Roles == unified && home.Roles.has(memory) && file != "" {
			parent.Reason += fmt.Sprintf(", and a cgroup below it would hide its %s from the job", file)
			continue
		}
		parent.Home, parent.Bases = append(parent.Home, home), append(parent.Bases, base)
	}
	if parent.HasMemory() {
		parent.Reason, parent.Fix = "", ""
	}
	return parent
}

// isCollectorLeaf reports whether the process sits in a collector's leaf whose parent is its user's.
// It could move itself to a sibling of that leaf, so we may put it there too.
func isCollectorLeaf(path string, pid int) bool {
	var parent, process unix.Stat_t
	return filepath.Base(path) == collectorLeaf &&
		unix.Stat(filepath.Dir(path), &parent) == nil && unix.Stat(fmt.Sprintf("/proc/%d", pid), &process) == nil &&
		parent.Uid == process.Uid
}

// writable reports whether we can make children of a cgroup, and move processes out of it and back.
func writable(p Dir) bool {
	members := "tasks"
	if p.Roles.has(unified) {
		members = "cgroup.procs"
	}
	can := func(path string) bool { return unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS) == nil }
	return can(p.Path) && can(filepath.Join(p.Path, members))
}

// whyNoV2Memory says why the children of a v2 cgroup cannot have the memory controller.
func whyNoV2Memory(path string) (reason, fix string) {
	file, _, err := openDir(nil, path)
	if err != nil {
		return err.Error(), "try again"
	}
	defer file.Close()
	switch {
	case !lists(file, "cgroup.controllers", "memory"):
		return fmt.Sprintf("the cgroup %s has no memory controller", path),
			"have its parent delegate memory, as systemd's Delegate=yes does"
	case lists(file, "cgroup.subtree_control", "memory"), !hasFile(file, "cgroup.type"): // only the true root has no type
		return "", ""
	}
	return fmt.Sprintf("the cgroup %s holds processes, so it cannot pass the memory controller down", path),
		"start the launcher under 'acctd run', in a session with a systemd user manager or alone in a delegated cgroup"
}

// DyingCgroups returns how many removed v2 cgroups the kernel still holds, if it tells.
func (l Layout) DyingCgroups() (n int64, known bool) {
	for _, m := range l.mounts {
		if !m.roles.has(unified) {
			continue
		}
		text, _ := os.ReadFile(filepath.Join(m.point, "cgroup.stat"))
		if _, rest, ok := strings.Cut(string(text), "nr_dying_descendants "); ok {
			_, err := fmt.Sscan(rest, &n)
			return n, err == nil
		}
	}
	return 0, false
}
