package gather

// These tests are about usage that is easy to miss.

import (
	"os"
	"strconv"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestStepThatLeavesSharedMemoryIsFlagged(t *testing.T) {
	n := cgroupNode(t, Options{})
	file := "/dev/shm/acctd-test-left-" + strconv.Itoa(os.Getpid())
	defer os.Remove(file)
	left := n.run(Job{Command: shell("head -c 80M /dev/zero >" + file)}).Steps[0]
	if !left.Flags.Has(record.SharedLeft) || left.MaxSharedBytes.Or(0) < 79*oneMiB {
		t.Errorf("got the flags %v and %v bytes of shared memory", left.Flags, left.MaxSharedBytes)
	}
	if freed := n.run(Job{Command: []string{testenv.Workload(t), "shm=80"}}).Steps[0]; len(freed.Flags) != 0 {
		t.Errorf("a step that freed its shared memory has the flags %v", freed.Flags)
	}
}

// Bubblewrap does not wait for the init of its sandbox, which alone knows what the program used. Whether
// that is still exiting when the task ends is a race, so there are several runs.
func TestProgramInASandboxWithoutACgroup(t *testing.T) {
	u := newOrdinaryUser(t)
	bwrap := testenv.NeedProgram(t, "bwrap")
	for run := range 10 {
		job := strconv.Itoa(run)
		output, status := u.acctd("run", "-q", "--job", job, "--",
			bwrap, "--unshare-pid", "--dev-bind", "/", "/", testenv.Workload(t), "anon=50", "burn=20")
		testenv.Need(t, status == 0, "user namespaces for ordinary users ("+output+")")
		task := u.tasks(job)[0]
		if task.MaxRSSBytes.Or(0) < 47*oneMiB || task.CPUUS().Or(0) < 20_000 || task.Flags.Has(record.CPUPartial) {
			t.Fatalf("run %d: %v bytes and %v µs, with the flags %v", run, task.MaxRSSBytes, task.CPUUS(), task.Flags)
		}
	}
}

func TestOrphanOfAnUnknownTaskIsFlaggedOnEach(t *testing.T) {
	u := newOrdinaryUser(t)
	// The orphan has a session of its own and has exited when it is first seen, so nothing shows its rank.
	const script = `if [ $ACCTD_RANK = 0 ]; then "$0" orphan=0,100; : >done
		else until [ -e done ]; do sleep 0.05; done; fi`
	u.acctd("run", "-q", "-n", "2", "--job", "a", "--interval", "600", "--", "sh", "-c", script, testenv.Workload(t))
	if task := u.tasks("a")[0]; task.CPUUS().Or(0) < 100_000 && !task.Flags.Has(record.CPUPartial) {
		t.Errorf("%v µs of the orphan's 100 ms, with the flags %v", task.CPUUS(), task.Flags)
	}
}

func TestMemoryOfProcessesThatAreClosedToTheirUser(t *testing.T) {
	u := newOrdinaryUser(t)
	u.acctd("run", "-q", "--job", "a", "--interval", "50ms", "--",
		testenv.Workload(t), "private", "crowd=3,30", "hold=2000")
	if peak := u.tasks("a")[0].MaxRSSBytes.Or(0); peak < 88*oneMiB || peak > 95*oneMiB {
		t.Errorf("the peak is %d bytes, want 90 MiB", peak)
	}
}
