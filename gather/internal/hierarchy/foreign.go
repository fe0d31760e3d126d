package hierarchy

import (
	"fmt"
	"path/filepath"
	"slices"
)

// Observe returns a step whose cgroups belong to someone else. They are read and never changed.
// Either list of directories may be empty.
func (l Layout) Observe(stepPaths, jobPaths []string, recordID string) (s *Step, err error) {
	s = &Step{recordID: recordID, foreign: true}
	if s.self, err = s.observe(l, stepPaths); err == nil {
		s.job, err = s.observe(l, jobPaths)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// ObserveTask returns a task, in an observed step, that has the given directories.
func (s *Step) ObserveTask(l Layout, paths []string, recordID string) (*Task, error) {
	dirs, err := s.observe(l, paths)
	if err != nil {
		return nil, err
	}
	return &Task{recordID: recordID, dirs: dirs, foreign: true}, nil
}

func (s *Step) observe(l Layout, paths []string) (group, error) {
	var g group
	for _, path := range paths {
		path = filepath.Clean(path)
		at := slices.IndexFunc(l.mounts, func(m mount) bool {
			rest, ok := below(path, m.point)
			return ok && rest != ""
		})
		if at < 0 {
			return nil, fmt.Errorf("%q is not a cgroup below the root of the unified, memory, cpuacct or freezer hierarchy", path)
		}
		parent, err := s.holdParent(path)
		if err != nil {
			return nil, err
		}
		d, err := child(parent, l.mounts[at].roles, filepath.Base(path))
		if err != nil {
			return nil, err
		}
		if d.Roles == unified|memory && !hasFile(parent, d.name()+"/memory.stat") {
			d.Roles = unified
		}
		g = append(g, d)
	}
	slices.SortStableFunc(g, func(a, b dir) int { return unifiedFirst(a.Place, b.Place) })
	return g, nil
}
