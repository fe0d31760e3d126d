package gather

import (
	"context"
	"sync"
	"time"
)

// workerGroup owns goroutines. The gatherer has one group, and each step has one within that.
type workerGroup struct {
	ctx    context.Context // ends when the group stops; its goroutines must then return
	cancel context.CancelFunc
	outer  *workerGroup // nil for the gatherer's

	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

func newWorkerGroup(ctx context.Context) *workerGroup {
	w := &workerGroup{}
	w.ctx, w.cancel = context.WithCancel(ctx)
	return w
}

// subgroup returns a group that can be stopped alone, and whose goroutines also belong to w.
func (w *workerGroup) subgroup() *workerGroup {
	inner := newWorkerGroup(w.ctx)
	inner.outer = w
	return inner
}

// spawn runs work in a goroutine, unless the group has stopped. It reports whether it did.
func (w *workerGroup) spawn(work func()) bool {
	if !w.add() {
		return false
	}
	go func() {
		defer w.done()
		work()
	}()
	return true
}

func (w *workerGroup) add() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped || (w.outer != nil && !w.outer.add()) {
		return false
	}
	w.running.Add(1)
	return true
}

func (w *workerGroup) done() {
	w.running.Done()
	if w.outer != nil {
		w.outer.done()
	}
}

// stop ends the group's context, and waits for its goroutines.
func (w *workerGroup) stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	w.cancel()
	w.running.Wait()
}

const (
	// usualSlots is how many kernel slots there are while no work has stalled.
	usualSlots = 2
	// maxNewThreads is the most threads that are sent into the kernel together because others have stalled.
	maxNewThreads = 64
	// maxKernelThreads keeps us far from the 10,000 threads at which Go ends a program.
	maxKernelThreads = 1024
)

// kernelSlots bounds the threads that wait in the kernel for tasks that have ended. Thousands of tasks
// can end at once, and each would take a thread only to queue for the kernel's one cgroup lock.
//
// Work that takes longer than stallAfter has stalled, and may never return. It gives up its slot, and adds
// another for as long as it lasts. Tasks tend to hang together, on one dead mount, and the slots then
// double until those behind them get through.
type kernelSlots = *slotQueue

// slotQueue is the state of the [kernelSlots].
type slotQueue struct {
	mu      sync.Mutex
	working int // work that holds a slot
	stalled int
	waiting []chan struct{} // oldest first; each is closed when its work gets a slot
}

func newKernelSlots() kernelSlots { return new(slotQueue) }

// run waits for a free slot, and runs work in it.
func (q *slotQueue) run(work func()) {
	admitted := make(chan struct{})
	q.update(func() { q.waiting = append(q.waiting, admitted) })
	<-admitted
	stall := time.AfterFunc(stallAfter, func() {
		q.update(func() {
			q.working--
			q.stalled++
		})
	})
	work()
	if stall.Stop() {
		q.update(func() { q.working-- })
	} else {
		q.update(func() { q.stalled-- })
	}
}

// update makes a change under the lock, and then admits the work for which there are slots.
func (q *slotQueue) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	slots := min(usualSlots+max(q.stalled, 0), maxNewThreads, maxKernelThreads-q.stalled)
	for len(q.waiting) > 0 && q.working < slots {
		q.working++
		close(q.waiting[0])
		q.waiting = q.waiting[1:]
	}
}
