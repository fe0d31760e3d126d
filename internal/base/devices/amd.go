package devices

import (
	"os"
	"path/filepath"
	"strconv"

	"github.com/acctd/acctd/internal/base/devices/gpu"
	"github.com/acctd/acctd/internal/base/sysfile"
	"github.com/acctd/acctd/record"
)

// amd reads the files of KFD, since ROCm's work does not show in fdinfo.
type amd struct {
	processes string
	devices   []amdDevice
	watch     stopwatch
}

type amdDevice struct {
	id, uuid, dir string
	size          record.Int
	power         powerMeter
}

func findAMD(root string) *amd {
	a := &amd{processes: filepath.Join(root, "sys/class/kfd/kfd/proc")}
	nodes, _ := filepath.Glob(filepath.Join(root, "sys/class/kfd/kfd/topology/nodes/*"))
	seen := map[string]bool{}
	for _, node := range nodes {
		d := amdDevice{id: sysfile.Text(node, "gpu_id")}
		if d.id == "" || d.id == "0" { // a CPU, or a GPU that our cgroup hides
			continue
		}
		properties := sysfile.Text(node, "properties")
		d.dir = filepath.Join(root, "sys/class/drm/renderD"+valueOf(properties, "drm_render_minor "), "device")
		d.size, d.power = sysfile.Number(d.dir, "mem_info_vram_total"), findPowerMeter(d.dir)
		// ROCm's UUID is that number. The partitions of one GPU may share it.
		unique, _ := strconv.ParseUint(valueOf(properties, "unique_id "), 10, 64)
		if d.uuid = "GPU-" + strconv.FormatUint(unique, 16); unique == 0 || seen[d.uuid] {
			d.uuid = "AMD-" + d.id
		}
		seen[d.uuid] = true
		a.devices = append(a.devices, d)
	}
	if len(a.devices) == 0 {
		return nil
	}
	return a
}

func (*amd) Close() {}

func (a *amd) Read(request gpu.Request) ([]gpu.Device, error) {
	entries, err := os.ReadDir(a.processes)
	if err != nil {
		return nil, err
	}
	elapsed, first := a.watch.lap(request)
	all := make([]gpu.Device, len(a.devices))
	for i := range a.devices {
		d := &a.devices[i]
		if first {
			d.power.counter = gpu.Counter{}
		}
		all[i] = gpu.Device{UUID: d.uuid, SizeBytes: d.size, EnergyUJ: d.power.energyUJ(elapsed)}
		var occupied []int64
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if vram := sysfile.Number(a.processes, entry.Name(), "vram_"+d.id); err == nil && vram.Or(0) > 0 {
				all[i].Processes = append(all[i].Processes, gpu.Process{PID: pid, MemoryBytes: vram})
				occupied = append(occupied, sysfile.Number(a.processes, entry.Name(), "stats_"+d.id, "cu_occupancy").Or(0))
			}
		}
		// Only the device has a busy time. Its processes share that by the compute units that they occupy now.
		if percent, known := sysfile.Number(d.dir, "gpu_busy_percent").Get(); known {
			for at, us := range divide(elapsed.Microseconds()*percent/100, occupied) {
				all[i].Processes[at].BusyUS = record.Known(us)
			}
		}
	}
	return all, nil
}

// divide returns shares that add up to no more than the total. They are equal if no weight is above 0.
func divide(total int64, weights []int64) []int64 {
	var sum int64
	for _, weight := range weights {
		sum += weight
	}
	shares := make([]int64, len(weights))
	for i, weight := range weights {
		if shares[i] = total / int64(len(weights)); sum > 0 {
			shares[i] = int64(float64(total) * (float64(weight) / float64(sum)))
		}
	}
	return shares
}
