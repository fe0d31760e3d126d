package devices

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/devices/gpu"
	"github.com/acctd/acctd/internal/base/sysfile"
	"github.com/acctd/acctd/record"
)

// intel reads the fdinfo of the tasks' processes, under the drivers i915 and xe.
type intel struct {
	proc      string
	devices   []intelDevice
	watch     stopwatch
	processes map[int]*openDevices
	clients   map[clientKey]*client
}

type intelDevice struct {
	address string
	power   powerMeter
}

// openDevices is the descriptors of a process that are GPUs. Looking for them is dear, and so gets rarer with age.
type openDevices struct {
	fds             []string
	firstSeen, next time.Time
}

// A client is one opening of a device. Several descriptors and processes may share it.
type clientKey struct{ address, id string }

type client struct{ highest map[string]int64 }

func findIntel(root string) *intel {
	reader := &intel{proc: filepath.Join(root, "proc")}
	dirs, _ := filepath.Glob(filepath.Join(root, "sys/class/drm/renderD*/device"))
	for _, dir := range dirs {
		// A GPU on bus 0 is part of the processor.
		if address := pciAddress(dir); sysfile.Text(dir, "vendor") == "0x8086" && address != "" && !strings.HasPrefix(address, "0000:00:") {
			reader.devices = append(reader.devices, intelDevice{address, findPowerMeter(dir)})
		}
	}
	if len(reader.devices) == 0 {
		return nil
	}
	return reader
}

func (*intel) Close() {}

func (r *intel) Read(request gpu.Request) ([]gpu.Device, error) {
	elapsed, first := r.watch.lap(request)
	all, byAddress := make([]gpu.Device, len(r.devices)), map[string]*gpu.Device{}
	for i := range r.devices {
		d := &r.devices[i]
		if first {
			d.power.counter = gpu.Counter{}
		}
		all[i], byAddress[d.address] = gpu.Device{UUID: "Intel-" + d.address, EnergyUJ: d.power.energyUJ(elapsed)}, &all[i]
	}
	processes, clients := map[int]*openDevices{}, map[clientKey]*client{}
	for _, pid := range request.PIDs {
		processes[pid] = r.openDevicesOf(pid)
		for _, fd := range processes[pid].fds {
			info := sysfile.Text(r.proc, strconv.Itoa(pid), "fdinfo", fd)
			key := clientKey{valueOf(info, "drm-pdev:"), valueOf(info, "drm-client-id:")}
			device := byAddress[key.address]
			if device == nil || clients[key] != nil {
				continue
			}
			if clients[key] = r.clients[key]; clients[key] == nil {
				clients[key] = &client{highest: map[string]int64{}}
			}
			memory, busyUS := clients[key].read(info, elapsed)
			if last := len(device.Processes) - 1; last < 0 || device.Processes[last].PID != pid {
				device.Processes = append(device.Processes, gpu.Process{PID: pid})
			}
			process := &device.Processes[len(device.Processes)-1]
			process.MemoryBytes, process.BusyUS = process.MemoryBytes.AddKnown(memory), process.BusyUS.AddKnown(busyUS)
		}
	}
	r.processes, r.clients = processes, clients
	return all, nil
}

func (r *intel) openDevicesOf(pid int) *openDevices {
	now, open := time.Now(), r.processes[pid]
	if open == nil {
		open = &openDevices{firstSeen: now}
	}
	if now.Before(open.next) {
		return open
	}
	open.fds, open.next = nil, now.Add(min(now.Sub(open.firstSeen)/4, 30*time.Second))
	dir := filepath.Join(r.proc, strconv.Itoa(pid), "fd")
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if target, _ := os.Readlink(filepath.Join(dir, entry.Name())); strings.HasPrefix(target, "/dev/dri/") {
			open.fds = append(open.fds, entry.Name())
		}
	}
	return open
}

// read returns a client's memory on the device, and the time of its busiest engine since the last read.
func (c *client) read(info string, elapsed time.Duration) (memory, busyUS record.Int) {
	for line := range strings.Lines(info) {
		if key, value, _ := strings.Cut(line, ":"); strings.HasPrefix(key, "drm-total-local") || strings.HasPrefix(key, "drm-resident-vram") {
			memory = memory.AddKnown(quantity(value))
		}
	}
	for _, engine := range []string{"compute", "render", "ccs", "rcs"} {
		capacity := max(quantity(valueOf(info, "drm-engine-capacity-"+engine+":")).Or(1), 1)
		if ns, _ := c.rise(info, "drm-engine-"+engine+":"); ns.Known() {
			busyUS = busyUS.Max(record.Known(min(ns.Or(0)/1000/capacity, elapsed.Microseconds())))
		}
		cycles, _ := c.rise(info, "drm-cycles-"+engine+":")
		if total, isFirst := c.rise(info, "drm-total-cycles-"+engine+":"); cycles.Known() && total.Known() {
			share := 0.0
			if !isFirst && total.Or(0) > 0 {
				share = min(float64(cycles.Or(0))/float64(total.Or(0)*capacity), 1)
			}
			busyUS = busyUS.Max(record.Known(int64(share * float64(elapsed.Microseconds()))))
		}
	}
	return memory, busyUS
}

// rise goes by the highest value so far, since these counters may dip.
func (c *client) rise(info, key string) (_ record.Int, isFirst bool) {
	now, known := quantity(valueOf(info, key)).Get()
	if !known {
		return record.Int{}, false
	}
	before, had := c.highest[key]
	c.highest[key] = max(before, now)
	return record.Known(max(now-before, 0)), !had
}

// quantity reads "12", "12 ns", "12 KiB" or "12 MiB".
func quantity(text string) record.Int {
	number, unit, _ := strings.Cut(strings.TrimSpace(text), " ")
	n, err := strconv.ParseInt(number, 10, 64)
	if err != nil {
		return record.Int{}
	}
	return record.Known(n << map[string]int{"KiB": 10, "MiB": 20}[unit])
}
