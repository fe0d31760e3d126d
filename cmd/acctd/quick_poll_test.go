package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// Each phase begins after the polls have become quick, and is far shorter than the time between two full ones.
func TestQuickPollsSeeWhatChanges(t *testing.T) {
	t.Parallel()
	testenv.NewCgroup(t)
	testenv.NeedTracker(t)
	s, workload := newStateDir(t), testenv.Workload(t)
	s.runProgram("run --job 1 --interval 200ms --", "sh", "-c", fmt.Sprintf(
		`%s pulse=20 & busy=$!; sleep 5; %[1]s anon=90 hold=1000 free hold=1000 anon=40 hold=1000; sleep 1 & sleep 1; kill $busy`,
		workload))
	var phases []string
	for _, sample := range listed[record.Sample](s, "history") {
		phases = append(phases, fmt.Sprintf("%d MiB in %s", sample.RSSBytes.Or(0)/(10*units.MiB)*10, sample.Processes))
	}
	rest := phases
	for _, want := range []string{"90 MiB in 3", "0 MiB in 3", "40 MiB in 3", "0 MiB in 4"} {
		at := slices.Index(rest, want)
		if at < 0 {
			t.Fatalf("%q is missing from: %s", want, strings.Join(slices.Compact(phases), ", "))
		}
		rest = rest[at:]
	}
}

// Neither phase moves the resident memory, and both lie between two polls that are full for the task's age.
func TestQuickPollsMissNoPhase(t *testing.T) {
	t.Parallel()
	testenv.NewCgroup(t)
	testenv.NeedTracker(t)
	// What is on the PATH may be a script, whose processes would count among the threads.
	python, err := exec.Command(testenv.NeedProgram(t, "python3"), "-c", "import sys; print(sys.executable, end='')").Output()
	if err != nil {
		t.Fatal(err)
	}
	s := newStateDir(t)
	s.runProgram("run --job 1 --interval 200ms --", string(python), "-c", `
import fcntl, os, threading, time
def pulse(seconds):
    for _ in range(20 * seconds): time.sleep(0.05)
pulse(7)
threads = [threading.Thread(target=pulse, args=(10,)) for _ in range(2)]
for thread in threads: thread.start()
pulse(1)
block, pipes = bytes(1 << 20), [os.pipe() for _ in range(48)]
for _, end in pipes:
    fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, len(block))
    os.write(end, block)
pulse(5)
for ends in pipes: list(map(os.close, ends))
`)
	task := listed[record.Task](s, "tasks")[0]
	if beside := task.MaxNeededBytes.Or(0) - task.MaxRSSBytes.Or(0); beside < 40*units.MiB || task.MaxThreads != record.Known(3) {
		t.Errorf("%s threads, and %d bytes beside the resident ones; want 3 and the 48 MiB of the pipes", task.MaxThreads, beside)
	}
}
