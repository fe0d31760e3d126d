package sampler

import (
	"fmt"
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

func TestWaitsAreTimed(t *testing.T) {
	// Each phase lasts for some seconds, and uses so much of one CPU, of which so much is inside MPI.
	type phase struct {
		seconds  int
		cpu, mpi float64
	}
	var restart phase
	for _, c := range []struct {
		name   string
		phases []phase
		want   string
	}{
		{"work with much waiting", []phase{{100, 1, 0.9}}, ""},
		{"a short sleep", []phase{{5, 1, 0}, {9, 0, 0}}, ""},
		{"a sleep", []phase{{5, 1, 0}, {11, 0, 0}}, "asleep from 5s"},
		{"with a timer that ticks", []phase{{5, 1, 0}, {30, 0, 0}, {1, 0.02, 0}, {3, 0, 0}}, "asleep from 5s"},
		{"a checkpoint in an old job", []phase{{3000, 1, 0}, {200, 1, 1}}, ""},
		{"a hang in it", []phase{{3000, 1, 0}, {310, 1, 1}}, "spinning from 50m0s"},
		{"a sample that is misread", []phase{{5, 1, 0}, {20, 1, 1}, {1, 1, 0.8}, {2, 1, 1}}, "spinning from 5s"},
		{"work on a crowded CPU", []phase{{60, 0.03, 0}}, ""},
		{"one thread works while 63 spin", []phase{{100, 64, 63.0 / 64}}, ""},
		{"a restart in a hang", []phase{{5, 1, 0}, {20, 1, 1}, restart, {1, 1, 0.8}, {2, 1, 1}}, "spinning from 5s"},
		{"a checkpoint after a restart", []phase{{3000, 1, 0}, restart, {200, 1, 1}}, ""},
		{"it goes on", []phase{{5, 1, 0}, {100, 1, 1}, {1, 1, 0}}, ""},
	} {
		var timer waitTimer
		zero, start := record.Known(0), time.Unix(1e9, 0)
		usage, now := record.Usage{CPUUserUS: zero, CPUSystemUS: zero, MPIUS: zero, OpenMPUS: zero}, start
		timer.observe(now, &usage, nil, nil)
		for _, p := range c.phases {
			if p == restart {
				timer = waitTimer{}
				timer.resume(&usage)
				timer.observe(now, &usage, nil, nil)
			}
			for range p.seconds {
				now = now.Add(time.Second)
				usage.CPUUserUS = usage.CPUUserUS.Add(record.Known(int64(1e6 * p.cpu)))
				usage.MPIUS = usage.MPIUS.Add(record.Known(int64(1e6 * p.cpu * p.mpi)))
				timer.observe(now, &usage, nil, nil)
			}
		}
		got := string(usage.Waiting)
		if usage.WaitingSince.Known() {
			got += fmt.Sprint(" from ", usage.WaitingSince.Time().Sub(start))
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
