package gather

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/record"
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
	var seen record.Int // unknown, so that the first alarm is always looked into
	for alarm.Await(ctx) == nil {
		now := time.Now()
		before := seen
		// The event can come before the kernel has picked its victim, so look twice.
		for _, pause := range [...]time.Duration{5 * time.Millisecond, 100 * time.Millisecond} {
			if sleep(ctx, pause) != nil {
				return
			}
			// On cgroup v1 the alarm also rings as each task's cgroup is removed, and that is not worth a read of all.
			seen = hostOOMKills()
			if seen.Known() && seen == before {
				continue
			}
			for _, task := range s.Tasks() {
				task.meter.checkOOM(now, oomCheckLimit)
			}
		}
	}
}

// hostOOMKills returns the number of OOM kills on the whole host since its boot.
func hostOOMKills() record.Int {
	text, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(text), "\noom_kill ")
	var kills int64
	if _, err := fmt.Sscan(rest, &kills); err != nil {
		return record.Int{}
	}
	return record.Known(kills)
}
