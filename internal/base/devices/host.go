// Package devices measures what each task and rank does on the node's GPUs.
//
// A [Monitor] reads the devices in goroutines of its own, and keeps an account for each process on each of them.
// A [Task] claims the accounts of its processes and adds them up. It never waits for a device, but briefly at its end.
package devices

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/devices/gpu"
	"github.com/acctd/acctd/internal/base/sysfile"
	"github.com/acctd/acctd/record"
)

// Find returns a reader for each maker whose devices are below root. It opens none of them.
func Find(root, helperPath string) (readers []gpu.Reader) {
	if _, err := os.Stat(filepath.Join(root, "dev/nvidiactl")); err == nil {
		readers = append(readers, &nvidia{path: cmp.Or(helperPath, helperBeside())})
	}
	if amd := findAMD(root); amd != nil {
		readers = append(readers, amd)
	}
	if intel := findIntel(root); intel != nil {
		readers = append(readers, intel)
	}
	return readers
}

// powerMeter gives the energy of a PCI device from its hwmon files.
type powerMeter struct {
	dir     string
	counter gpu.Counter
}

func findPowerMeter(device string) (meter powerMeter) {
	if dirs, _ := filepath.Glob(filepath.Join(device, "hwmon/hwmon*")); len(dirs) > 0 {
		meter.dir = dirs[0]
	}
	return meter
}

// energyUJ falls back on the power now for a device that counts no energy.
func (p *powerMeter) energyUJ(elapsed time.Duration) record.Int {
	if p.dir == "" {
		return record.Int{}
	}
	if uj := p.counter.Since(sysfile.Number(p.dir, "energy1_input")); uj.Known() {
		return uj
	}
	if microwatts, known := cmp.Or(sysfile.Number(p.dir, "power1_average"), sysfile.Number(p.dir, "power1_input")).Get(); known {
		return record.Known(int64(float64(microwatts) * elapsed.Seconds()))
	}
	return record.Int{}
}

// valueOf finds a key in lines such as "key value", "key:\tvalue" or "KEY=value".
func valueOf(text, keyAndSeparator string) string {
	for line := range strings.Lines(text) {
		if value, has := strings.CutPrefix(line, keyAndSeparator); has {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func pciAddress(device string) string {
	return valueOf(sysfile.Text(device, "uevent"), "PCI_SLOT_NAME=")
}

// stopwatch gives the time between the reads of one period of use.
type stopwatch struct{ last time.Time }

func (s *stopwatch) lap(request gpu.Request) (elapsed time.Duration, first bool) {
	now := time.Now()
	if first = s.last.UnixMicro() < request.SinceUS || s.last.IsZero(); !first {
		elapsed = now.Sub(s.last)
	}
	s.last = now
	return elapsed, first
}
