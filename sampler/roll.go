package sampler

import (
	"slices"

	"golang.org/x/sys/unix"
)

// roll lists the processes in a task's cgroup and in those below it.
type roll struct {
	dir  *directory
	v1   bool
	file file
	pids []int
}

// read reports whether it could. The collector is never listed: on v1, the thread that launches a
// task sits in its cgroup for a moment.
func (r *roll) read(thorough bool, self int, into *buffer) bool {
	fd, ok := r.dir.openFile(&r.file, "cgroup.procs", unix.O_RDONLY)
	if !ok {
		return false
	}
	text, err := readList(fd, into)
	r.dir.done(&r.file, fd, err)
	if r.v1 {
		r.file.release(r.dir.budget) // v1 serves a held descriptor from a list that is up to a second old
	}
	if err != nil {
		return false
	}
	r.pids = appendPids(r.pids[:0], text, self)
	if thorough || r.dir.nested || len(r.pids) == 0 {
		r.dir.walk(func(dir int) {
			if fd, err := openAt(dir, "cgroup.procs", unix.O_RDONLY); err == nil {
				if text, _ := readList(fd, into); len(r.pids) < maxListBytes/8 {
					r.pids = appendPids(r.pids, text, self)
				}
				_ = unix.Close(fd)
			}
		})
	}
	slices.Sort(r.pids)
	r.pids = slices.Compact(r.pids)
	return true
}
