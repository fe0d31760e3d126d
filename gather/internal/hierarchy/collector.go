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

// PlaceCollector finds the parent of this process, and on cgroup v2 moves the process if that wins the memory
// controller: into a leaf if it is alone in its cgroup, or else into a delegated systemd scope.
// Call leave when the parent is no longer needed.
func (l Layout) PlaceCollector(ctx context.Context) (parent Parent, leave func()) {
	parent = l.Locate(os.Getpid())
	home, onV2 := l.v2MemoryHome()
	if parent.HasMemory() || !onV2 || slurmTree().MatchString(home.Path) {
		return parent, func() {}
	}
	if err := enterLeaf(home); err != nil {
		if err := l.enterScope(ctx, home); err != nil {
			parent.Reason += fmt.Sprintf(", and no systemd scope can be had (%v)", err)
			return parent, func() {}
		}
		home, _ = l.v2MemoryHome()
		if err := enterLeaf(home); err != nil {
			return l.Locate(os.Getpid()), func() {}
		}
	}
	return l.Locate(os.Getpid()), func() { leaveLeaf(home) }
}

// v2MemoryHome returns this process's cgroup, if memory is accounted on cgroup v2.
func (l Layout) v2MemoryHome() (Dir, bool) {
	cgroups, _ := l.cgroupsOf(os.Getpid())
	if len(cgroups) == 0 || cgroups[0].Roles != unified|memory {
		return Dir{}, false
	}
	return cgroups[0], true
}

// enterLeaf moves this process from home, where it must be alone, into a leaf below.
func enterLeaf(home Dir) error {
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
		leaveLeaf(home)
	}
	return err
}

// leaveLeaf undoes enterLeaf, unless a tree still hangs from home: it would lose its counters.
func leaveLeaf(home Dir) {
	file, _, err := openDir(nil, home.Path)
	if err != nil {
		return
	}
	defer file.Close()
	if hasFile(file, treeName) {
		return
	}
	_ = writeFile(file, "cgroup.subtree_control", "-cpu") // see [Step.passCPUDown]
	if setMemoryBelow(file, cgroup2.Disable) == nil && moveInto(file, unified, os.Getpid()) == nil {
		_ = os.Remove(filepath.Join(home.Path, collectorLeaf))
	}
}
