//go:build !guest

package gather

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// A process in a frozen v1 cgroup that is not acctd's outlasts SIGKILL, like one in a dead mount.
func TestUnkillableTaskGetsAFlaggedRecord(t *testing.T) {
	n := cgroupNode(t, Options{Grace: 100 * time.Millisecond})
	own := regexp.MustCompile(`(?m)^\d+:freezer:(.*)$`).FindStringSubmatch(readText("/proc/self/cgroup"))
	testenv.Need(t, own != nil, "the cgroup v1 freezer")
	freezer, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/freezer", own[1]), "test_")
	testenv.Need(t, err == nil, "a writable cgroup v1 freezer")
	thaw := func() { _ = os.WriteFile(filepath.Join(freezer, "freezer.state"), []byte("THAWED"), 0) }
	t.Cleanup(func() {
		thaw()
		testenv.Await(t, "the freezer to empty", func() bool { return os.Remove(freezer) == nil })
	})

	result, err := n.Run(t.Context(), Job{Tasks: 2, Command: shell(fmt.Sprintf(`[ $ACCTD_RANK = 1 ] || exit 0
		sleep 600 & cd %s; echo $! >cgroup.procs; echo FROZEN >freezer.state; until grep -q FROZEN freezer.state; do :; done`, freezer))})
	if err != nil {
		t.Fatal(err)
	}
	if result.Tasks[0].Flags.Has(record.Unkillable) || !result.Tasks[1].Flags.Has(record.Unkillable) || !result.Tasks[1].MaxRSSBytes.Known() {
		t.Errorf("got %+v", result.Tasks)
	}
	job := result.Steps[0].Job
	if len(n.cgroupsOf(job)) == 0 || n.Health().StuckSteps != 1 {
		t.Errorf("the cgroup is not waiting for a retry: %+v", n.Health())
	}
	thaw()
	n.flushAll()
	n.assertClean(job)
	if stored := n.storedTasks(); len(stored) != 2 || !stored[1].Flags.Has(record.Unkillable) {
		t.Errorf("got %+v", stored)
	}
}
