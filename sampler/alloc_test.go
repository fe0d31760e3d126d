// The race detector's pointer checks move buffers to the heap.
//go:build !race

package sampler

import (
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

func TestSteadyPollDoesNotAllocate(t *testing.T) {
	task := cgroupTask(t).work("crowd=1,0", "anon=2", "hold=600000")
	task.awaitSleep(2 * mebibyte)
	now := time.Now()
	active := func() {
		task.cpu.seen = false
		task.Poll(now)
	}
	active()
	active()
	for name, poll := range map[string]func(){"idle": func() { task.Poll(now) }, "active": active} {
		if n := testing.AllocsPerRun(100, poll); n > 0 {
			t.Errorf("an %s poll makes %v allocations", name, n)
		}
	}
}

func TestRunDelayDoesNotAllocate(t *testing.T) {
	task := cgroupTask(t).work("crowd=1,0", "sleepers=20", "anon=2", "hold=600000")
	task.awaitSleep(2 * mebibyte)
	source := openRunDelay(task.Meter, Target{})
	p := poll{usage: new(record.Usage)}
	if n := testing.AllocsPerRun(100, func() { source.read(p) }); n > 0 || !p.usage.RunDelayUS.Known() {
		t.Errorf("a read makes %v allocations, and gives %q", n, p.usage.RunDelayUS)
	}
}
