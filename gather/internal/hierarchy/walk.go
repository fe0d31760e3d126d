package hierarchy

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A task may nest cgroups of its own. These bound what it can make us walk.
const (
	maxDepth   = 32
	maxCgroups = 4096
)

// walk visits d and the cgroups below it, children first. It passes over those that vanish.
func (d heldDir) walk(visit func(heldDir, *os.File) error) error {
	left := maxCgroups
	return d.walkWithin(maxDepth, &left, visit)
}

func (d heldDir) walkWithin(depth int, left *int, visit func(heldDir, *os.File) error) error {
	if *left--; *left < 0 || depth < 0 {
		return fmt.Errorf("%s: more than %d nested cgroups or %d levels", d.Path, maxCgroups, maxDepth)
	}
	err := d.with(func(file *os.File) error {
		entries, err := file.ReadDir(2 * maxCgroups)
		if len(entries) == 0 && gone(err) {
			return nil
		}
		var errs []error
		for _, entry := range entries {
			if !entry.IsDir() || *left < 0 {
				continue
			}
			if nested, err := child(file, d.Roles, entry.Name()); err == nil {
				errs = append(errs, nested.walkWithin(depth-1, left, visit))
			}
		}
		if err := visit(d, file); !gone(err) {
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
	if gone(err) {
		return nil
	}
	return err
}

// processes returns the pids in the cgroup and below it. The collector is never one of them,
// although v1 lists it while its launching thread is inside.
func (g group) processes() ([]int, error) {
	if len(g) == 0 {
		return nil, nil
	}
	var pids []int
	err := g[0].walk(func(_ heldDir, file *os.File) error {
		text, err := readFile(file, "cgroup.procs")
		if errors.Is(err, unix.EOPNOTSUPP) { // threaded: its domain lists the processes
			return nil
		}
		for field := range strings.FieldsSeq(text) {
			// A process outside our pid namespace is listed as 0, which kill takes for our own group.
			if pid, _ := strconv.Atoi(field); pid > 0 && pid != os.Getpid() {
				pids = append(pids, pid)
			}
		}
		return err
	})
	return pids, err
}

// empty reports whether no process is left in the cgroup or below it.
func (g group) empty() bool {
	if len(g) == 0 || !g[0].Roles.has(unified) {
		pids, err := g.processes()
		return err == nil && len(pids) == 0
	}
	var events string
	err := g[0].with(func(file *os.File) (err error) {
		events, err = readFile(file, "cgroup.events")
		return err
	})
	return gone(err) || strings.Contains(events, "populated 0")
}

// remove removes the cgroup with all that is nested in it. It can be repeated.
func (g group) remove() error {
	var errs []error
	for _, d := range g {
		errs = append(errs, d.remove())
	}
	return errors.Join(errs...)
}

// remove retries briefly: a process that has been reaped can hold its cgroup until it leaves its CPU.
func (d heldDir) remove() error {
	err := d.rmdir()
	for pause := time.Millisecond; errors.Is(err, unix.EBUSY) && pause < 100*time.Millisecond; pause *= 2 {
		if err = d.walk(func(nested heldDir, _ *os.File) error { return nested.rmdir() }); err != nil {
			time.Sleep(pause)
		}
	}
	return err
}
