package sampler

import (
	"bytes"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// censusLife limits how long a reused pid goes unnoticed, if all pids go round between two polls.
	censusLife = time.Minute
	// censusRest limits how long a fork goes unnoticed that had its pid, but no entry in /proc yet.
	censusRest = 2 * time.Second
)

// census knows the parent of every process on the host, for tasks that have no cgroup. All meters
// share it, it reads only new processes, and it reads none if nothing has forked. Kernels may lack
// /proc/PID/task/TID/children, and that file skips children while others exit.
type census struct {
	mutex    sync.Mutex
	begun    time.Time
	updated  time.Time
	lastPid  int
	people   map[int]lineage
	children map[int][]int
}

// lineage is a process's parent when it was first seen, so it outlasts that parent.
type lineage struct {
	parent int
	start  uint64
}

// descendants returns the processes that come from members and are not among them.
func (c *census) descendants(members []process, disowned map[int]bool, h *host) (found []int) {
	if len(members) == 0 {
		return nil
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.update(h)
	seen := make(map[int]bool, len(members))
	for i := range members {
		seen[members[i].pid] = true
	}
	var visit func(pid int, start uint64)
	visit = func(pid int, start uint64) {
		for _, child := range c.children[pid] {
			// One that is older than its parent had another parent with that pid.
			if born := c.people[child].start; !seen[child] && !disowned[child] && born >= start && child != h.self {
				seen[child], found = true, append(found, child)
				visit(child, born)
			}
		}
	}
	for i := range members {
		visit(members[i].pid, members[i].start)
	}
	return found
}

func (c *census) update(h *host) {
	last := lastPid(h)
	if last == 0 || time.Since(c.begun) > censusLife {
		c.people, c.begun = nil, time.Now()
	} else if last == c.lastPid && time.Since(c.updated) < censusRest {
		return
	}
	fs, err := h.procfs()
	if err != nil {
		return
	}
	all, err := fs.AllProcs()
	if err != nil {
		return
	}
	people, children := make(map[int]lineage, len(all)), map[int][]int{}
	for _, proc := range all {
		who, ok := c.people[proc.PID]
		if !ok || handedOut(proc.PID, c.lastPid, last) {
			stat, err := proc.Stat()
			if err != nil {
				continue
			}
			who = lineage{stat.PPID, stat.Starttime}
		}
		people[proc.PID] = who
		children[who.parent] = append(children[who.parent], proc.PID)
	}
	c.people, c.children, c.lastPid, c.updated = people, children, last, time.Now()
}

// handedOut reports whether pid lies after from and up to to, in the order in which the kernel goes round.
func handedOut(pid, from, to int) bool {
	if from <= to {
		return from < pid && pid <= to
	}
	return from < pid || pid <= to
}

// lastPid returns the newest pid, or 0 if it is unknown.
func lastPid(h *host) int {
	text, _ := os.ReadFile(filepath.Join(h.procRoot, "loadavg"))
	return int(number(text[bytes.LastIndexByte(text, ' ')+1:]).Or(0))
}
