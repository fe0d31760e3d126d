// Package energy measures what a node's processors and memory use, through RAPL, and shares it among the steps.
package energy

import (
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/internal/base/sysfile"
	"github.com/acctd/acctd/record"
)

// readInterval is far less than the minutes after which a counter wraps, whatever the time between polls.
const readInterval = 20 * time.Second

// Meter is that of one node. It reads nothing while no step is open.
type Meter struct {
	Root string // the directory that holds sys and proc

	mu     sync.Mutex
	zones  func() []*zone
	steps  int
	timer  *time.Timer
	polled time.Time
	now    reading
	leftUJ int64 // of the node's energy since it last had no step, what no step has got
}

type reading struct {
	at               time.Time
	energyUJ, busyUS int64 // the second is the CPU time of the whole node
}

type zone struct {
	dir          string
	wrapUJ, last record.Int
}

// findZones takes the packages and their memory. All other zones are part of those, or overlap them.
func findZones(root string) (zones []*zone) {
	dirs, _ := filepath.Glob(filepath.Join(root, "sys/class/powercap/intel-rapl:*"))
	for _, dir := range dirs {
		name := sysfile.Text(dir, "name")
		if (strings.HasPrefix(name, "package") || name == "dram") && sysfile.Number(dir, "energy_uj").Known() {
			zones = append(zones, &zone{dir: dir, wrapUJ: sysfile.Number(dir, "max_energy_range_uj")})
		}
	}
	return zones
}

// Zones counts the counters that this process can read. Only root can read any.
func Zones(root string) int { return len(findZones(root)) }

// read brings m.now up to date. The caller holds m.mu.
func (m *Meter) read() {
	m.now.at = time.Now()
	for _, z := range m.zones() {
		uj, known := sysfile.Number(z.dir, "energy_uj").Get()
		if !known {
			continue
		}
		rise := uj - z.last.Or(uj)
		if rise < 0 { // if its range is unknown, what it has counted since the wrap is a lower bound
			rise = max(rise+z.wrapUJ.Or(0), uj)
		}
		z.last, m.now.energyUJ, m.leftUJ = record.Known(uj), m.now.energyUJ+rise, m.leftUJ+rise
	}
	if fs, err := procfs.NewFS(filepath.Join(m.Root, "proc")); err == nil {
		if stat, err := fs.Stat(); err == nil {
			m.now.busyUS = int64(1e6 * (stat.CPUTotal.User + stat.CPUTotal.Nice + stat.CPUTotal.System))
		}
	}
}

func (m *Meter) readInTime() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.steps > 0 {
		m.read()
		m.timer.Reset(readInterval)
	}
}

// Share is one step's part. A nil Share is that of a node without RAPL.
type Share struct {
	meter    *Meter
	last     reading
	cpuUS    int64
	uj       int64
	nodeUJ   int64 // over the same time
	finished bool
}

// Open begins a step's share.
func (m *Meter) Open() *Share {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.zones == nil {
		m.zones = sync.OnceValue(func() []*zone { return findZones(m.Root) })
	}
	if len(m.zones()) == 0 {
		return nil
	}
	m.read()
	if m.steps++; m.steps == 1 {
		m.leftUJ, m.timer = 0, time.AfterFunc(readInterval, m.readInTime)
	}
	return &Share{meter: m, last: m.now}
}

// Poll adds the energy since the last poll, given the step's CPU time so far. Steps that are polled with one time
// share a reading.
func (s *Share) Poll(now time.Time, cpuUS record.Int) {
	if s == nil {
		return
	}
	m := s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.finished {
		return
	}
	if !now.Equal(m.polled) {
		m.polled = now
		m.read()
	}
	used, elapsedUS := m.now.energyUJ-s.last.energyUJ, m.now.at.Sub(s.last.at).Microseconds()
	own := max(cpuUS.Or(s.cpuUS)-s.cpuUS, 0)
	// The node's own housekeeping, and the ticks in which its CPU time is counted, do not make it shared.
	busy := m.now.busyUS - s.last.busyUS
	others := busy - own
	if m.steps == 1 && others <= busy/20+elapsedUS/10+50_000 {
		others = 0
	}
	// The small weight that each step has gives idle ones equal shares.
	weight := float64(elapsedUS)/1000 + 1
	part := (float64(own) + weight) / (float64(own+max(others, 0)) + weight*float64(m.steps))
	uj := min(int64(part*float64(used)), m.leftUJ)
	m.leftUJ, s.uj, s.nodeUJ = m.leftUJ-uj, s.uj+uj, s.nodeUJ+used
	s.last, s.cpuUS = m.now, s.cpuUS+own
}

// Joules returns the share so far, and whether it is less than all that the node has used.
func (s *Share) Joules() (_ record.Int, shared bool) {
	if s == nil {
		return record.Int{}, false
	}
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	return record.Known(s.uj / 1e6), s.uj < s.nodeUJ-s.nodeUJ/100
}

// Close ends the share. Its figure stays.
func (s *Share) Close() {
	if s == nil {
		return
	}
	m := s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if !s.finished {
		s.finished = true
		if m.steps--; m.steps == 0 {
			m.timer.Stop()
		}
	}
}
