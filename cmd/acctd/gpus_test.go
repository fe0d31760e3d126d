package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// runProgram runs the real acctd, which finds its helper beside it.
func (s stateDir) runProgram(line string, command ...string) string {
	s.Helper()
	output, err := exec.Command(testenv.Acctd(s), append(s.args(line), command...)...).CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}

func listed[T any](s stateDir, line string) (rows []T) {
	for text := range strings.Lines(s.run(line + " --json")) {
		var row T
		if err := json.Unmarshal([]byte(text), &row); err != nil {
			s.Fatal(err)
		}
		rows = append(rows, row)
	}
	return rows
}

func wantAll(tb testing.TB, text string, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			tb.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// useGPU is a shell function: gpu INDEX MIB PERCENT PEAK_MIB.
const useGPU = `gpu() { echo proc $1 $$ $(($2 << 20)) $3 $(($4 << 20)) ${began:=$(date +%s%6N)} real >>$FAKE_NVML; }; `

func fakeGPUs(t *testing.T, lines string) stateDir {
	node := testenv.NewDevices(t)
	node.FakeNVIDIA()
	node.Play("%s", lines)
	node.Write("sys/class/powercap/intel-rapl:0/name", "package-0")
	node.Write("sys/class/powercap/intel-rapl:0/energy_uj", "5000000")
	return newStateDir(t)
}

func TestRanksOnOneGPU(t *testing.T) {
	s := fakeGPUs(t, "gpu 0 accounting 1\ngpu 3 accounting 1")
	wantAll(t, s.runProgram("doctor"), "GPU-0: peaks are exact", "GPU-1: peaks are sampled", "nvidia-smi -am 1", "from RAPL")
	s.runProgram("run -n 4 --job 1 --interval 200ms --", "sh", "-c", useGPU+`gpu 0 1000 20 $((ACCTD_RANK == 2 ? 4000 : 1000))
		echo 905000000 >$ACCTD_DEVICE_ROOT/sys/class/powercap/intel-rapl:0/energy_uj; sleep 3`)
	for rank, task := range listed[record.Task](s, "tasks") {
		want := map[bool]int64{false: 1000, true: 4000}[rank == 2] * units.MiB
		if task.GPUMaxMemoryBytes != record.Known(want) || task.GPUList != "GPU-0" || task.GPUBusyUS.Or(0) < 200_000 || len(task.Flags) > 0 {
			t.Errorf("rank %d: %+v", rank, task)
		}
	}
	wantAll(t, s.run("report"), "% of 1 GPU", "Largest rank: 3.9 GiB of GPU memory", "Energy 900 J", "4.0 times the median GPU memory",
		"share GPU-0, and the step leaves 3 GPUs unused")
	wantAll(t, s.run("outliers --json"), `"cause":"shared_gpu"`)
	wantAll(t, s.run("gpus"), "GPU-0", "3.9 GiB")
	wantAll(t, s.run("history --json"), `"gpu_memory_bytes":1048576000`)
	wantAll(t, s.run("report --html -"), "GPU memory per rank", "Busy GPUs per rank")
	other := newStateDir(t)
	other.run("import " + s.file(s.run("tasks --csv")))
	other.expect("tasks --json", s.run("tasks --json"))
}

func TestShortProcessesInsideRanks(t *testing.T) {
	testenv.NewCgroup(t)
	testenv.NeedTracker(t)
	s := fakeGPUs(t, "gpu 0 accounting 1\ngpu 1 accounting 1")
	t.Setenv("RANK_SCRIPT", `sh -c '`+useGPU+`gpu $PMI_RANK 1 50 $((100 + PMI_RANK))'; true`)
	s.runProgram("run --job 1 --", "sh", "-c", `sleep 0.3; for r in 0 1; do PMI_RANK=$r PMI_SIZE=2 sh -c "$RANK_SCRIPT" & done; wait; sleep 3`)
	ranks := listed[record.Rank](s, "ranks")
	for i, rank := range ranks {
		if len(ranks) != 2 || rank.GPUMaxMemoryBytes != record.Known(int64(100+i)*units.MiB) || rank.GPUBusyUS != record.Known(500_000) ||
			string(rank.GPUList) != fmt.Sprint("GPU-", i) || rank.State != record.Completed {
			t.Errorf("%+v", rank)
		}
	}
	if task := listed[record.Task](s, "tasks")[0]; task.GPUList != "GPU-0,GPU-1" || task.GPUBusyUS != record.Known(1e6) || !task.Flags.Has(record.GPUSampled) {
		t.Errorf("%+v", task)
	}
}

func TestGrowingGPUMemory(t *testing.T) {
	s := fakeGPUs(t, "gpu 0 accounting 0")
	s.runProgram("run --job 1 --interval 100ms --", "sh", "-c", useGPU+`for i in $(seq 40); do gpu 0 $((i * 100)) 90 0; sleep 0.1; done`)
	wantAll(t, s.run("report"), "GPU memory of rank 0", "its 16.0 GiB are full about 00:00:", "by sampling")
}

func TestHungDriverCostsNoOtherFigure(t *testing.T) {
	s := fakeGPUs(t, "gpu 0 hang 1")
	s.runProgram("run --job 1 --interval 100ms --", testenv.Workload(t), "anon=30", "burn=100", "hold=500")
	if task := listed[record.Task](s, "tasks")[0]; task.GPUBusyUS.Known() || task.MaxRSSBytes.Or(0) < 30*units.MiB || task.Flags.MissedEnd() {
		t.Errorf("%+v", task)
	}
	if report := s.run("report"); strings.Contains(report, "GPU") {
		t.Errorf("the report speaks of GPUs:\n%s", report)
	}
}

// TestRealGPU changes no setting of the device. It needs one that nothing else keeps busy.
func TestRealGPU(t *testing.T) {
	if _, err := os.Stat("/dev/nvidiactl"); err != nil {
		t.Skip("needs an NVIDIA GPU") //nolint:forbidigo // CI has none
	}
	testenv.NVMLHelper(t)
	s := newStateDir(t)
	output := s.runProgram("run -q -n 4 --job 1 --", testenv.GPULoad(t))
	tasks, checked := listed[record.Task](s, "tasks"), 0
	near := func(what string, got record.Int, want, slack int64) {
		if t.Logf("%s: %s, and the truth is %d", what, got, want); !got.Known() || max(got.Or(0)-want, want-got.Or(0)) > slack {
			t.Errorf("%s is off by more than %d", what, slack)
		}
	}
	for line := range strings.Lines(output) {
		var rank, busyUS, listedMiB int64
		if _, err := fmt.Sscanf(line, "%d %d %d", &rank, &busyUS, &listedMiB); err != nil {
			continue
		}
		checked++
		task, name := tasks[rank], fmt.Sprint("rank ", rank)
		// Without the driver's accounting, a poll may or may not have met the spike.
		var spike int64
		if rank == 2 && (!task.Flags.Has(record.GPUSampled) || task.GPUMaxMemoryBytes.Or(0) > (listedMiB+512)*units.MiB) {
			spike = units.GiB
		}
		near(name+": the peak against nvidia-smi", task.GPUMaxMemoryBytes, listedMiB*units.MiB+spike, 32*units.MiB)
		near(name+": the peak against rank 0", task.GPUMaxMemoryBytes, tasks[0].GPUMaxMemoryBytes.Or(0)+rank*256*units.MiB+spike, 32*units.MiB)
		near(name+": the busy time", task.GPUBusyUS, busyUS, 1_000_000)
		t.Logf("%s: %s, %s J, flags %s", name, task.GPUList, task.GPUEnergyJoules, task.Flags)
	}
	if checked != 4 {
		t.Errorf("the ranks printed:\n%s", output)
	}
}
