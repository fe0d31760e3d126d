package sampler

import (
	"time"

	"github.com/acctd/acctd/record"
)

// hugeFaults tells how many of a task's page faults can have mapped a huge page. Processes and v1
// cgroups do not count those, so it goes by the count of the whole host. The zero value allows none.
type hugeFaults struct{ atStart record.Int }

// startHugeFaults is called when a task begins. Tasks that begin together share one read.
func startHugeFaults(h *host) hugeFaults { return hugeFaults{h.hugeFaultCount(5 * time.Millisecond)} }

// mostFaultedIn returns the most anonymous memory, up to limit, that so many faults can have brought in.
// The result is loose if the host had more than enough huge faults to reach the limit.
func (f hugeFaults) mostFaultedIn(limit int64, faults record.Int, h *host) (bytes int64, loose bool) {
	small := smallPageBytes(faults.Or(maxNumber), h)
	if small >= limit {
		return limit, false
	}
	room := (limit - small) / h.hugePageBytes
	var huge int64
	if before, ok := f.atStart.Get(); ok && room > 0 {
		huge = max(h.hugeFaultCount(0).Or(before)-before, 0)
	}
	return small + min(huge, room)*h.hugePageBytes, huge > room
}

func smallPageBytes(pages int64, h *host) int64 {
	return min(pages, maxNumber/h.pageBytes) * h.pageBytes
}
