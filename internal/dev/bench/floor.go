package main

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// floor is the least that a poll of active tasks can cost: one pread of four held files for each.
// They are the CPU counter, memory.stat, the high-water mark and the OOM counter.
type floor struct{ files []int }

func openFloor(pids []int) (*floor, error) {
	f := &floor{}
	for _, pid := range pids {
		paths, err := floorPaths(pid)
		if err != nil {
			return f, err
		}
		for _, path := range paths {
			fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			if err != nil {
				return f, fmt.Errorf("opening %s: %w", path, err)
			}
			f.files = append(f.files, fd)
		}
	}
	return f, nil
}

func floorPaths(pid int) ([]string, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	groups, err := proc.Cgroups()
	var cpu, memory string
	for _, group := range groups {
		switch {
		case slices.Contains(group.Controllers, "memory"):
			memory = filepath.Join("/sys/fs/cgroup/memory", group.Path)
		case group.Path == "/":
		case group.HierarchyID == 0:
			cpu = filepath.Join("/sys/fs/cgroup/unified", group.Path, "cpu.stat")
		case slices.Contains(group.Controllers, "cpuacct"):
			cpu = filepath.Join("/sys/fs/cgroup/cpuacct", group.Path, "cpuacct.usage")
		}
	}
	return []string{cpu, memory + "/memory.stat", memory + "/memory.max_usage_in_bytes", memory + "/memory.oom_control"}, err
}

// poll reads every file, and returns the CPU time of that alone.
func (f *floor) poll() (time.Duration, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var text [8192]byte
	before, _ := clock(unix.CLOCK_THREAD_CPUTIME_ID)
	for _, fd := range f.files {
		if _, err := unix.Pread(fd, text[:], 0); err != nil {
			return 0, err
		}
	}
	after, err := clock(unix.CLOCK_THREAD_CPUTIME_ID)
	return after - before, err
}

func (f *floor) close() {
	for _, fd := range f.files {
		_ = unix.Close(fd)
	}
}
