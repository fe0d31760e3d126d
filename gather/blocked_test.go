package gather

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

const blockedTasks = 64

// Each blocked final poll ends after readTimeout and is counted as missed. A healthy task that had
// waited behind even one of them would therefore find that count above zero.
func TestManyBlockedTasksDelayNoOtherRecord(t *testing.T) {
	n := newNode(t, Options{Interval: MinInterval})
	healthy, healthyChild := adoptWaiting(t, n, StepSpec{StepKey: keyOf(NewJobID())}, []string{"true"})
	hungStep, err := n.Begin(t.Context(), StepSpec{StepKey: keyOf(NewJobID())})
	if err != nil {
		t.Fatal(err)
	}
	entered, unblock := new(atomic.Int64), make(chan struct{})
	exits := map[*Task]Exit{}
	for rank := range int64(blockedTasks) {
		task, child := adoptInto(t, hungStep, rank, []string{"true"})
		task.meter.use(time.Minute, func(m meter) { task.meter.meter = blockedMeter{m, entered, unblock} })
		exits[task] = runToEnd(t, child)
	}
	testenv.Await(t, "all reads to block", func() bool { return entered.Load() == blockedTasks })
	healthyExit := runToEnd(t, healthyChild)

	for task, exit := range exits {
		task.Exited(exit)
	}
	healthy.Exited(healthyExit)
	endStep(t, healthy.step)
	if missed := n.Health().MissedFinalPolls; missed > 0 {
		t.Errorf("the healthy step ended only after %d blocked polls had timed out", missed)
	}
	close(unblock)
	endStep(t, hungStep)
	if tasks := n.storedTasks(); len(tasks) != blockedTasks+1 {
		t.Errorf("%d records, want %d", len(tasks), blockedTasks+1)
	}
}

// The tests below run on a simulated clock, so their times are exact.

func TestStalledWorkGivesUpItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := newKernelSlots()
		unblock := make(chan struct{})
		for range blockedTasks {
			go slots.run(func() { <-unblock })
		}
		synctest.Wait()
		began := time.Now()
		slots.run(func() {})
		if waited := time.Since(began); waited > 5*stallAfter {
			t.Errorf("waited %v behind %d blocked removals", waited, blockedTasks)
		}
		close(unblock)
		synctest.Wait()

		// Now that nothing is stalled, work runs two at a time again.
		began = time.Now()
		var all sync.WaitGroup
		for range 100 {
			all.Go(func() { slots.run(func() { time.Sleep(time.Millisecond) }) })
		}
		all.Wait()
		if took := time.Since(began); took != 50*time.Millisecond {
			t.Errorf("100 pieces of 1 ms took %v, want 50 ms", took)
		}
	})
}

func TestStalledWorkTakesLimitedThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := newKernelSlots()
		unblock := make(chan struct{})
		defer close(unblock)
		var entered atomic.Int64
		for range 2 * maxKernelThreads {
			go slots.run(func() {
				entered.Add(1)
				<-unblock
			})
		}
		time.Sleep(time.Minute)
		if entered.Load() != maxKernelThreads {
			t.Errorf("%d are in the kernel, want %d", entered.Load(), maxKernelThreads)
		}
	})
}

// slowMeter is a meter whose reads take a given time.
type slowMeter struct {
	meter
	takes time.Duration
}

func (m slowMeter) Poll(now time.Time) record.Sample {
	time.Sleep(m.takes)
	return record.Sample{At: record.At(now)}
}

func (slowMeter) Idle() bool                          { return false }
func (slowMeter) Usage() (record.Usage, record.Flags) { return record.Usage{}, record.Task{}.Flags }

func TestManySlowMetersDelayARoundLittle(t *testing.T) {
	for _, takes := range []time.Duration{stallAfter - time.Millisecond, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			var meters []polled
			for range blockedTasks {
				meters = append(meters, newGuardedMeter(slowMeter{takes: takes}))
			}
			healthy := newGuardedMeter(slowMeter{})
			p := &poller{stall: time.NewTimer(stallAfter)}
			began := time.Now()
			p.readAll(append(meters, healthy), began)
			if took := time.Since(began); took > time.Second || healthy.latestSample().At != record.At(began) {
				t.Errorf("with reads of %v the round took %v, and gave %+v", takes, took, healthy.latestSample())
			}
			time.Sleep(takes) // for the blocked readers to return
		})
	}
}
