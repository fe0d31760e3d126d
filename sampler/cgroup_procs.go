package sampler

import (
	"slices"

	"golang.org/x/sys/unix"
)

// cgroupProcs lists the processes in a task's cgroup and in those below it.
type cgroupProcs struct {
	dir  *directory
	v1   bool
	file file
	pids []int
}

// read updates the sorted pids, and reports whether it could. Only a detailed read looks for new nested
// cgroups. The collector, self, is never listed: on v1, the thread that launches a
// task sits in its cgroup for a moment.
func (c *cgroupProcs) read(detailed bool, self int, into *buffer) bool {
	fd, ok := c.dir.openFile(&c.file, "cgroup.procs", unix.O_RDONLY)
	if !ok {
		return false
	}
	text, err := readList(fd, into)
	c.dir.done(&c.file, fd, err)
	if c.v1 {
		c.file.release(c.dir.budget) // v1 serves a held descriptor from a list that is up to a second old
	}
	if err != nil {
		return false
	}
	c.pids = appendPids(c.pids[:0], text, self)
	if detailed || c.dir.nested || len(c.pids) == 0 {
		c.dir.walk(func(dir int) {
			if fd, err := openAt(dir, "cgroup.procs", unix.O_RDONLY); err == nil {
				if text, _ := readList(fd, into); len(c.pids) < maxListBytes/8 {
					c.pids = appendPids(c.pids, text, self)
				}
				_ = unix.Close(fd)
			}
		})
	}
	slices.Sort(c.pids)
	c.pids = slices.Compact(c.pids)
	return true
}
