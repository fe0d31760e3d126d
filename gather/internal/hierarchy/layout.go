// Package hierarchy is the only code that makes, joins, kills or removes a cgroup.
//
// Its types hold the order of a task's life. The call that makes a task's cgroup also places the
// process, so nothing can be attached twice, and removal takes the store's receipt for the final record.
package hierarchy

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/internal/base/cgroupfs"
)

// roles is the set of things that acctd gets from one hierarchy. Journals store these values.
type roles uint8

const (
	unified roles = 1 << iota // cgroup v2: CPU time, pressure, killing
	memory
	cpuacct
	freezer
)

func (r roles) has(other roles) bool { return r&other != 0 }

func v1Roles(controllers []string) roles {
	var r roles
	for _, name := range controllers {
		switch name {
		case "memory":
			r |= memory
		case "cpuacct":
			r |= cpuacct
		case "freezer":
			r |= freezer
		}
	}
	return r
}

type mount struct {
	roles roles
	point string
	root  string // the cgroup that is mounted there
}

// Layout is the mounted hierarchies that acctd has a use for.
type Layout struct {
	mounts []mount // the best first; a hierarchy may have several
}

// Detect reads the layout from the mount table.
func Detect() (Layout, error) {
	table, err := cgroupfs.Mounts()
	if err != nil {
		return Layout{}, err
	}
	return layoutOf(table), nil
}

func layoutOf(table []*procfs.MountInfo) Layout {
	var layout Layout
	var found roles
	for _, entry := range table {
		m := mount{point: entry.MountPoint, root: entry.Root}
		switch entry.FSType {
		case "cgroup2":
			m.roles = unified
		case "cgroup":
			for option := range entry.SuperOptions {
				m.roles |= v1Roles([]string{option})
			}
		}
		if m.roles != 0 {
			layout.mounts = append(layout.mounts, m)
			found |= m.roles
		}
	}
	for i := range layout.mounts {
		if layout.mounts[i].roles == unified && !found.has(memory) {
			layout.mounts[i].roles |= memory
		}
	}
	return layout
}

// String names the layout: "v2", "v1", "hybrid" or "none".
func (l Layout) String() string {
	v1 := slices.ContainsFunc(l.mounts, func(m mount) bool { return !m.roles.has(unified) })
	v2 := slices.ContainsFunc(l.mounts, func(m mount) bool { return m.roles.has(unified) })
	switch {
	case v1 && v2:
		return "hybrid"
	case v1:
		return "v1"
	case v2:
		return "v2"
	}
	return "none"
}

// mountOf returns the innermost mount that holds a path.
func (l Layout) mountOf(path string) (found mount, ok bool) {
	for _, m := range l.mounts {
		if _, holds := below(path, m.point); holds && len(m.point) > len(found.point) {
			found, ok = m, true
		}
	}
	return found, ok
}

// distinctMounts leaves out each mount that shows only cgroups which a better one shows too.
func (l Layout) distinctMounts() (distinct []mount) {
	for _, m := range l.mounts {
		showsAll := func(better mount) bool {
			_, inside := below(m.root, better.root)
			return better.roles == m.roles && inside
		}
		if !slices.ContainsFunc(distinct, showsAll) {
			distinct = append(distinct, m)
		}
	}
	return distinct
}

// cgroupsOf returns the directories that hold a process, the unified one first.
func (l Layout) cgroupsOf(pid int) (Address, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	lines, err := proc.Cgroups()
	if err != nil {
		return nil, err
	}
	return l.resolve(lines), nil
}

func (l Layout) resolve(lines []procfs.Cgroup) Address {
	var address Address
	for _, line := range lines {
		want := v1Roles(line.Controllers)
		if line.HierarchyID == 0 {
			want = unified
		}
		for _, m := range l.mounts {
			sameHierarchy := m.roles.has(want) && m.roles.has(unified) == want.has(unified)
			if rest, ok := below(line.Path, m.root); ok && sameHierarchy {
				address = append(address, Dir{Roles: m.roles, Path: filepath.Join(m.point, rest)})
				break
			}
		}
	}
	slices.SortStableFunc(address, unifiedFirst)
	return address
}

// unifiedFirst puts first the hierarchy that tells whether a cgroup is empty: unified, or else memory.
func unifiedFirst(a, b Dir) int {
	return cmp.Or(cmp.Compare(b.Roles&unified, a.Roles&unified), cmp.Compare(b.Roles&memory, a.Roles&memory))
}

// below returns the rest of path after dir, if path is dir or lies in it. A cgroup outside the
// reader's cgroup namespace starts with "/..", and lies in nothing.
func below(path, dir string) (rest string, ok bool) {
	if path == "/.." || strings.HasPrefix(path, "/../") {
		return "", false
	}
	rest, ok = strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return rest, ok && (rest == "" || rest[0] == '/')
}
