package outlier

import (
	"fmt"
	"slices"
	"testing"

	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

func seconds(s float64) record.Int { return record.Known(int64(s * 1e6)) }

func TestCauses(t *testing.T) {
	hang := func(task *record.Task, how record.Waiting) {
		task.State, task.Waiting, task.WaitingSince = record.Timeout, how, analysistest.Second(100)
	}
	for _, c := range []struct {
		name   string
		ranks  int
		change func(rank int, task *record.Task)
		want   []string
	}{
		{"healthy", 4, func(int, *record.Task) {}, nil},
		{"twice the work of the only other rank", 2, func(rank int, task *record.Task) {
			task.MPIUS = seconds(300 - 295*float64(rank))
		}, []string{"work rank [1] more_work"}},
		{"the same within the error of sampling", 2, func(rank int, task *record.Task) {
			task.MPIUS, task.SamplingErrorUS = seconds(590-10*float64(rank)), seconds(4)
		}, nil},
		{"more spinning is no more work", 4, func(rank int, task *record.Task) {
			if rank != 2 {
				task.CPUUserUS, task.MPIUS = seconds(540), seconds(0)
			} else {
				task.CPUUserUS, task.MPIUS = seconds(1200), seconds(660)
			}
		}, nil},
		{"one of four, far above ranks that vary", 4, func(rank int, task *record.Task) {
			task.CPUUserUS, task.MPIUS, task.OpenMPUS = seconds([]float64{81, 1069, 55, 90}[rank]), record.Int{}, record.Int{}
		}, []string{"cpu rank [1] more_work"}},
		{"all on one CPU", 4, func(_ int, task *record.Task) {
			task.CPUUserUS, task.RunDelayUS, task.CPUList = seconds(150), seconds(450), "0"
		}, []string{"run_delay all [0 1 2 3] shared_cpu"}},
		{"the same with a runtime whose helper threads wait too", 4, func(_ int, task *record.Task) {
			task.CPUUserUS, task.RunDelayUS, task.CPUList = seconds(150), seconds(700), "0"
		}, []string{"run_delay all [0 1 2 3] shared_cpu"}},
		{"two on one CPU", 4, func(rank int, task *record.Task) {
			if rank >= 2 {
				task.CPUUserUS, task.MPIUS, task.RunDelayUS, task.CPUList = seconds(300), seconds(0), seconds(300), "2"
			} else {
				task.MPIUS = seconds(300)
			}
		}, []string{"run_delay group [2 3] shared_cpu"}},
		{"threads for the whole node in each rank", 4, func(_ int, task *record.Task) {
			task.RunDelayUS, task.CPUList = seconds(1800), "0-3"
		}, []string{"run_delay all [0 1 2 3] too_many_threads"}},
		{"a quota", 2, func(_ int, task *record.Task) {
			task.CPUUserUS, task.RunDelayUS, task.ThrottledUS = seconds(300), seconds(300), seconds(550)
		}, []string{"throttled all [0 1] throttled"}},
		{"a quota that others ran into", 2, func(_ int, task *record.Task) {
			task.CPUUserUS, task.MPIUS, task.ThrottledUS = seconds(1), seconds(0), seconds(550)
		}, nil},
		{"reclaim also waits for the disk", 1, func(_ int, task *record.Task) {
			task.CPUUserUS, task.IOStallUS, task.MemoryStallUS = seconds(200), seconds(350), seconds(300)
		}, []string{"memory_stall all [0] memory_pressure"}},
		{"a mapped file that does not fit", 1, func(_ int, task *record.Task) {
			task.CPUUserUS, task.IOStallUS, task.MemoryStallUS = seconds(200), seconds(350), seconds(90)
			task.MajorFaults = record.Known(50_000)
		}, []string{"memory_stall all [0] memory_pressure"}},
		{"the other is slow, and so has less CPU time", 2, func(rank int, task *record.Task) {
			task.MPIUS, task.OpenMPUS = record.Int{}, record.Int{}
			if rank == 0 {
				task.CPUUserUS, task.IOStallUS = seconds(100), seconds(490)
			}
		}, []string{"io_stall rank [0] io_wait", "cpu rank [1] "}},
		{"the other is slow, and so has done less", 2, func(rank int, task *record.Task) {
			task.MPIUS = seconds(0)
			if rank == 0 {
				task.CPUUserUS, task.IOStallUS = seconds(100), seconds(490)
			}
		}, []string{"io_stall rank [0] io_wait", "work rank [1] "}},
		{"the survivor is not to blame", 2, func(rank int, task *record.Task) {
			if rank == 0 {
				task.State, task.CPUUserUS, task.MPIUS = record.Failed, seconds(100), seconds(0)
			}
		}, nil},
		{"one sleeps, and nothing tells what the other does", 2, func(rank int, task *record.Task) {
			task.MPIUS, task.OpenMPUS = record.Int{}, record.Int{}
			hang(task, map[bool]record.Waiting{true: record.Asleep}[rank == 0])
		}, []string{"waiting rank [0] "}},
		{"one waits for the disk", 4, func(rank int, task *record.Task) {
			task.MPIUS = seconds(400)
			if rank == 3 {
				task.CPUUserUS, task.MPIUS, task.IOStallUS = seconds(200), seconds(0), seconds(390)
			}
		}, []string{"io_stall rank [3] io_wait"}},
		{"one sleeps while the others spin", 4, func(rank int, task *record.Task) {
			hang(task, map[bool]record.Waiting{true: record.Asleep, false: record.Spinning}[rank == 1])
		}, []string{"waiting rank [1] stopped"}},
		{"one sleeps while the others compute", 4, func(rank int, task *record.Task) {
			hang(task, map[bool]record.Waiting{true: record.Asleep}[rank == 0])
		}, nil},
		{"all spin", 2, func(_ int, task *record.Task) { hang(task, record.Spinning) }, []string{"waiting all [0 1] "}},
		{"a wait that ended well", 2, func(rank int, task *record.Task) {
			hang(task, []record.Waiting{record.Asleep, record.Spinning}[rank])
			task.State = record.Completed
		}, nil},
	} {
		tasks := analysistest.Healthy(c.ranks, 4)
		for i := range tasks {
			task := &tasks[i]
			task.MPIUS, task.OpenMPUS, task.SamplingErrorUS = seconds(60), seconds(0), seconds(2)
			task.RunDelayUS, task.ThrottledUS, task.CPUList = seconds(1), seconds(0), record.CPUListOf([]int{i})
			c.change(i, task)
		}
		var got []string
		for _, f := range findWith(t, tasks, nil) {
			got = append(got, fmt.Sprint(f.Metric.Key, " ", f.Kind, " ", f.Ranks, " ", f.Cause))
			if f.Metric.Key == WaitingTime && (f.SinceMS != record.Known(100_000) || f.Value != seconds(500)) {
				t.Errorf("%s: it waited for %v µs from %v ms", c.name, f.Value, f.SinceMS)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestBalanceAndSplits(t *testing.T) {
	tasks := analysistest.Healthy(4, 4)
	for i := range tasks {
		tasks[i].CPUUserUS, tasks[i].RunDelayUS = seconds(480), seconds(60)
		tasks[i].MPIUS = seconds(map[bool]float64{true: 80, false: 280}[i == 3])
	}
	step := stepOf(tasks)
	if _, err := step.Find(t.Context(), analysistest.Histories{}, record.Time{}); err != nil {
		t.Fatal(err)
	}
	if balance, known := step.Balance(); !known || balance != (Balance{Share: 0.625, SoonerUS: 150e6}) {
		t.Errorf("the balance is %+v", balance)
	}
	split := step.Splits()[0]
	if got := fmt.Sprintf("%.3f %.3f %.3f %.3f", split.Work, split.MPI, split.NoCPU, split.Rest); got != "0.333 0.467 0.100 0.100" {
		t.Errorf("the split is %s", got)
	}
}
