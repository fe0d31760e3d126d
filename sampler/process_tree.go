package sampler

import (
	"bytes"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// treeMaxAge limits how long a reused pid goes unnoticed, if all pids go round between two polls.
	treeMaxAge = time.Minute
	// treeScanInterval limits how long a new process goes unnoticed if, at the last scan, it had its
	// pid but no entry in /proc yet.
	treeScanInterval = 2 * time.Second
)

// processTree knows the parent of every process on the host, for tasks that have no cgroup. All meters
// share it, it reads only new processes, and it reads none if nothing has forked. Kernels may lack
// /proc/PID/task/TID/children, and that file skips children while others exit.
type processTree struct {
	mutex    sync.Mutex
	begun    time.Time
	updated  time.Time
	lastPid  int
	byPID    map[int]processOrigin
	children map[int][]int
}

// processOrigin is a process's parent and start time when it was first seen. The parent is
// remembered after it has died, so that orphans still count as its descendants.
type processOrigin struct {
	parent int
	start  uint64
}

// descendants returns the processes that come from members and are not among them.
func (t *processTree) descendants(members []process, disowned map[int]bool, h *host) (found []int) {
	if len(members) == 0 {
		return nil
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.update(h)
	seen := make(map[int]bool, len(members))
	for i := range members {
		seen[members[i].pid] = true
	}
	var visit func(pid int, start uint64)
	visit = func(pid int, start uint64) {
		for _, child := range t.children[pid] {
			// A child that is older than its parent had another parent with that pid.
			childStart := t.byPID[child].start
			if !seen[child] && !disowned[child] && childStart >= start && child != h.self {
				seen[child] = true
				found = append(found, child)
				visit(child, childStart)
			}
		}
	}
	for i := range members {
		visit(members[i].pid, members[i].start)
	}
	return found
}

func (t *processTree) update(h *host) {
	last := lastPid(h)
	if last == 0 || time.Since(t.begun) > treeMaxAge {
		t.byPID, t.begun = nil, time.Now()
	} else if last == t.lastPid && time.Since(t.updated) < treeScanInterval {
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
	byPID, children := make(map[int]processOrigin, len(all)), map[int][]int{}
	for _, proc := range all {
		origin, ok := t.byPID[proc.PID]
		if !ok || handedOut(proc.PID, t.lastPid, last) {
			stat, err := statOf(proc)
			if err != nil {
				continue
			}
			origin = processOrigin{stat.PPID, stat.Starttime}
		}
		byPID[proc.PID] = origin
		children[origin.parent] = append(children[origin.parent], proc.PID)
	}
	t.byPID, t.children = byPID, children
	t.lastPid, t.updated = last, time.Now()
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
