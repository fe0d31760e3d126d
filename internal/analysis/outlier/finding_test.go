// The tests in this file state each finding as the sentence that a user would read, which has all its
// fields in a form that is easy to check.

package outlier_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/internal/output/report"
	"github.com/acctd/acctd/record"
)

const mib = units.MiB

// finding is a finding with its sentence.
type finding struct {
	outlier.Finding
	text string
}

func find(t *testing.T, tasks []record.Task, from analysistest.Histories) []finding {
	t.Helper()
	step := &outlier.Step{Key: outlier.Key{JobKey: tasks[0].JobKey, Step: tasks[0].Step}}
	for i := range tasks {
		step.Add(&tasks[i])
	}
	found, err := step.Find(t.Context(), from, analysistest.Second(600))
	if err != nil {
		t.Fatal(err)
	}
	var findings []finding
	for _, f := range found {
		findings = append(findings, finding{f, report.Sentence(step, &f)})
	}
	return findings
}

func setPeak(tasks []record.Task, bytes int64, ranks ...int) {
	for _, rank := range ranks {
		tasks[rank].Peak = analysistest.ExactPeak(bytes)
	}
}

func setCPU(tasks []record.Task, us int64) {
	for i := range tasks {
		tasks[i].CPUUserUS = record.Known(us)
	}
}

func estimate(value, low, high int64) record.Peak {
	return record.Peak{
		MaxRSSBytes: record.Known(value * mib), MaxRSSLowBytes: record.Known(low * mib),
		MaxRSSHighBytes: record.Known(high * mib), MaxRSSSource: record.Estimate,
	}
}

func expect(t *testing.T, findings []finding, want ...string) {
	t.Helper()
	var got []string
	for _, f := range findings {
		got = append(got, fmt.Sprintf("%s %s: %s", f.Metric.Key, f.Kind, f.text))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestFindings(t *testing.T) {
	for _, c := range []struct {
		name           string
		ranks, perNode int
		change         func(tasks []record.Task)
		want           []string
	}{
		{"healthy", 16, 8, func([]record.Task) {}, nil},
		{"one high", 16, 8, func(ts []record.Task) { setPeak(ts, 1240*mib, 11) }, []string{
			"max_rss rank: rank 11 on n2 held 3.1 times the median memory (1.2 GiB against 400 MiB)"}},
		{"one low", 16, 8, func(ts []record.Task) { setCPU(ts[5:6], 60e6) }, []string{
			"cpu rank: rank 5 on n1 used 0.10 times the median CPU time (00:01:00 against 00:10:00)"}},
		{"one of four", 4, 4, func(ts []record.Task) { setPeak(ts, 600*mib, 3) }, []string{
			"max_rss rank: rank 3 on n1 held 1.5 times the median memory (600 MiB against 400 MiB)"}},
		{"too few for a small difference", 3, 4, func(ts []record.Task) { setPeak(ts, 700*mib, 2) }, nil},
		{"the only writer is rank 0", 16, 8, func(ts []record.Task) {
			ts[0].WriteBytes = record.Known(500 * mib)
		}, []string{
			"write root: rank 0 on n1 wrote 500 MiB against a median of 0 B; extra load on rank 0 is common"}},
		{"rank 0 does not hide another", 16, 8, func(ts []record.Task) {
			setPeak(ts, 8000*mib, 0)
			setPeak(ts, 600*mib, 9)
		}, []string{
			"max_rss rank: rank 9 on n2 held 1.5 times the median memory (600 MiB against 400 MiB)",
			"max_rss root: rank 0 on n1 held 20 times the median memory " +
				"(7.8 GiB against 400 MiB); extra load on rank 0 is common"}},
		{"one of two nodes", 16, 8, func(ts []record.Task) { setCPU(ts[:8], 900e6) }, []string{
			"cpu node: node n1 (ranks 0-7) used 1.5 times the median CPU time (00:15:00 each against 00:10:00)"}},
		{"a node that no single rank gives away", 64, 8, func(ts []record.Task) { setCPU(ts[16:24], 720e6) }, []string{
			"cpu node: node n3 (ranks 16-23) used 1.20 times the median CPU time (00:12:00 each against 00:10:00)"}},
		{"one rank a node", 8, 1, func(ts []record.Task) { setCPU(ts[2:3], 900e6) }, []string{
			"cpu rank: rank 2 on n3 used 1.5 times the median CPU time (00:15:00 against 00:10:00)"}},
		{"a role, and an odd rank within it", 32, 8, func(ts []record.Task) {
			setPeak(ts, 1200*mib, 0, 4, 8, 12, 16, 20, 24)
			setPeak(ts, 4000*mib, 28)
		}, []string{
			"max_rss rank: rank 28 on n4 held 10 times the median memory (3.9 GiB against 400 MiB)",
			"max_rss group: 7 ranks (0, 4, 8, 12, ...) on 4 nodes held 3.0 times the median memory " +
				"(1.2 GiB each against 400 MiB); they may have another role"}},
		{"many nodes are a role", 64, 4, func(ts []record.Task) { setCPU(ts[44:], 100e6) }, []string{
			"cpu group: 20 ranks (44-63) on 5 nodes used 0.17 times the median CPU time " +
				"(00:01:40 each against 00:10:00); they may have another role"}},
		{"many nodes that are a little slow", 64, 4, func(ts []record.Task) { setCPU(ts[44:], 720e6) }, []string{
			"cpu group: 20 ranks (44-63) on 5 nodes used 1.20 times the median CPU time " +
				"(00:12:00 each against 00:10:00); they may have another role"}},
		{"trivial amounts", 16, 8, func(ts []record.Task) {
			setCPU(ts, 10_000)
			setCPU(ts[3:4], 200_000)
			ts[4].WriteBytes = record.Known(10 * mib)
		}, nil},
		{"a trivial ratio", 16, 8, func(ts []record.Task) { setPeak(ts, 460*mib, 3) }, nil},
		{"unknown is not 0", 16, 8, func(ts []record.Task) {
			ts[3].Usage, ts[3].End = record.Usage{}, record.Time{}
		}, nil},
		{"a launcher", 16, 8, func(ts []record.Task) { ts[0].Rank = record.Int{}; setPeak(ts, 9000*mib, 0) }, nil},
		{"bounds that allow normal", 16, 8, func(ts []record.Task) {
			ts[3].Peak, ts[4].Peak = estimate(1200, 400, 1300), estimate(50, 50, 450)
		}, nil},
		{"bounds that do not", 16, 8, func(ts []record.Task) { ts[3].Peak = estimate(1200, 900, 1300) }, []string{
			"max_rss rank: rank 3 on n1 held 3.0 times the median memory (1.2 GiB against 400 MiB)"}},
		{"the others may have had the same spike", 16, 8, func(ts []record.Task) {
			for i := range ts {
				ts[i].Peak = estimate(400, 400, 1250)
			}
			ts[3].Peak = estimate(1200, 1200, 1250)
		}, nil},
		{"no upper bound", 16, 8, func(ts []record.Task) {
			ts[3].Peak = record.Peak{MaxRSSBytes: record.Known(mib), MaxRSSSource: record.Procfs}
			ts[4].ReadBytes, ts[4].Flags = record.Known(0), record.Flags{record.IOPartial}
		}, nil},
		{"an imported peak without a source", 16, 8, func(ts []record.Task) {
			ts[3].Peak = record.Peak{MaxRSSBytes: record.Known(1200 * mib)}
		}, []string{"max_rss rank: rank 3 on n1 held 3.0 times the median memory (1.2 GiB against 400 MiB)"}},
		{"shared memory touched first", 16, 8, func(ts []record.Task) {
			setPeak(ts, 1400*mib, 3)
			ts[3].MaxSharedBytes = record.Known(1000 * mib)
		}, nil},
		{"a kill, and not what followed from it", 4, 4, func(ts []record.Task) {
			ts[2].State, ts[2].End = record.OutOfMemory, analysistest.Second(250)
			ts[2].OOMKills, ts[2].FirstOOMAt = record.Known(1), ts[2].End
			setCPU(ts[2:3], 250e6)
		}, []string{"oom rank: rank 2 on n1 was OOM-killed at 00:04:10"}},
		{"a killed worker of a single rank", 1, 1, func(ts []record.Task) {
			ts[0].OOMKills, ts[0].FirstOOMAt = record.Known(2), analysistest.Second(3)
		}, []string{
			"oom rank: rank 0 on n1 lost 2 processes to the OOM killer, the first at 00:00:03.0"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			tasks := analysistest.Healthy(c.ranks, c.perNode)
			c.change(tasks)
			expect(t, find(t, tasks, nil), c.want...)
		})
	}
}

func TestJSONHasTheFixedKeys(t *testing.T) {
	tasks := analysistest.Healthy(16, 8)
	setPeak(tasks, 1240*mib, 11)
	line, err := json.Marshal(find(t, tasks, nil)[0])
	for _, want := range []string{
		`"job":"42"`,
		`"step":"0","metric":"max_rss","kind":"rank","ranks":[11],"nodes":["n2"],"ratio":3.1,"since":null`,
	} {
		if err != nil || !strings.Contains(string(line), want) {
			t.Errorf("%s lacks %s (%v)", line, want, err)
		}
	}
}

func TestSince(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		name  string
		extra func(s float64) float64 // MiB that rank 5 holds beyond the others
		want  float64
	}{
		{"a slow leak", func(s float64) float64 { return 2 * max(s-300, 0) }, 300},
		{"an early leak", func(s float64) float64 { return 2 * max(s-50, 0) }, 50},
		{"a jump", func(s float64) float64 { return 600 * min(max(s-445, 0), 1) }, 445},
		{"a leak after a brief start-up spike", func(s float64) float64 {
			return 2*max(s-300, 0) + 400*max(1-math.Abs(s-20), 0)
		}, 300},
		{"always", func(float64) float64 { return 600 }, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			tasks := analysistest.Healthy(16, 8)
			setPeak(tasks, int64(400+c.extra(600))*mib, 5)
			findings := find(t, tasks, analysistest.Polled(tasks, func(rank int, s float64) record.Sample {
				usual := 380 + 2*float64(rank) + 4*random.NormFloat64()
				if rank == 5 {
					usual += c.extra(s)
				}
				return analysistest.MemorySample(usual)
			}))
			if len(findings) != 1 || math.Abs(float64(findings[0].SinceMS.Or(-1e9))/1000-c.want) > 20 {
				t.Errorf("got %+v, want one finding from second %v", findings, c.want)
			}
		})
	}
}

func TestSinceWhenARankStalls(t *testing.T) {
	tasks := analysistest.Healthy(8, 8)
	setCPU(tasks[6:7], 250e6)
	expect(t, find(t, tasks, analysistest.Polled(tasks, func(rank int, s float64) record.Sample {
		if rank == 6 {
			return analysistest.CPUSample(min(s, 250))
		}
		return analysistest.CPUSample(s)
	})), "cpu rank: rank 6 on n1 used 0.42 times the median CPU time (00:04:10 against 00:10:00), from 00:04:10")
}

func TestHistoryDecidesWhatBoundsLeaveOpen(t *testing.T) {
	tasks := analysistest.Healthy(8, 8)
	for i := range tasks {
		tasks[i].Peak = estimate(400, 400, 9000) // page cache
	}
	tasks[3].Peak = estimate(1200, 1200, 9000)
	for polls, want := range map[float64]int{1: 0, 20: 1} {
		findings := find(t, tasks, analysistest.Polled(tasks, func(rank int, s float64) record.Sample {
			if rank == 3 && s > 300 && s <= 300+10*polls {
				return analysistest.MemorySample(1200)
			}
			return analysistest.MemorySample(400)
		}))
		if len(findings) != want {
			t.Errorf("apart at %v polls: got %d findings, want %d", polls, len(findings), want)
		}
	}
}

func running(ranks, perNode int) []record.Task {
	tasks := analysistest.Healthy(ranks, perNode)
	for i := range tasks {
		tasks[i].State, tasks[i].End = record.Running, record.Time{}
	}
	return tasks
}

func TestRunningRanksAreComparedAtOneAge(t *testing.T) {
	tasks := running(32, 8)
	setCPU(tasks, 31e6)
	setCPU(tasks[8:16], 1e6) // this node's rows are 30 s older, and its samples 20 s
	until := func(rank int) float64 { return map[bool]float64{true: 40, false: 60}[rank/8 == 1] }
	steady := func(_ int, s float64) record.Sample { return analysistest.CPUSample(s) }
	expect(t, find(t, tasks, analysistest.PolledUntil(tasks, until, steady)))

	// The rows know nothing yet of a rank that has since stalled.
	expect(t, find(t, tasks, analysistest.PolledUntil(tasks, until, func(rank int, s float64) record.Sample {
		if rank == 20 {
			return analysistest.CPUSample(min(s, 20))
		}
		return analysistest.CPUSample(s)
	})), "cpu rank: rank 20 on n3 has used 0.50 times the median CPU time (20.00s against 40.00s), from 00:00:20.0")
}

func TestAHugeRunningStepIsComparedByItsRowsAndConfirmedByHistory(t *testing.T) {
	tasks := running(outlier.MaxAligned+8, 8)
	setCPU(tasks[100:101], 200e6)
	for i := range tasks[8:] {
		tasks[8+i].WriteBytes = record.Known(500 * mib) // the first node's rows are from before a checkpoint
	}
	expect(t, find(t, tasks, analysistest.Polled(tasks, func(rank int, s float64) record.Sample {
		sample := analysistest.CPUSample(min(s, float64(tasks[rank].CPUUserUS.Or(0))/1e6))
		sample.WriteBytes = record.Known(int64(s/590) * 500 * mib)
		return sample
	})), "cpu rank: rank 100 on n13 has used 0.33 times the median CPU time (00:03:20 against 00:10:00), from 00:03:20")
}

func TestRunningRanksWithoutHistory(t *testing.T) {
	tasks := running(8, 4)
	setCPU(tasks[2:3], 100e6)
	expect(t, find(t, tasks, nil),
		"cpu rank: rank 2 on n1 has used 0.17 times the median CPU time (00:01:40 against 00:10:00)")
	for i := range tasks {
		tasks[i].Start = analysistest.Second(560) // so young that the age of a row explains anything
	}
	expect(t, find(t, tasks, nil))
	expect(t, find(t, tasks[:4], nil),
		"cpu rank: rank 2 on n1 has used 0.17 times the median CPU time (00:01:40 against 00:10:00)")
}

func TestRowsOfAnOldStepMayBeTenMinutesBehind(t *testing.T) {
	tasks := running(8, 4)
	setCPU(tasks[2:3], 100e6)
	launcher := tasks[0]
	launcher.Rank, launcher.Start = record.Int{}, analysistest.Second(-7200)
	expect(t, find(t, append([]record.Task{launcher}, tasks...), nil))
}

func TestCPUTimeThatIsOnlyAMinimumIsNotLow(t *testing.T) {
	tasks := analysistest.Healthy(8, 8)
	setCPU(tasks[2:3], 100e6)
	expect(t, find(t, tasks, nil),
		"cpu rank: rank 2 on n1 used 0.17 times the median CPU time (00:01:40 against 00:10:00)")
	for _, flag := range []record.Flag{record.CPUPartial, record.EndUnseen, record.CgroupLost, record.PollMissed} {
		tasks[2].Flags = record.Flags{flag}
		expect(t, find(t, tasks, nil))
	}
}

func TestAStragglerIsFoundWhileItRuns(t *testing.T) {
	tasks := analysistest.Healthy(8, 8)
	tasks[4].State, tasks[4].End = record.Running, record.Time{}
	until := func(rank int) float64 { return map[bool]float64{true: 1200, false: 600}[rank == 4] }
	sample := func(_ int, s float64) record.Sample { return analysistest.CPUSample(min(s, 600)) }
	expect(t, find(t, tasks, analysistest.PolledUntil(tasks, until, sample)),
		"elapsed rank: rank 4 on n1 has run 2.0 times the median time (00:20:00 against 00:10:00)")
}

// Whatever the records say, findings can be written as JSON and name a rank at most once a metric.
func TestAnyFiguresGiveSoundFindings(t *testing.T) {
	figure := rapid.Custom(func(t *rapid.T) record.Int {
		drawn := record.Known(rapid.Int64Range(0, 1<<50).Draw(t, "n"))
		return rapid.SampledFrom([]record.Int{{}, record.Known(0), record.Known(400 * mib), drawn}).Draw(t, "figure")
	})
	rapid.Check(t, func(rt *rapid.T) {
		ranks := rapid.IntRange(1, 40).Draw(rt, "ranks")
		tasks := analysistest.Healthy(ranks, rapid.IntRange(1, 8).Draw(rt, "per node"))
		for i := range tasks {
			task := &tasks[i]
			task.MaxRSSBytes, task.MaxRSSLowBytes = figure.Draw(rt, "peak"), figure.Draw(rt, "low")
			task.CPUUserUS = figure.Draw(rt, "cpu")
			states := []record.State{record.Completed, record.Completed, record.Running, record.OutOfMemory}
			task.State = rapid.SampledFrom(states).Draw(rt, "state")
		}
		named := map[string]bool{}
		until := func(rank int) float64 { return float64(rank * 7) }
		sample := func(rank int, s float64) record.Sample { return analysistest.CPUSample(s * float64(rank%3)) }
		for _, f := range find(t, tasks, analysistest.PolledUntil(tasks, until, sample)) {
			if _, err := json.Marshal(f); err != nil {
				rt.Fatal(err)
			}
			for _, rank := range f.Ranks {
				key := fmt.Sprint(f.Metric.Key, f.Direction, rank)
				if named[key] {
					rt.Fatalf("named twice: %s", key)
				}
				named[key] = true
			}
		}
	})
}
