//go:build guest

package gather_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func switchSwapOn(t *testing.T) {
	t.Helper()
	file := filepath.Join(exactDir(t), "swap")
	const script = `fallocate -l 128M "$0" && chmod 600 "$0" && "$1" "$0" && "$2" "$0"`
	text, err := exec.Command("sh", "-c", script, file, testenv.NeedProgram(t, "mkswap"), testenv.NeedProgram(t, "swapon")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	swapoff := testenv.NeedProgram(t, "swapoff")
	t.Cleanup(func() { _ = exec.Command(swapoff, file).Run() })
}

func TestGuestExactWithSwap(t *testing.T) {
	switchSwapOn(t)
	rig := newExactRig(t)

	t.Run("the limit covers swap", func(t *testing.T) {
		task := rig.run(t, gather.Job{Command: exactWork(t, "anon=64"), MemLimitBytes: 32 << 20}).Tasks[0]
		if task.State != record.OutOfMemory {
			t.Errorf("64 MiB under a limit of 32 ended as %s", task.State)
		}
		wantExact(t, "task", task.Peak, 31<<20)
	})

	// The task limits its own resident memory, and ends before any poll can see it in swap.
	t.Run("a task that swapped is flagged", func(t *testing.T) {
		const script = `
			v1=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup) v2=$(sed -n 's/^0:://p' /proc/self/cgroup)
			if [ "$v1" ]; then limit=memory$v1/memory.limit_in_bytes; else limit=$v2/memory.max; fi
			echo 16M >/sys/fs/cgroup/$limit && exec "$@"`
		result := rig.run(t, gather.Job{Command: append([]string{"sh", "-c", script, "sh"}, exactWork(t, "anon=32")...)})
		task := result.Tasks[0]
		if task.State != record.Completed || !task.Flags.Has(record.Swapped) || !result.Steps[0].Flags.Has(record.Swapped) {
			t.Errorf("got %s with %v, and the step has %v", task.State, task.Flags, result.Steps[0].Flags)
		}
		wantExact(t, "task", task.Peak, 15<<20)
	})

	t.Run("one that did not is not", func(t *testing.T) {
		if task := rig.run(t, gather.Job{Command: exactWork(t, "anon=8")}).Tasks[0]; len(task.Flags) != 0 {
			t.Errorf("got %v", task.Flags)
		}
	})
}

// killRunThenSpike leaves the record of a task whose peak came while no collector lived.
func killRunThenSpike(t *testing.T) record.Peak {
	site := newExactSite(t)
	gate := filepath.Join(site.dir, "gate")
	if err := unix.Mkfifo(gate, 0o600); err != nil {
		t.Fatal(err)
	}
	// The subshell does the work, since the main process may be made to die with its collector.
	const script = `(read go <gate; exec "$@") & echo $! $$ >pids; : >workload.ready; wait`
	run := site.start(gather.NewJobID(), "0", append([]string{"sh", "-c", script, "sh"}, exactWork(t, "anon=16", "free", "scratch=24")...))
	awaitExactHolders(t, site.dir, 1)
	_, _ = run.Process.Signal(syscall.SIGKILL), run.Wait()
	if err := os.WriteFile(gate, []byte("\n"), 0); err != nil {
		t.Fatal(err)
	}
	pids, _ := os.ReadFile(filepath.Join(site.dir, "pids"))
	for pid := range strings.FieldsSeq(string(pids)) {
		testenv.Await(t, "the end of process "+pid, func() bool {
			n, _ := strconv.Atoi(pid)
			fd, err := unix.PidfdOpen(n, 0)
			if err != nil {
				return true
			}
			defer unix.Close(fd)
			ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ended > 0
		})
	}
	if err := site.command("flush").Run(); err != nil {
		t.Fatal(err)
	}
	return site.peaks("tasks", 1)[0]
}

func TestGuestV2ExactAfterCrashNeedsThePin(t *testing.T) {
	peak := killRunThenSpike(t)
	if peak.MaxRSSSource != record.Estimate || peak.MaxRSSHighBytes.Or(16<<20) < 16<<20 {
		t.Errorf("after a gap, got %+v", peak)
	}

	const bpfFS = "/sys/fs/bpf"
	if err := unix.Mount("bpf", bpfFS, "bpf", 0, "mode=700"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(bpfFS, unix.MNT_DETACH) })
	wantExact(t, "with a pin", killRunThenSpike(t), 16<<20)
	if left, _ := filepath.Glob(bpfFS + "/acctd*"); len(left) != 0 {
		t.Errorf("the last user left %v", left)
	}
}
