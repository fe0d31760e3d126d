package sampler

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

const mebibyte = 1 << 20

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func dirAt(tb testing.TB, path string) Dir {
	tb.Helper()
	if path == "" {
		return Dir{}
	}
	parent, err := os.Open(filepath.Dir(path))
	var stat unix.Stat_t
	if err != nil || unix.Lstat(path, &stat) != nil {
		tb.Fatalf("cannot open %s", path)
	}
	tb.Cleanup(func() { _ = parent.Close() })
	return Dir{parent, filepath.Base(path), stat.Ino}
}

func cgroupAt(tb testing.TB, paths testenv.Cgroup) Cgroup {
	tb.Helper()
	cgroup := Cgroup{Unified: dirAt(tb, paths.Unified), Memory: dirAt(tb, paths.Memory),
		CPUAcct: dirAt(tb, paths.CPUAcct)}
	if paths.Memory == paths.Unified {
		cgroup.Memory = cgroup.Unified
	}
	return cgroup
}

// task is a real process with a meter on it, driven as a collector would.
type task struct {
	*Meter
	tb    testing.TB
	paths testenv.Cgroup
	cmd   *exec.Cmd
	exit  Exit
}

// newTask meters the cgroup at paths, which may be empty.
func newTask(tb testing.TB, s *Sampler, paths testenv.Cgroup, target Target) *task {
	tb.Helper()
	target.Cgroup = cgroupAt(tb, paths)
	t := &task{Meter: s.Meter(target), tb: tb, paths: paths}
	tb.Cleanup(t.Close)
	return t
}

func cgroupTask(tb testing.TB) *task {
	tb.Helper()
	return newTask(tb, New(Options{MaxHeld: 100}), testenv.NewCgroup(tb), Target{})
}

func bareTask(tb testing.TB) *task {
	tb.Helper()
	return newTask(tb, New(Options{MaxHeld: 100}), testenv.Cgroup{}, Target{})
}

func (t *task) start(program string, args ...string) *task {
	t.tb.Helper()
	t.cmd = exec.Command(program, args...)
	if len(t.paths.Dirs()) > 0 {
		t.cmd = t.paths.Command(program, args...)
	}
	t.cmd.Dir, t.cmd.Stderr = diskDir(t.tb), os.Stderr
	t.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := t.cmd.Start(); err != nil {
		t.tb.Fatal(err)
	}
	t.tb.Cleanup(func() {
		if t.cmd.ProcessState == nil {
			t.kill()
			_ = t.cmd.Wait()
		}
	})
	// A collector follows a process only once it is in its cgroup.
	testenv.Await(t.tb, "the exec", func() bool {
		text, _ := os.ReadFile(t.sampler.host.procPath(t.cmd.Process.Pid, "cmdline"))
		// Start can return while the child still shows our own command line.
		joining := len(text) == 0 || bytes.HasPrefix(text, []byte(os.Args[0])) ||
			bytes.Contains(text, []byte("exit 125"))
		return len(t.paths.Dirs()) == 0 || t.ended() || !joining
	})
	t.Follow(t.cmd.Process.Pid)
	return t
}

func (t *task) work(args ...string) *task {
	t.tb.Helper()
	return t.start(testenv.Workload(t.tb), args...)
}

func (t *task) kill() { _ = syscall.Kill(-t.cmd.Process.Pid, syscall.SIGKILL) }

// killChildren kills every process of the task but the main one, and waits until they have gone.
func (t *task) killChildren() {
	t.tb.Helper()
	for _, pid := range t.Processes() {
		if pid != t.cmd.Process.Pid {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			testenv.Await(t.tb, "a child's end", func() bool { return syscall.Kill(pid, 0) != nil })
		}
	}
}

func (t *task) ended() bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, t.cmd.Process.Pid, &info, unix.WEXITED|unix.WNOWAIT|unix.WNOHANG, nil)
	return err == nil && info.Signo != 0
}

// await polls until a sample satisfies done.
func (t *task) await(what string, done func(record.Sample) bool) (sample record.Sample) {
	t.tb.Helper()
	testenv.Await(t.tb, what, func() bool {
		sample = t.Poll(time.Now())
		return done(sample)
	})
	return sample
}

// awaitSleep polls until the task holds this much memory and is asleep, so that its figures stand still.
func (t *task) awaitSleep(bytes int64) record.Sample {
	t.tb.Helper()
	return t.await("the task to fall asleep", func(s record.Sample) bool {
		if !t.Idle() {
			return false
		}
		for _, pid := range t.Processes() {
			proc, _ := t.sampler.host.proc(pid)
			if stat, err := proc.Stat(); err != nil || stat.State != "S" {
				return false
			}
		}
		t.nextDetailed = time.Time{}
		return s.RSSBytes.Or(0) >= bytes-mebibyte && t.Poll(time.Now()).RSSBytes == s.RSSBytes && t.Idle()
	})
}

// finish waits for the task, polling at the given interval if it is not 0, and takes the final poll.
func (t *task) finish(interval time.Duration) (record.Usage, record.Flags) {
	t.tb.Helper()
	for interval > 0 && !t.ended() {
		t.Poll(time.Now())
		time.Sleep(interval)
	}
	testenv.Await(t.tb, "the exit", t.ended)
	t.exit = reapWith(t.sampler.sourceTypes, t.cmd.Process.Pid, func(usage *syscall.Rusage) {
		_ = t.cmd.Wait()
		*usage = *t.cmd.ProcessState.SysUsage().(*syscall.Rusage)
	})
	var own syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &own)
	t.exit.InheritedRSSBytes = ExitOf(&own).MaxRSSBytes
	t.Exited(t.exit)
	if len(t.paths.Dirs()) > 0 {
		testenv.Await(t.tb, "an empty cgroup", func() bool { return len(t.Processes()) == 0 })
	}
	t.Final(time.Now())
	return t.Usage()
}

// diskDir returns a directory whose files are page cache and not shared memory.
func diskDir(tb testing.TB) string {
	tb.Helper()
	var fs unix.Statfs_t
	if dir := tb.TempDir(); unix.Statfs(dir, &fs) == nil && fs.Type != unix.TMPFS_MAGIC {
		return dir
	}
	dir, err := os.MkdirTemp("/var/tmp", "acctd-test")
	testenv.Need(tb, err == nil, "a temporary directory on a disk")
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func within(tb testing.TB, what string, got record.Int, want, tolerance int64) {
	tb.Helper()
	if n, ok := got.Get(); !ok || n < want-tolerance || n > want+tolerance {
		tb.Errorf("%s is %q, want %d ± %d", what, got, want, tolerance)
	}
}

func wantFlags(tb testing.TB, got record.Flags, want ...record.Flag) {
	tb.Helper()
	if !slices.Equal(got, want) {
		tb.Errorf("flags are %v, want %v", got, want)
	}
}
