package hierarchy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/containerd/cgroups/v3/cgroup2"
)

// Settle finds the site of this process, and on cgroup v2 moves the process if that wins the memory
// controller: into a leaf if it is alone in its cgroup, or else into a delegated systemd scope.
// Call leave when the site is no longer needed.
func (l Layout) Settle(ctx context.Context) (site Site, leave func()) {
	site = l.Locate(os.Getpid())
	home, onV2 := l.v2MemoryHome()
	if site.HasMemory() || !onV2 || slurmTree().MatchString(home.Path) {
		return site, func() {}
	}
	if err := stepAside(home); err != nil {
		if err := l.enterScope(ctx, home); err != nil {
			site.Lack += fmt.Sprintf(", and no systemd scope can be had (%v)", err)
			return site, func() {}
		}
		home, _ = l.v2MemoryHome()
		if err := stepAside(home); err != nil {
			return l.Locate(os.Getpid()), func() {}
		}
	}
	return l.Locate(os.Getpid()), func() { stepBack(home) }
}

// v2MemoryHome returns this process's cgroup, if memory is accounted on cgroup v2.
func (l Layout) v2MemoryHome() (Place, bool) {
	cgroups, _ := l.cgroupsOf(os.Getpid())
	if len(cgroups) == 0 || cgroups[0].Roles != unified|memory {
		return Place{}, false
	}
	return cgroups[0], true
}

// stepAside moves this process from home, where it must be alone, into a leaf below.
func stepAside(home Place) error {
	file, _, err := openDir(nil, home.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	members, _ := readFile(file, "cgroup.procs")
	if members != strconv.Itoa(os.Getpid()) || !lists(file, "cgroup.controllers", "memory") {
		return errors.New("not alone in a cgroup with the memory controller")
	}
	leaf, err := makeChild(file, unified, collectorLeaf)
	if errors.Is(err, fs.ErrExist) {
		leaf, err = child(file, unified, collectorLeaf)
	}
	if err != nil {
		return err
	}
	err = leaf.with(func(leaf *os.File) error { return moveInto(leaf, unified, os.Getpid()) })
	if err == nil {
		err = setMemoryBelow(file, cgroup2.Enable)
	}
	if err != nil {
		stepBack(home)
	}
	return err
}

// stepBack undoes stepAside, unless a tree still hangs from home: it would lose its counters.
func stepBack(home Place) {
	file, _, err := openDir(nil, home.Path)
	if err != nil {
		return
	}
	defer file.Close()
	if !hasFile(file, treeName) && setMemoryBelow(file, cgroup2.Disable) == nil && moveInto(file, unified, os.Getpid()) == nil {
		_ = os.Remove(filepath.Join(home.Path, collectorLeaf))
	}
}
