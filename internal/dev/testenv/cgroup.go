package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

// Cgroup is a scratch cgroup below the test's own. Each field is a directory, or empty if the host
// lacks that hierarchy.
type Cgroup struct {
	Unified string
	Memory  string // equal to Unified on cgroup v2
	CPUAcct string // only where there is no Unified
}

// NewCgroup needs a memory cgroup that the test may write to, and makes a scratch cgroup in it. When
// the test ends, the processes in it are killed and it is removed.
func NewCgroup(tb testing.TB) Cgroup {
	tb.Helper()
	own := ownCgroup()
	Need(tb, own.Memory != "", "a memory cgroup that can have children")
	made, err := os.MkdirTemp(own.Memory, "test_")
	Need(tb, err == nil, "a writable memory cgroup")
	_ = os.Remove(made)
	return own.Child(tb, filepath.Base(made))
}

func ownCgroup() (own Cgroup) {
	self, err := procfs.Self()
	if err != nil {
		return own
	}
	mounts, _ := self.MountInfo()
	groups, _ := self.Cgroups()
	find := func(kind, controller string) string {
		for _, mount := range mounts {
			if _, has := mount.SuperOptions[controller]; mount.FSType != kind || controller != "" && !has {
				continue
			}
			for _, group := range groups {
				path, inside := strings.CutPrefix(group.Path, mount.Root)
				if inside && (controller == "" && group.HierarchyID == 0 || slices.Contains(group.Controllers, controller)) {
					return filepath.Join(mount.MountPoint, path)
				}
			}
		}
		return ""
	}
	own = Cgroup{Unified: find("cgroup2", ""), Memory: find("cgroup", "memory")}
	if own.Unified == "" {
		own.CPUAcct = find("cgroup", "cpuacct")
	} else if enabled, _ := os.ReadFile(own.Unified + "/cgroup.subtree_control"); strings.Contains(string(enabled), "memory") {
		own.Memory = own.Unified
	}
	return own
}

// Dirs returns the cgroup's distinct directories.
func (c Cgroup) Dirs() []string {
	return slices.DeleteFunc(slices.Compact([]string{c.Unified, c.Memory, c.CPUAcct}), func(dir string) bool { return dir == "" })
}

// Child makes a cgroup below c, which is cleaned up like c. On cgroup v2, c can then hold no process.
func (c Cgroup) Child(tb testing.TB, name string) Cgroup {
	tb.Helper()
	if c.Memory == c.Unified {
		control := filepath.Join(c.Unified, "cgroup.subtree_control")
		if enabled, _ := os.ReadFile(control); !strings.Contains(string(enabled), "memory") {
			if err := os.WriteFile(control, []byte("+memory"), 0); err != nil {
				tb.Fatal(err)
			}
		}
	}
	for _, dir := range []*string{&c.Unified, &c.Memory, &c.CPUAcct} {
		if *dir != "" {
			*dir = filepath.Join(*dir, name)
		}
	}
	for _, dir := range c.Dirs() {
		err := os.Mkdir(dir, 0o755)
		Need(tb, err == nil, fmt.Sprintf("a writable cgroup (%v)", err))
		tb.Cleanup(func() { removeCgroup(tb, dir) })
	}
	return c
}

// Remove kills the cgroup's processes and removes it before the test ends.
func (c Cgroup) Remove(tb testing.TB) {
	tb.Helper()
	for _, dir := range c.Dirs() {
		removeCgroup(tb, dir)
	}
}

func removeCgroup(tb testing.TB, dir string) {
	tb.Helper()
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			removeCgroup(tb, filepath.Join(dir, entry.Name()))
		}
	}
	Await(tb, "the removal of "+dir, func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for field := range strings.FieldsSeq(string(text)) {
			if pid, _ := strconv.Atoi(field); pid > 0 && pid != os.Getpid() {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		err := os.Remove(dir)
		return err == nil || errors.Is(err, os.ErrNotExist)
	})
}

// Command returns a command that joins the cgroup and then becomes program, with the same pid.
// Only the exec is charged to the cgroup, and not the shell that does the joining.
func (c Cgroup) Command(program string, args ...string) *exec.Cmd {
	const script = `while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit 125; shift; done; shift; exec "$@"`
	return exec.Command("/bin/sh", slices.Concat([]string{"-c", script, "sh"}, c.Dirs(), []string{"--", program}, args)...)
}
