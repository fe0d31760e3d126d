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
	charge := func() {
		task.rereadAt, task.nextCharge = time.Time{}, now
		task.Poll(now)
	}
	polls := map[string]func(){"idle": func() { task.Poll(now) }, "active": active, "idle charge": charge}
	for name, poll := range polls {
		if n := testing.AllocsPerRun(100, poll); n > 0 {
			t.Errorf("an %s poll makes %v allocations", name, n)
		}
	}
}

// A poll leaves out the sources whose interval has not passed, so this calls each of them.
func TestNoSourceAllocates(t *testing.T) {
	task := cgroupTask(t).work("crowd=1,0", "sleepers=20", "anon=2", "hold=600000")
	task.awaitSleep(2 * mebibyte)
	p := poll{now: time.Now(), buffer: task.beginReading(), usage: new(record.Usage), sample: new(record.Sample)}
	defer task.endReading(p.buffer)
	for _, scheduled := range task.sources {
		if n := testing.AllocsPerRun(100, func() { scheduled.read(p) }); n > 0 {
			t.Errorf("a read of %T makes %v allocations", scheduled.source, n)
		}
	}
	if !p.usage.RunDelayUS.Known() || !p.usage.ReadBytes.Known() {
		t.Errorf("the sources read only %+v", p.usage)
	}
}
