package gather

import (
	"testing"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

func TestLauncherDoesNotCountWhatItInheritsFromItsRanks(t *testing.T) {
	for name, c := range map[string]struct {
		cgroup  *hierarchy.Task
		wantCPU int64
	}{
		"measured through /proc": {nil, 40},
		"in a cgroup":            {&hierarchy.Task{}, 100},
	} {
		launcher := &Task{step: &Step{}, cgroup: c.cgroup, meter: newGuardedMeter(nil)}
		for range 2 {
			launcherLink{task: launcher}.chargeRank(nil, sampler.Exit{
				CPUUserUS: record.Known(30), ReadBytes: record.Known(10), WriteBytes: record.Known(80),
			})
		}
		hundred := record.Known(100)
		usage := record.Usage{CPUUserUS: hundred, ReadBytes: hundred, WriteBytes: hundred}
		sample := record.Sample{CPUUserUS: hundred, ReadBytes: hundred}
		subtractChildUsage(new(launcher.meter.childUsage()), &sample, &usage)

		want := record.Usage{CPUUserUS: record.Known(c.wantCPU), ReadBytes: record.Known(80), WriteBytes: record.Known(0)}
		if usage != want || sample != (record.Sample{CPUUserUS: want.CPUUserUS, ReadBytes: want.ReadBytes}) {
			t.Errorf("%s: got %+v and %+v", name, usage, sample)
		}
	}
}
