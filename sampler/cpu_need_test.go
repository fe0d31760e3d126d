package sampler

import (
	"slices"
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

func TestNeededCPUs(t *testing.T) {
	type phase struct {
		seconds, threads int
		load             threadLoad
	}
	for name, c := range map[string]struct {
		phases   []phase
		spinning float64 // the share of the CPU time
		want     int64
	}{
		"bursts within a poll":        {[]phase{{100, 2, threadLoad{0.5, 0.5}}}, 0, 2},
		"a pool that warms up":        {[]phase{{1, 64, threadLoad{0.1, 0.1}}, {1000, 1, threadLoad{1, 1}}}, 0, 1},
		"threads that wait for a CPU": {[]phase{{100, 8, threadLoad{0.25, 1}}}, 0, 8},
		"seven of eight only spin":    {[]phase{{100, 8, threadLoad{1, 1}}}, 7.0 / 8, 1},
		"they spin half of the time":  {[]phase{{100, 8, threadLoad{1, 1}}}, 3.5 / 8, 8},
	} {
		var n cpuNeed
		now, usedUS := time.Now(), 0.0
		n.begin(now, record.Known(0))
		for _, p := range c.phases {
			n.loads = slices.Repeat([]threadLoad{p.load}, p.threads)
			for range p.seconds {
				now, usedUS = now.Add(time.Second), usedUS+1e6*p.load.ran*float64(p.threads)
				n.add(now, time.Second, record.Known(int64(usedUS)))
			}
		}
		usage := record.Usage{
			CPUUserUS: record.Known(int64(usedUS)), CPUSystemUS: record.Known(0), OpenMPUS: record.Known(int64(c.spinning * usedUS)),
		}
		if got := n.cpus(&usage); got != record.Known(c.want) {
			t.Errorf("%s: got %s, want %d", name, got, c.want)
		}
	}
}
