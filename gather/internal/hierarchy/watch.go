package hierarchy

import (
	"fmt"
	"path/filepath"
	"slices"
)

// Watch returns a step whose cgroups belong to someone else. They are read and never changed.
// Either list of directories may be empty.
func (l Layout) Watch(stepPaths, jobPaths []string, recordID string) (s *Step, err error) {
	s = &Step{recordID: recordID, watched: true}
	if s.self, err = s.findWatched(l, stepPaths); err == nil {
		s.job, err = s.findWatched(l, jobPaths)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// WatchTask returns a task, in a watched step, that has the given directories.
func (s *Step) WatchTask(l Layout, paths []string, recordID string) (*Task, error) {
	dirs, err := s.findWatched(l, paths)
	if err != nil {
		return nil, err
	}
	return &Task{recordID: recordID, dirs: dirs, watched: true}, nil
}

func (s *Step) findWatched(l Layout, paths []string) (group, error) {
	var g group
	for _, path := range paths {
		path = filepath.Clean(path)
		m, ok := l.mountOf(path)
		if !ok || path == m.point {
			return nil, fmt.Errorf(
				"%q is not a cgroup below the root of the unified, memory, cpuacct or freezer hierarchy", path)
		}
		parent, err := s.holdParent(path)
		if err != nil {
			return nil, err
		}
		d, err := child(parent, m.roles, filepath.Base(path))
		if err != nil {
			return nil, err
		}
		if d.Roles == unified|memory && !hasFile(parent, d.name()+"/memory.stat") {
			d.Roles = unified
		}
		g = append(g, d)
	}
	slices.SortStableFunc(g, func(a, b heldDir) int { return unifiedFirst(a.Dir, b.Dir) })
	return g, nil
}
