package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

func TestExecEndsAsTheRankDid(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.run(`printf 'exit 7\n' >bare; chmod +x bare; : >plain`)
	for i, c := range []struct {
		command string
		status  syscall.WaitStatus
		record  string
	}{
		{"true", 0, "COMPLETED 0"},
		{"workload exit=100", 100 << 8, "FAILED 100"},
		{"workload exit=143", 143 << 8, "FAILED 143"},
		{"sh -c 'kill -TERM $$'", 15, "FAILED signal 15"},
		{"sh -c 'ulimit -c 0; kill -SEGV $$'", 11, "FAILED signal 11"},
		{"sh -c 'kill -KILL $$'", 9, "FAILED signal 9"},
		{"./bare", 7 << 8, "FAILED 7"},
		{"./plain", 126 << 8, ""},
		{"no-such-program", 127 << 8, ""},
	} {
		job := fmt.Sprint("j", i)
		want(t, c.command, n.try("exec acctd exec --job "+job+" -- "+c.command).status, c.status)
		want(t, c.command+" with no daemon", n.try("exec acctd exec --socket none -- "+c.command).status, c.status)
		if c.record != "" {
			want(t, "the record of "+c.command, ending(n.onlyTask(job).Outcome), c.record)
		}
	}
	for _, flags := range []string{
		"", "--job ../x true", "--job '' true", "--rank -1 true", "--rank x true", "--dance true",
	} {
		got := n.try("acctd exec " + flags)
		want(t, "acctd exec "+flags, fmt.Sprint(got.status.ExitStatus(), strings.Count(got.stderr, "\n")), "125 1")
	}
}

func TestExecWithoutADaemonBecomesTheProgram(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	for _, setUp := range []string{"true", "echo nonsense >acctd.toml"} {
		got := n.try(setUp + `; echo $$; exec acctd exec -- sh -c 'echo $$'`)
		if pids := strings.Fields(got.stdout); len(pids) != 2 || pids[0] != pids[1] || got.status != 0 {
			t.Errorf("pids %v, wait status %#x", pids, got.status)
		}
		want(t, "warnings", strings.Count(got.stderr, "\n"), 1)
		wantText(t, got.stderr, "running without accounting")
	}
}

func TestExecLeavesATightProcessLimitToTheJob(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	const rank = "acctd exec --rank 0 --job "
	limited := as(t, ann) + testenv.NeedProgram(t, "prlimit") + " --nproc="
	got := n.try(limited + "160 " + rank + "tight -- echo ran")
	want(t, "the output", got.stdout, "ran\n")
	wantText(t, got.stderr, "the limit of 160 processes", "running without accounting")
	n.run(limited + "4096 " + rank + "roomy -- true")
	n.onlyTask("roomy")
	want(t, "records under the tight limit", len(n.tasks("-j tight")), 0)
}

// The write to a socket that has been closed raises SIGPIPE in the wrapper.
func TestExecOutlivesADaemonThatHangsUp(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	listener, err := wire.Listen(n.Socket)
	must(t, err)
	var accepting errgroup.Group
	accepting.Go(func() error {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			_ = conn.Close()
		}
	})
	defer func() { _, _ = listener.Close(), accepting.Wait() }()
	want(t, "output", n.run("for i in $(seq 15); do acctd exec -- printf x; done"), strings.Repeat("x", 15))
}

func TestExecPassesOnWhatTheLauncherGave(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	const script = `trap '' USR1 PIPE QUIT HUP TSTP; ulimit -Sn 100; umask 027; exec 7</dev/null 9>&1
		%[1]s grep -E '^(Sig(Ign|Blk)|Umask)' /proc/self/status
		%[1]s cat /proc/self/limits
		%[1]s ls /proc/self/fd
		echo input | %[1]s sh -c 'cat >&9; env | grep -v -e ^ACCTD_ -e ^_= | sort'`
	bare := n.run(fmt.Sprintf(script, ""))
	want(t, "with a daemon", n.run(fmt.Sprintf(script, "acctd exec --")), bare)
	want(t, "without one", n.run(fmt.Sprintf(script, "acctd exec --socket none --")), bare)
	variables := n.run(`PMI_RANK=5 PMI_SIZE=8 acctd exec --job j --step s \
		sh -c 'echo $ACCTD_JOB $ACCTD_STEP $ACCTD_RANK $ACCTD_NTASKS $ACCTD_ATTEMPT'`)
	want(t, "variables", variables, "j s 5 8 1\n")
}

func TestRankGetsEachSignalOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	rank := n.hold(`exec acctd exec -- sh -c 'trap "echo usr1" USR1; trap "echo usr2" USR2; trap "exit 5" TERM
		echo $$; while :; do read x; done'`)
	for _, target := range []int{rank.Process.Pid, -rank.Process.Pid, rank.Process.Pid, -rank.Process.Pid} {
		must(t, syscall.Kill(target, syscall.SIGUSR1))
		want(t, "the signal", rank.line(), "usr1")
		must(t, rank.Process.Signal(syscall.SIGUSR2)) // it queues behind any second copy
		want(t, "the next signal", rank.line(), "usr2")
	}
	must(t, rank.Process.Signal(syscall.SIGTERM))
	want(t, "exit status", rank.finish().ExitStatus(), 5)
}

func stateOf(pid int) string {
	proc, _ := procfs.NewProc(pid)
	stat, _ := proc.Stat()
	return stat.State
}

func TestWrapperStopsAndDiesWithItsRank(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	rank := n.hold(`exec acctd exec --job j -- sh -c 'echo $$; read x'`)
	awaitStates := func(states string) {
		testenv.Await(t, "the states "+states, func() bool {
			return stateOf(rank.Process.Pid)+stateOf(rank.pid()) == states
		})
	}
	must(t, rank.Process.Signal(syscall.SIGTSTP))
	awaitStates("TT")
	must(t, rank.Process.Signal(syscall.SIGCONT))
	awaitStates("SS")
	must(t, rank.Process.Kill())
	testenv.Await(t, "the rank to die", func() bool { return !strings.ContainsAny(stateOf(rank.pid()), "RSD") })
	want(t, "the record", ending(n.onlyTask("j").Outcome), "UNKNOWN")
}

func TestWrapperIsNotInTheFigures(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	n.run("acctd exec --job j -- workload anon=1 file=5")
	task := n.onlyTask("j")
	if task.MaxRSSBytes.Or(1<<30) > 2<<20 || task.WriteBytes != record.Known(5<<20) ||
		task.ReadBytes.Or(1<<30) > 8<<10 {
		t.Errorf("a peak of %v bytes, %v read and %v written; want 1 MiB, the loader's few KiB and 5 MiB",
			task.MaxRSSBytes, task.ReadBytes, task.WriteBytes)
	}
	cgroups := n.run(`acctd exec --job k --rank 3 -- \
		sh -c 'grep memory /proc/$$/cgroup; grep memory /proc/$PPID/cgroup'`)
	rank, wrapper, _ := strings.Cut(strings.TrimSpace(cgroups), "\n")
	want(t, "the rank's cgroup", rank, wrapper+"/acctd/uid_0/job_k/step_0/task_3")
	n.wantNothingLeft()
}

func TestRankStaysUnderItsLimit(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	must(t, os.WriteFile(n.cgroup.Memory+"/memory.limit_in_bytes", []byte("128M"), 0))
	must(t, os.WriteFile(n.cgroup.Memory+"/memory.swappiness", []byte("0"), 0))
	want(t, "wait status", n.try("exec acctd exec --job j -- workload anon=256").status, 9)
	want(t, "the record", ending(n.onlyTask("j").Outcome), "OUT_OF_MEMORY signal 9")
}

func TestLeftoversAreFlaggedAndLeftAlone(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	script := n.hold(`acctd exec --job j -- sh -c 'exec 3<&0; cat <&3 & echo $!'; exec sleep 1000`)
	if task := n.onlyTask("j"); !task.Flags.Has(record.Leftovers) || task.State != record.Completed {
		t.Errorf("the record is %s with the flags %v", task.State, task.Flags)
	}
	fmt.Fprintln(script.stdin, "alive")
	want(t, "the leftover's answer", script.line(), "alive")
}

func TestHungDaemonHoldsNoRank(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	early := n.hold(`exec acctd exec --job early -- sh -c 'echo; read x; exit 3'`)
	n.hang()
	want(t, "the status of a rank that ends meanwhile", early.finish().ExitStatus(), 3)
	late := n.hold(`exec acctd exec --job late -- \
		sh -c 'cat /proc/self/cgroup | cksum; read x; cat /proc/self/cgroup | cksum'`)

	n.signal(syscall.SIGCONT)
	want(t, "its record", ending(n.onlyTask("early").Outcome), "FAILED 3")
	fmt.Fprintln(late.stdin)
	want(t, "the cgroups of a rank that started meanwhile", late.line(), late.first)
	late.finish()
	n.wantNothingLeft()
	want(t, "its records", len(n.tasks("-j late")), 0)
}
