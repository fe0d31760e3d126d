package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/syscallfilter"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// refuseCalls makes system calls answer ENOSYS in all the processes that this test's goroutine starts from now on.
// The test must not be parallel: its thread ends with it, which would kill the daemons that other tests forked there.
func refuseCalls(t *testing.T, calls ...uint32) {
	t.Helper()
	testenv.Acctd(t)
	must(t, syscallfilter.RefuseOnThread(calls))
	for _, call := range calls {
		const invalid = ^uintptr(0)
		_, _, errno := unix.RawSyscall(uintptr(call), invalid, invalid, 0)
		want(t, fmt.Sprint("the answer of call ", call), errno, unix.ENOSYS)
	}
}

func TestRHEL8RunsAndAdoptsTasks(t *testing.T) {
	refuseCalls(t, syscallfilter.MissingOnRHEL8()...)
	n := newExactNode(t)
	for job, command := range map[string]string{"run": "run -q", "exec": "exec"} {
		got := n.try("acctd " + command + " --job " + job + " -- workload anon=32 exit=3")
		want(t, job+": status and warnings", fmt.Sprint(got.status.ExitStatus(), got.stderr), "3")
		task := n.onlyTask(job)
		want(t, job+": the record", ending(task.Outcome), "FAILED 3")
		wantPeak(t, task, 32, record.Exact)
	}
	n.run("acctd run --state-dir alone --job alone -- workload anon=32")
	wantPeak(t, n.tasks("--state-dir alone")[0], 32, record.Exact)
	n.wantNothingLeft()
}

func TestRHEL8EndsWhatAUsersTaskLeavesBehind(t *testing.T) {
	refuseCalls(t, syscallfilter.MissingOnRHEL8()...)
	n := newNode(t)
	user := as(t, ann)
	n.run(fmt.Sprintf("mkdir own; chown %d own", ann))
	pid := n.run(user + `acctd run -q --state-dir own -- sh -c 'setsid sleep 1000 >&- 2>&- & echo $!'`)
	if _, err := os.Stat("/proc/" + strings.TrimSpace(pid)); err == nil {
		t.Errorf("process %s outlived its task", pid)
	}
}

func TestRHEL8NoticesTheDeathOfAnOwner(t *testing.T) {
	refuseCalls(t, syscallfilter.MissingOnRHEL8()...)
	n := newNode(t).start()
	for job, command := range map[string]string{"run": "run -q", "exec": "exec"} {
		owner := n.hold("exec acctd " + command + " --job " + job + " -- sh -c 'echo; exec cat'")
		must(t, owner.Process.Signal(syscall.SIGKILL)) // it is not reaped yet, and a zombie must count as dead
		must(t, owner.stdin.Close())                   // the tasks of acctd run outlive it
		testenv.Await(t, "the end of the task of "+job, func() bool {
			tasks := n.tasks("-j " + job)
			return len(tasks) == 1 && tasks[0].State.Final()
		})
		want(t, job+": the state", n.tasks("-j " + job)[0].State, record.Unknown)
		n.idle() // a step ends only after its owner
	}
	n.wantNothingLeft()
}

// The rank's pids mean other processes on the host. Both ranks are in one step only if their launcher was found.
func TestRHEL8AdoptsRanksFromAPIDNamespace(t *testing.T) {
	refuseCalls(t, syscallfilter.MissingOnRHEL8()...)
	n := newExactNode(t)
	unshare := testenv.NeedProgram(t, "unshare") + " --pid --fork --mount-proc "
	testenv.Need(t, n.try(unshare+"true").status == 0, "PID namespaces")
	n.run(unshare + `sh -c 'for rank in 0 1; do PMI_RANK=$rank acctd exec --job j -- workload anon=32; done; true'`)
	n.idle()
	tasks := n.tasks("-j j")
	want(t, "tasks and steps", fmt.Sprint(len(tasks), len(n.steps("--duplicates -j j"))), "2 1")
	for _, task := range tasks {
		wantPeak(t, task, 32, record.Exact)
	}
}

func TestKernelWithoutPidfdsIsRefused(t *testing.T) {
	refuseCalls(t, append(syscallfilter.MissingOnRHEL8(), unix.SYS_PIDFD_SEND_SIGNAL)...)
	n := newNode(t)
	const message = "acctd needs Linux 5.3 or RHEL 8.6"
	for command, status := range map[string]int{"run -- echo ran": 125, "serve": 1} {
		got := n.try("acctd " + command)
		want(t, command, fmt.Sprint(got.status.ExitStatus(), strings.Count(got.stderr, "\n"), got.stdout), fmt.Sprint(status, 1))
		wantText(t, got.stderr, message)
	}
	wantText(t, n.try("acctd doctor").stdout, "FAIL  kernel", message)
	got := n.try("acctd exec -- echo ran")
	want(t, "the output of a rank", got.stdout, "ran\n")
	wantText(t, got.stderr, "running without accounting", message)
}
