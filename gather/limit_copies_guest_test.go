//go:build guest

package gather

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func TestGuestV2LeafShowsTheCPUQuota(t *testing.T) {
	outer := testenv.NewCgroup(t)
	writeSetting(t, filepath.Dir(outer.Unified), "cgroup.subtree_control", "+cpu")
	home := outer.Child(t, "job")
	writeSetting(t, outer.Unified, "cgroup.subtree_control", "+cpu")
	writeSetting(t, home.Unified, "cpu.max", "400000 100000")
	writeSetting(t, outer.Unified, "cpu.max", "75000 50000")
	writeSetting(t, outer.Unified, "memory.high", "500M")
	got := runIn(t, home, "--mem", "200", "--", "sh", "-c",
		ownCgroupScript+"quota; cd $(own memory); cat memory.high memory.swap.max")
	if want := fmt.Sprint("75000 50000 ", 500*oneMiB, " 0"); got != want {
		t.Errorf("the task sees %q, want %q", got, want)
	}
	if left := readText(home.Unified + "/cgroup.subtree_control"); strings.TrimSpace(left) != "" {
		t.Errorf("the caller's cgroup is left with the controllers %q", left)
	}
}

// A cgroup that holds other processes cannot give its children any limit file.
func TestGuestV2TaskStaysWhereALeafWouldHideTheLimit(t *testing.T) {
	home := testenv.NewCgroup(t)
	setMemoryLimit(t, home, 400)
	cmd := home.Command("sh", "-c", `"$@"; true`, "sh", testenv.Acctd(t), "run", "-q",
		"--config", os.DevNull, "--state-dir", t.TempDir(), "--", "sh", "-c", ownCgroupScript+"limit")
	output, err := cmd.CombinedOutput()
	notice, limit, _ := strings.Cut(string(output), "\n")
	if err != nil || !strings.Contains(notice, "would hide its memory.max") || limit != fmt.Sprintln(400*oneMiB) {
		t.Errorf("got %q, %v", output, err)
	}
}

func TestGuestV1LeafShowsTheCPUQuota(t *testing.T) {
	outer := testenv.NewCgroup(t)
	writeSetting(t, outer.CPUAcct, "cpu.cfs_period_us", "50000")
	writeSetting(t, outer.CPUAcct, "cpu.cfs_quota_us", "75000")
	if got := runIn(t, outer.Child(t, "job"), "--", "sh", "-c", ownCgroupScript+"quota"); got != "75000 50000" {
		t.Errorf("the task sees the quota %q", got)
	}
}
