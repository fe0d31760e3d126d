package sampler

import (
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestSleepingGroupIsReadOnceAndAWakingMemberIsNoticed(t *testing.T) {
	s, paths := New(Options{MaxHeld: 100}), testenv.NewCgroup(t)
	step := newTask(t, s, paths, Target{Group: true})
	sleeper := newTask(t, s, paths.Child(t, "task_0"), Target{Parent: step.Meter}).work("anon=2", "hold=600000")
	waker := newTask(t, s, paths.Child(t, "task_1"), Target{Parent: step.Meter})
	waker.start("/bin/sh", "-c", `kill -STOP $$; exec "$0" anon=16 hold=600000`, testenv.Workload(t))
	awaitIdleGroup := func() (sample record.Sample) {
		testenv.Await(t, "the tasks' own counters to go unread", func() bool {
			now := time.Now()
			sleeper.cpu.seen, waker.cpu.seen = false, false // a read would set this, and find the task busy
			sleeper.cpu.idle, waker.cpu.idle = true, true
			sleeper.Poll(now)
			sample = waker.Poll(now)
			step.Poll(now)
			return !sleeper.cpu.seen && !waker.cpu.seen && step.Idle()
		})
		return sample
	}
	sleeper.awaitSleep(2 * mebibyte)
	within(t, "the memory before", awaitIdleGroup().RSSBytes, 0, 2*mebibyte)

	waker.await("the memory", func(s record.Sample) bool {
		_ = waker.cmd.Process.Signal(syscall.SIGCONT)
		return s.RSSBytes.Or(0) > 15*mebibyte
	})
	awaitIdleGroup()
	usage, _ := step.Usage()
	within(t, "the step's peak", usage.MaxRSSBytes, 18*mebibyte, 2*mebibyte)

	for _, m := range []*task{step, sleeper, waker} {
		m.Close()
	}
	if held := s.budget.held.Load(); held != 0 {
		t.Errorf("%d descriptors are still held", held)
	}
}
