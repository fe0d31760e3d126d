package gather

import (
	"context"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
)

// oomCheckLimit is how long the check for an OOM kill waits for a meter that is busy.
const oomCheckLimit = 100 * time.Millisecond

// watchOOMKills has the OOM kills in a step with a memory limit dated by the kernel's event, which is
// far closer than the next poll of a long interval.
func watchOOMKills(s *Step) {
	alarm, err := s.cgroups.dirs.OOMAlarm()
	if err != nil {
		return
	}
	started := s.workers.spawn(func() {
		defer alarm.Close()
		dateOOMKills(s.workers.ctx, s, alarm)
	})
	if !started {
		alarm.Close()
	}
}

func dateOOMKills(ctx context.Context, s *Step, alarm *hierarchy.OOMAlarm) {
	for alarm.Await(ctx) == nil {
		now := time.Now()
		// The event can come before the kernel has picked its victim, so look twice.
		for _, pause := range [...]time.Duration{5 * time.Millisecond, 100 * time.Millisecond} {
			if sleep(ctx, pause) != nil {
				return
			}
			for _, task := range s.Tasks() {
				task.meter.checkOOM(now, oomCheckLimit)
			}
		}
	}
}
