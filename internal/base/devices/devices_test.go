package devices

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/base/devices/gpu"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

type node struct {
	testenv.Devices
	*Monitor
	startUS int64
}

func newNode(tb testing.TB, nvidia string) *node {
	n := &node{Devices: testenv.NewDevices(tb), startUS: time.Now().Add(time.Hour).UnixMicro()}
	helper := ""
	if nvidia != "" {
		helper = n.FakeNVIDIA()
		n.Play("%s", nvidia)
	}
	n.Monitor = &Monitor{Find: func() []gpu.Reader { return Find(n.Root, helper) }, Patience: time.Minute, SeesAllPIDs: true}
	return n
}

type task struct {
	*Task
	pids []int
	record.Usage
	now record.Sample
}

func (n *node) task(step *Step, pids ...int) *task {
	t := &task{Task: n.Open(step, nil, &record.Usage{}), pids: pids}
	n.Cleanup(t.Close)
	n.read()
	return t
}

// read has the devices read once more, however long that takes.
func (n *node) read() {
	n.mu.Lock()
	for n.makers[0].reading { // if that read failed, it would cancel this one
		n.mu.Unlock()
		time.Sleep(time.Millisecond)
		n.mu.Lock()
	}
	n.ask()
	done := n.makers[0].done
	n.mu.Unlock()
	<-done
}

func (t *task) poll() *task {
	t.Poll(t.monitor.lastPoll, false, t.pids, &t.Usage, &t.now)
	return t
}

func (t *task) end() *task {
	t.Poll(time.Now(), true, nil, &t.Usage, &t.now)
	return t
}

func (n *node) expect(t *task, want string) {
	n.Helper()
	if got := fmt.Sprintf("%s peak=%s %s", t.GPUList, t.GPUMaxMemoryBytes, t.AppendFlags(nil)); got != want {
		n.Errorf("got %q, want %q", got, want)
	}
}

func TestDriversRecordHasTheSpike(t *testing.T) {
	for accounting, want := range []string{"GPU-1 peak=100 [gpu_sampled]", "GPU-1 peak=900 []"} {
		n := newNode(t, fmt.Sprintf("gpu 1 accounting %d\ngpu 1 energy 5000", accounting))
		task := n.task(new(Step), 41)
		n.Play("proc 1 41 100 50 900 %d live\ngpu 1 energy 12000\ngpu 1 throttled 3000000", n.startUS)
		n.read()
		n.expect(task.poll(), "GPU-1 peak=100 [gpu_sampled]")
		n.Play("proc 1 41 100 50 900 %d gone", n.startUS)
		n.read()
		n.expect(task.end(), want)
		if task.GPUEnergyJoules != record.Known(7) || task.GPUThrottledUS != record.Known(3000) || task.GPUBusyUS.Or(0) < 40_000+460_000*int64(accounting) {
			t.Errorf("%+v", task.Usage)
		}
	}
}

func TestReusedPIDDoesNotGetItsPredecessorsPeak(t *testing.T) {
	n := newNode(t, "gpu 0 accounting 1\nproc 0 41 0 90 7777 1000 gone")
	task := n.task(new(Step), 41).poll()
	n.Play("proc 0 41 100 0 100 %d live", n.startUS)
	n.read()
	n.Play("proc 0 41 100 0 100 %d gone", n.startUS)
	n.read()
	n.expect(task.end(), "GPU-0 peak=100 [gpu_sampled]")
}

func TestListThatGrows(t *testing.T) {
	n := newNode(t, "gpu 0 grow 3")
	var pids []int
	for pid := range 700 {
		n.Play("proc 0 %d 1 1 1 1 live", pid+1)
		pids = append(pids, pid+1)
	}
	n.expect(n.task(new(Step), pids...).poll(), "GPU-0 peak=700 [gpu_sampled]")
}

func TestWhatIsHiddenIsNotZero(t *testing.T) {
	for lines, want := range map[string]string{
		"gpu 0 mig 0\nproc 0 41 -1 -1 -1 1 live":               "GPU-0 peak= [gpu_partial]",
		"gpu 0 mig 1\nproc 0 41 100 50 100 1 live":             "GPU-0 peak=100 [gpu_sampled gpu_partial]",
		"gpu 0 mig 0\nproc 0 41 100 0 100 1 mps":               "GPU-0 peak=100 [gpu_sampled gpu_partial]",
		"gpu 0 unowned 9000000000\nproc 0 41 100 0 100 1 live": "GPU-0 peak=100 [gpu_sampled gpu_partial]",
		"gpu 1 error 15": " peak= []",
		"gpu 0 init 18":  " peak= []",
		"gpu 0 die 1":    " peak= []",
		"gpu 0 mig 0":    " peak=0 []",
	} {
		n := newNode(t, lines)
		task := n.task(new(Step), 41)
		for range 4 {
			n.read()
			task.poll()
		}
		n.expect(task.end(), want)
		if wantBusy := want == " peak=0 []" || strings.Contains(lines, "unowned"); task.GPUBusyUS.Known() != wantBusy {
			t.Errorf("%q: busy for %q", lines, task.GPUBusyUS)
		}
	}
}

func TestLostGPUKeepsTheFiguresSoFar(t *testing.T) {
	n := newNode(t, "gpu 1 mig 0\nproc 0 41 100 0 100 1 live\nproc 1 42 200 0 200 1 live")
	lost, other := n.task(new(Step), 41).poll(), n.task(new(Step), 42).poll()
	n.Play("gpu 0 error 15\nproc 1 42 300 0 300 1 live")
	n.read()
	n.expect(lost.poll(), "GPU-0 peak=100 [gpu_sampled gpu_partial]")
	n.expect(other.poll(), "GPU-1 peak=300 [gpu_sampled]")
}

func TestHelperThatHangsIsReplacedAndThenLetsGo(t *testing.T) {
	n := newNode(t, "gpu 0 mig 0\nproc 0 41 100 0 100 1 live")
	task := n.task(new(Step), 41).poll()
	n.mu.Lock()
	n.Patience = 2 * time.Second
	n.mu.Unlock()
	n.Play("gpu 0 hang 1")
	n.expect(task.end(), "GPU-0 peak=100 [gpu_sampled]") // it returns although the helper never answers
	testenv.Await(t, "the flag", func() bool { return slices.Contains(task.poll().AppendFlags(nil), record.GPUPartial) })
	n.Play("gpu 0 hang 0\nproc 0 41 200 0 200 1 live")
	testenv.Await(t, "a new helper", func() bool {
		task.Poll(time.Now(), false, task.pids, &task.Usage, &task.now)
		return task.GPUMaxMemoryBytes == record.Known(200)
	})
	task.Close()
	testenv.Await(t, "its exit", func() bool {
		helpers.Lock()
		defer helpers.Unlock()
		return len(helpers.pids) == 0
	})
}

func TestEnergyOfOneDeviceIsShared(t *testing.T) {
	n := newNode(t, "gpu 1 mig 0\nproc 0 41 1 60 1 1 live\nproc 0 42 1 20 1 1 live\nproc 1 43 1 0 1 1 live\nproc 1 44 1 0 1 1 live")
	together := new(Step)
	tasks := []*task{n.task(new(Step), 41), n.task(new(Step), 42), n.task(together, 43), n.task(together, 44)}
	n.Play("gpu 0 energy 1002000\ngpu 1 energy 1002000")
	n.read()
	for _, task := range tasks {
		task.poll()
	}
	for i, want := range []int64{751, 250, 501, 501} {
		if task := tasks[i].poll(); task.GPUEnergyJoules != record.Known(want) || task.AppendFlags(nil).Has(record.GPUShared) != (i < 2) {
			t.Errorf("task %d has %s J and %s, want %d J", i, task.GPUEnergyJoules, task.AppendFlags(nil), want)
		}
	}
}

func TestCallsDoNotGrowWithTheRanks(t *testing.T) {
	calls := func(ranks int) record.Int {
		n := newNode(t, "gpu 0 energy_is_calls 1\ngpu 0 accounting 1")
		for pid := range ranks {
			n.Play("proc 0 %d 1 1 1 1 live", pid+1)
		}
		reader := n.Find()[0]
		defer reader.Close()
		_, _ = reader.Read(gpu.Request{})
		devices, err := reader.Read(gpu.Request{})
		if err != nil {
			t.Fatal(err)
		}
		return devices[0].EnergyUJ
	}
	if one, many := calls(1), calls(60); one != many || one.Or(0) == 0 {
		t.Errorf("thousandths of calls: %s for one rank, and %s for 60", one, many)
	}
}

func TestAMD(t *testing.T) {
	n := newNode(t, "")
	const kfd, drm = "sys/class/kfd/kfd/", "sys/class/drm/renderD129/device/"
	n.Write(kfd+"topology/nodes/0/gpu_id", "0")
	n.Write(kfd+"topology/nodes/1/gpu_id", "5150")
	n.Write(kfd+"topology/nodes/1/properties", "simd_count 416\ndrm_render_minor 129\nunique_id 48879")
	n.Write(drm+"gpu_busy_percent", "80")
	n.Write(drm+"mem_info_vram_total", "68702699520")
	n.Write(drm+"hwmon/hwmon3/power1_average", "300000000")
	for pid, occupied := range map[int]int{41: 30, 42: 10} {
		n.Write(fmt.Sprintf("%sproc/%d/vram_5150", kfd, pid), "%d", pid<<20)
		n.Write(fmt.Sprintf("%sproc/%d/stats_5150/cu_occupancy", kfd, pid), "%d", occupied)
	}
	n.Write(kfd+"proc/43/vram_5150", "0")
	step := new(Step)
	first, second, third := n.task(step, 41), n.task(step, 42), n.task(step, 43)
	n.expect(first.poll(), "GPU-beef peak=42991616 [gpu_sampled]")
	n.expect(third.poll(), " peak= []")
	busy, other := first.GPUBusyUS.Or(0), second.poll().GPUBusyUS.Or(0)
	if joules := 300 * busy / 800_000; other == 0 || (busy+10)/other != 3 || first.GPUEnergyJoules.Or(0)-joules > 1 || joules-first.GPUEnergyJoules.Or(0) > 1 {
		t.Errorf("busy for %d and %d µs, with %s J", busy, other, first.GPUEnergyJoules)
	}
}

func TestIntel(t *testing.T) {
	n := newNode(t, "")
	for minor, address := range []string{"0000:00:02.0", "0000:3a:00.0", "0000:9a:00.0"} {
		n.Write(fmt.Sprintf("sys/class/drm/renderD%d/device/vendor", 128+minor), "0x8086")
		n.Write(fmt.Sprintf("sys/class/drm/renderD%d/device/uevent", 128+minor), "DRIVER=i915\nPCI_SLOT_NAME=%s", address)
	}
	n.Write("proc/41/fd/0", "")
	for _, fd := range "345" {
		if err := os.Symlink("/dev/dri/renderD129", filepath.Join(n.Root, "proc/41/fd", string(fd))); err != nil {
			t.Fatal(err)
		}
	}
	reader := n.Find()[0]
	read := func(ns, cycles, total int) string {
		for _, fd := range "34" { // one client
			n.Write("proc/41/fdinfo/"+string(fd), "drm-pdev:\t0000:3a:00.0\ndrm-client-id:\t7\ndrm-total-local0:\t3 MiB\n"+
				"drm-engine-compute:\t%d ns\ndrm-engine-capacity-compute:\t4", ns)
		}
		n.Write("proc/41/fdinfo/5", "drm-pdev:\t0000:9a:00.0\ndrm-client-id:\t7\ndrm-resident-vram0:\t8 KiB\n"+
			"drm-cycles-ccs:\t%d\ndrm-total-cycles-ccs:\t%d", cycles, total)
		before := reader.(*intel).watch.last
		time.Sleep(2 * time.Millisecond)
		all, _ := reader.Read(gpu.Request{PIDs: []int{41}})
		i915, xe := all[0].Processes[0], all[1].Processes[0]
		percent := 100 * float64(xe.BusyUS.Or(-1)) / float64(reader.(*intel).watch.last.Sub(before).Microseconds())
		return fmt.Sprintf("%d devices, %s and %s bytes, %s µs, %.0f%%", len(all), i915.MemoryBytes, xe.MemoryBytes, i915.BusyUS, percent)
	}
	got := []string{read(1e6, 100, 1000), read(5e6, 350, 2000), read(4e6, 300, 3000), read(6e6, 850, 4000)}
	for i, want := range []string{"0 µs, 0%", "1000 µs, 25%", "0 µs, 0%", "250 µs, 50%"} {
		if got[i] != "2 devices, 3145728 and 8192 bytes, "+want {
			t.Errorf("read %d gave %s, want %s", i, got[i], want)
		}
	}
}

func TestNodeWithoutDevices(t *testing.T) {
	if n := newNode(t, ""); n.Open(new(Step), nil, &record.Usage{}) != nil {
		t.Error("a task is followed")
	}
}

// BenchmarkPoll has the time of both processes, and includes the library's.
func BenchmarkPoll(b *testing.B) {
	n := newNode(b, "gpu 7 mig 0")
	var tasks []*task
	for pid := range 64 {
		n.Play("gpu %d accounting 1\nproc %[1]d %d 1000000000 11 1 1 live", pid%8, pid+1)
		tasks = append(tasks, n.task(new(Step), pid+1))
	}
	for k := n.makers[0]; b.Loop(); {
		devices, _ := k.reader.Read(gpu.Request{})
		n.takeIn(k, devices)
		for _, task := range tasks {
			task.poll()
		}
	}
	n.expect(tasks[63], "GPU-7 peak=1000000000 [gpu_sampled gpu_shared]")
}
