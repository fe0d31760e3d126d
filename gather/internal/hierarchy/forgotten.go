package hierarchy

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxSearchDepth is how far below a mount point a job's cgroup is looked for.
const maxSearchDepth = 16

// StepDirs searches all hierarchies for the steps that were made with the given [Plan.StoreName].
func (l Layout) StepDirs(storeName string) (steps []Dir) {
	for _, m := range l.distinctMounts() {
		_ = filepath.WalkDir(m.point, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil || !entry.IsDir():
				return nil
			case strings.Count(path[len(m.point):], "/") > maxSearchDepth:
				return fs.SkipDir
			case !strings.HasPrefix(entry.Name(), "job_"):
				return nil
			}
			for _, step := range stepsOfJob(path, m.roles, storeName) {
				// Two mounts can overlap, if the better one shows only a part of the other.
				if !slices.ContainsFunc(steps, func(d Dir) bool { return d.Roles == step.Roles && d.Inode == step.Inode }) {
					steps = append(steps, step)
				}
			}
			return fs.SkipDir
		})
	}
	return steps
}

func stepsOfJob(path string, r roles, storeName string) (steps []Dir) {
	job, _, err := openDir(nil, path)
	if err != nil {
		return nil
	}
	defer job.Close()
	mark := make([]byte, len(storeName))
	if n, err := unix.Fgetxattr(int(job.Fd()), storeMark, mark); err != nil || string(mark[:n]) != storeName {
		return nil
	}
	for _, d := range childrenNamed(job, r, "step_") {
		steps = append(steps, d.Dir)
	}
	return steps
}

// childrenNamed returns the directories in parent whose names start with one of the prefixes.
func childrenNamed(parent *os.File, r roles, prefixes ...string) (found []heldDir) {
	entries, _ := parent.ReadDir(2 * maxSuffix)
	for _, entry := range entries {
		for _, prefix := range prefixes {
			if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) {
				continue
			}
			if d, err := child(parent, r, entry.Name()); err == nil {
				found = append(found, d)
			}
		}
	}
	return found
}

// removeEmptyTasks removes the tasks of a step in which no process is left, and returns their number.
func (d heldDir) removeEmptyTasks() (removed int) {
	_ = d.with(func(step *os.File) error {
		for _, task := range childrenNamed(step, d.Roles, "task_", "launcher") {
			if (group{task}).empty() && task.remove() == nil {
				removed++
			}
		}
		return nil
	})
	return removed
}

// RemoveUnknownTasks is for a step whose known tasks have all been released. It removes any others that
// are empty, and returns their number.
func (s *Step) RemoveUnknownTasks() (removed int) {
	if s.watched {
		return 0
	}
	for _, d := range s.self {
		removed = max(removed, d.removeEmptyTasks())
	}
	return removed
}

// RemoveForgotten removes steps for which no record will ever be made, as far as they are empty. It returns
// how many tasks went with them, and whether all is gone.
func RemoveForgotten(steps []Dir) (tasks int, all bool) {
	all = true
	byRoles := map[roles]int{} // each task has a directory in each hierarchy
	for _, step := range steps {
		job, _, err := openDir(nil, filepath.Dir(step.Path))
		if err != nil {
			continue
		}
		d := heldDir{step, job}
		byRoles[step.Roles] += d.removeEmptyTasks()
		tasks = max(tasks, byRoles[step.Roles])
		if (group{d}).empty() && d.remove() == nil {
			RemoveEmpty(job.Name())
		} else {
			all = false
		}
		_ = job.Close()
	}
	return tasks, all
}
