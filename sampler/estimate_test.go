package sampler

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func wantBounded(t *testing.T, usage record.Usage, truth int64) {
	t.Helper()
	low, guess, high := usage.MaxRSSLowBytes.Or(-1), usage.MaxRSSBytes.Or(-1), usage.MaxRSSHighBytes.Or(maxNumber)
	if usage.MaxRSSSource != record.Estimate || low < 0 || low > truth || high < truth || guess < low || guess > high {
		t.Errorf("the peak is %+v, and the truth %d", usage.Peak, truth)
	}
	if usage.MaxChargedBytes.Known() != usage.MaxRSSHighBytes.Known() {
		t.Errorf("the kernel's mark is %q, but the upper bound %q", usage.MaxChargedBytes, usage.MaxRSSHighBytes)
	}
}

func TestEstimateOfKnownPeaks(t *testing.T) {
	for _, c := range testenv.PeakCases(t) {
		for _, interval := range []time.Duration{0, 20 * time.Millisecond} {
			if testing.Short() && (interval > 0 || c.Bytes > 100*mebibyte) {
				continue
			}
			t.Run(fmt.Sprintf("%s/%v", c.Name, interval), func(t *testing.T) {
				usage, _ := cgroupTask(t).work(c.Args...).finish(interval)
				t.Logf("%d MiB read %.1f", c.Bytes/mebibyte, float64(usage.MaxRSSBytes.Or(0))/mebibyte)
				wantBounded(t, usage, c.Bytes)
				// Where polls fall is a matter of luck, and the kernel may reclaim page cache at any time.
				if interval == 0 && usage.MaxChargedBytes.Or(maxNumber) < c.Bytes+8*mebibyte {
					within(t, "the peak", usage.MaxRSSBytes, c.Bytes, max(c.Bytes/50, 2*mebibyte))
				}
			})
		}
	}
}

func TestShortTaskIsSeenWithoutAPoll(t *testing.T) {
	for range 5 {
		usage, flags := cgroupTask(t).work("anon=16").finish(0)
		within(t, "the peak", usage.MaxRSSBytes, 16*mebibyte, 2*mebibyte)
		within(t, "the OOM kills", usage.OOMKills, 0, 0)
		within(t, "the processes", usage.MaxProcesses, 1, 0)
		wantBounded(t, usage, 16*mebibyte)
		wantFlags(t, flags)
	}
}

func TestBoundsHoldForRandomWork(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	rounds := 12
	if testing.Short() {
		rounds = 3
	}
	for range rounds {
		var args []string
		var held, truth int64
		for range 6 {
			size := 1 + random.Int64N(16)
			switch op := []string{"anon", "shm", "free", "file", "scratch", "crowd", "relay"}[random.IntN(7)]; op {
			case "free":
				held, args = 0, append(args, op)
			case "crowd":
				truth, args = max(truth, held+2*size), append(args, fmt.Sprintf("crowd=2,%d", size), "join")
			case "relay":
				truth, args = max(truth, held+size), append(args, fmt.Sprintf("relay=2,%d", size))
			case "anon", "shm":
				held += size
				fallthrough
			default:
				args = append(args, fmt.Sprintf("%s=%d", op, size))
			}
			truth = max(truth, held)
		}
		t.Run(fmt.Sprint(args), func(t *testing.T) {
			usage, _ := cgroupTask(t).work(args...).finish(time.Duration(random.IntN(3)) * time.Millisecond)
			t.Logf("%d MiB read %.1f", truth, float64(usage.MaxRSSBytes.Or(0))/mebibyte)
			wantBounded(t, usage, truth*mebibyte)
		})
	}
}

// The windows are those of the workloads in peak-memory.tsv, in MiB, with no poll before the exit.
func TestEstimateRules(t *testing.T) {
	h := newHost("/proc")
	h.pageBytes, h.hugePageBytes = 4096, 2*mebibyte
	type observed struct{ mark, resident, cache, faulted, storage int64 }
	for _, c := range []struct {
		name    string
		windows []observed
		want    int64
	}{
		{"file kept", []observed{{308, 0, 300, 8, 300}}, 8},
		{"file deleted", []observed{{308, 0, 0, 8, 300}}, 8},
		{"shared memory freed", []observed{{100, 0, 0, 0, 0}}, 100},
		{"one child after another", []observed{{50, 0, 0, 200, 0}}, 50},
		{"file during the peak", []observed{{500, 0, 300, 200, 300}}, 200},
		{"file after the peak", []observed{{200, 0, 150, 200, 150}}, 200},
		{"deleted file before the peak", []observed{{300, 0, 0, 200, 300}}, 200},
		{"file deleted after a poll", []observed{{250, 0, 250, 0, 250}, {300, 0, 0, 200, 300}}, 200},
		{"huge pages and a small deleted file", []observed{{1010, 0, 0, 2, 10}}, 1000},
		{"steady with churn and a checkpoint", []observed{{100, 100, 0, 100, 0}, {400, 100, 300, 150, 300}}, 100},
		{"spike between polls", []observed{{10, 10, 0, 10, 0}, {266, 10, 0, 266, 0}}, 266},
	} {
		var e estimator
		in := func(n int64) record.Int { return record.Known(n * mebibyte) }
		for _, r := range c.windows {
			stat := memoryStat{anon: in(r.resident), file: in(r.cache), faults: record.Known(r.faulted * 256)}
			e.add(window{charged: in(r.mark), kernel: in(0), storage: in(r.storage)}, &stat, h)
		}
		within(t, c.name, e.peak(record.Int{}, h).MaxRSSBytes, c.want*mebibyte, 0)
	}
}

func TestGroupHasTheSimultaneousPeak(t *testing.T) {
	s, paths := New(Options{MaxHeld: 100}), testenv.NewCgroup(t)
	step := newTask(t, s, paths, Target{Group: true})
	rank := func(name string, args ...string) *task {
		return newTask(t, s, paths.Child(t, name), Target{Parent: step.Meter}).work(args...)
	}
	rank("task_0", "anon=30", "scratch=20").finish(0)
	step.Poll(time.Now())
	first, second := rank("task_1", "anon=30", "hold=600000"), rank("task_2", "anon=30", "hold=600000")
	for _, task := range []*task{first, second} {
		task.awaitSleep(30 * mebibyte)
	}
	for _, task := range []*task{first, second} {
		task.kill()
		usage, _ := task.finish(0)
		within(t, "a task's peak", usage.MaxRSSBytes, 30*mebibyte, 2*mebibyte)
	}
	step.Final(time.Now())
	usage, flags := step.Usage()
	if usage.MaxChargedBytes.Known() { // Linux 5.10 keeps no mark on cgroup v2
		within(t, "the step's peak", usage.MaxRSSBytes, 60*mebibyte, 3*mebibyte)
	}
	wantBounded(t, usage, 60*mebibyte)
	wantFlags(t, flags)
}

func TestPeakOutlivesTheCollector(t *testing.T) {
	first := cgroupTask(t).work("anon=40", "free", "anon=4", "shm=1", "hold=600000")
	first.await("the spike to pass", func(s record.Sample) bool { return s.WriteBytes.Or(0) >= mebibyte })
	before, _ := first.Usage()
	first.Close()
	for _, prior := range []record.Usage{{}, before} {
		second := newTask(t, first.sampler, first.paths, Target{Late: true, Prior: prior})
		second.Final(time.Now())
		usage, _ := second.Usage()
		wantBounded(t, usage, 40*mebibyte)
		if usage.MaxChargedBytes.Known() {
			within(t, "the peak", usage.MaxRSSBytes, 40*mebibyte, 2*mebibyte)
		}
	}
}
