package launch

import (
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Family is a child together with those of its descendants that are in its process group. It is what
// that group would hold if the child had one of its own, less the orphans.
type Family struct {
	Head        *Process
	descendants []int
	ticks       uint64 // when they were listed
}

// Families finds the family of each child, in one pass over /proc.
func Families(children []*Process) []Family {
	families := make([]Family, len(children))
	var below map[int][]member
	ticks := Ticks()
	for i, child := range children {
		families[i] = Family{Head: child, ticks: ticks}
		group, err := unix.Getpgid(child.PID)
		if child.ownGroup || err != nil || child.Exited() { // a signal for a child with its own group goes to all of it
			continue
		}
		if below == nil {
			below = childrenByParent()
			ticks = Ticks()
		}
		families[i].ticks = ticks
		families[i].descendants = descendantsIn(group, child.PID, below)
	}
	return families
}

// Signal signals every process of the family that has not exited since.
func (f Family) Signal(signal unix.Signal) {
	f.Head.Signal(signal)
	for _, pid := range f.descendants {
		if p, err := Find(pid, f.ticks); err == nil {
			p.Signal(signal)
			p.Close()
		}
	}
}

// member is a process with its process group.
type member struct{ pid, group int }

func childrenByParent() map[int][]member {
	below := map[int][]member{}
	procs, _ := procfs.AllProcs()
	for _, proc := range procs {
		if stat, err := proc.Stat(); err == nil {
			below[stat.PPID] = append(below[stat.PPID], member{stat.PID, stat.PGRP})
		}
	}
	return below
}

// descendantsIn takes the descendants of a process out of below, and returns those that are in the group.
// Taking them out ends the search even if reused pids have made the list circular.
func descendantsIn(group, pid int, below map[int][]member) []int {
	var found []int
	for parents := []int{pid}; len(parents) > 0; parents = parents[1:] {
		for _, child := range below[parents[0]] {
			parents = append(parents, child.pid)
			if child.group == group {
				found = append(found, child.pid)
			}
		}
		delete(below, parents[0])
	}
	return found
}
