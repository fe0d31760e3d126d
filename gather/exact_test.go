package gather_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// exactRig is a gatherer that insists on exact peaks, and polls too seldom to have any luck.
type exactRig struct{ *gather.Gatherer }

func newExactRig(t *testing.T) exactRig {
	t.Helper()
	testenv.NeedTracker(t)
	testenv.NewCgroup(t) // needs a writable memory cgroup
	db, err := store.Open(t.Context(), t.TempDir(), "n1")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	g, err := gather.Open(t.Context(), gather.Options{Store: db, Node: "n1", Peak: gather.PeakExact, Interval: 30 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = g.Close() })
	return exactRig{g}
}

// exactDir returns a directory whose files are page cache and not shared memory.
func exactDir(t *testing.T) string {
	t.Helper()
	var fs unix.Statfs_t
	if dir := t.TempDir(); unix.Statfs(dir, &fs) == nil && fs.Type != unix.TMPFS_MAGIC {
		return dir
	}
	dir, err := os.MkdirTemp("/var/tmp", "acctd-test")
	testenv.Need(t, err == nil, "a temporary directory on a disk")
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (r exactRig) run(t *testing.T, job gather.Job) gather.Result {
	t.Helper()
	job.Dir = exactDir(t)
	result, err := r.Run(t.Context(), job)
	if err != nil || len(result.Steps) != 1 || len(result.Tasks) != max(job.Tasks, 1) {
		t.Fatalf("got %+v, %v", result, err)
	}
	return result
}

func exactWork(t *testing.T, args ...string) []string {
	return append([]string{testenv.Workload(t)}, args...)
}

// exactHold is a workload that takes memory, makes a file to say so, and waits to be killed.
func exactHold(t *testing.T, mib int) []string {
	return exactWork(t, fmt.Sprint("anon=", mib), "file=0", "hold=600000")
}

func awaitExactHolders(t *testing.T, dir string, n int) {
	t.Helper()
	testenv.Await(t, "all to hold their memory", func() bool {
		files, _ := filepath.Glob(filepath.Join(dir, "workload.*"))
		return len(files) == n
	})
}

// wantExact checks a peak and its bounds. The truth is above want by the programs' own stacks and data.
func wantExact(t *testing.T, what string, peak record.Peak, want int64) {
	t.Helper()
	const programs = 2 << 20
	got, low, high := peak.MaxRSSBytes.Or(-1), peak.MaxRSSLowBytes.Or(want+2*programs), peak.MaxRSSHighBytes.Or(-1)
	t.Logf("%s: %.2f MiB for %d, between %.2f and %.2f", what, float64(got)/(1<<20), want>>20, float64(low)/(1<<20), float64(high)/(1<<20))
	if peak.MaxRSSSource != record.Exact || !testenv.NearPeak(got, want) || low > min(got, want+programs) || high < max(got, want) {
		t.Errorf("%s: want exactly %d, got %+v", what, want, peak)
	}
}

func TestExactKnownPeaks(t *testing.T) {
	rig := newExactRig(t)
	for _, c := range testenv.PeakCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			result := rig.run(t, gather.Job{Command: exactWork(t, c.Args...)})
			if result.Status != 0 {
				t.Errorf("status %d", result.Status)
			}
			wantExact(t, "task", result.Tasks[0].Peak, c.Bytes)
			wantExact(t, "step", result.Steps[0].Peak, c.Bytes)
		})
	}
}

func TestExactStepPeakIsSimultaneous(t *testing.T) {
	rig, mib := newExactRig(t), 100
	if testing.Short() {
		mib = 20
	}
	check := func(t *testing.T, result gather.Result, atOnce int) {
		for _, task := range result.Tasks {
			wantExact(t, "rank "+task.Rank.String(), task.Peak, int64(mib)<<20)
		}
		wantExact(t, "step", result.Steps[0].Peak, int64(atOnce*mib)<<20)
		wantExact(t, "job", record.SumSteps(result.Steps).Peak, int64(atOnce*mib)<<20)
	}
	t.Run("one after another", func(t *testing.T) {
		command := append([]string{testenv.NeedProgram(t, "flock"), "turn"}, exactWork(t, fmt.Sprint("anon=", mib))...)
		check(t, rig.run(t, gather.Job{Command: command, Tasks: 4}), 1)
	})
	t.Run("all at once", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		job := gather.Job{Command: exactHold(t, mib), Tasks: 4, Dir: exactDir(t)}
		var result gather.Result
		var running errgroup.Group
		running.Go(func() (err error) { result, err = rig.Run(ctx, job); return err })
		defer func() { cancel(); _ = running.Wait() }()
		awaitExactHolders(t, job.Dir, 4)
		cancel()
		if err := running.Wait(); err != nil || len(result.Tasks) != 4 {
			t.Fatalf("got %+v, %v", result, err)
		}
		check(t, result, 4)
	})
}

// exactSite runs the binary on a state directory of its own.
type exactSite struct {
	t          *testing.T
	state, dir string
}

func newExactSite(t *testing.T) exactSite {
	testenv.NeedTracker(t)
	testenv.NewCgroup(t) // needs a writable memory cgroup
	return exactSite{t, t.TempDir(), exactDir(t)}
}

func (s exactSite) command(args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Acctd(s.t), args...)
	cmd.Dir, cmd.Stderr = s.dir, os.Stderr
	cmd.Env = append(os.Environ(), "ACCTD_STATE_DIR="+s.state, "ACCTD_CONFIG="+os.DevNull, "ACCTD_SOCKET="+s.state+"/none")
	return cmd
}

func (s exactSite) start(job, step string, command []string) *exec.Cmd {
	s.t.Helper()
	cmd := s.command(append(strings.Fields("run --quiet --peak exact --interval 30s --job "+job+" --step "+step+" --"), command...)...)
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { cancelExactRun(cmd) })
	return cmd
}

func cancelExactRun(cmd *exec.Cmd) { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() }

// peaks returns the peaks of the rows of a listing, which must have n.
func (s exactSite) peaks(listing string, n int) (peaks []record.Peak) {
	s.t.Helper()
	text, err := s.command(listing, "--json").Output()
	for line := range strings.Lines(string(text)) {
		var peak record.Peak
		if err := json.Unmarshal([]byte(line), &peak); err != nil {
			s.t.Fatal(err)
		}
		peaks = append(peaks, peak)
	}
	if err != nil || len(peaks) != n {
		s.t.Fatalf("acctd %s: %v\n%s", listing, err, text)
	}
	return peaks
}

// The long step has freed its own peak before the short one starts, so neither the sum of the steps'
// peaks nor the larger of them is the job's.
func TestExactJobPeakAcrossRuns(t *testing.T) {
	site, job := newExactSite(t), gather.NewJobID()
	long := site.start(job, "0", exactWork(t, "anon=30", "free", "anon=20", "file=0", "hold=600000"))
	awaitExactHolders(t, site.dir, 1)
	if err := site.start(job, "1", exactWork(t, "anon=16")).Wait(); err != nil {
		t.Fatal(err)
	}
	cancelExactRun(long)
	steps := site.peaks("steps", 2)
	wantExact(t, "step 0", steps[0], 30<<20)
	wantExact(t, "step 1", steps[1], 16<<20)
	wantExact(t, "job", site.peaks("jobs", 1)[0], 36<<20)
}
