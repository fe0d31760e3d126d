package gather

import (
	"context"
	"sync"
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

// kernelSlots bounds the threads that wait in the kernel for tasks that have ended. Thousands of tasks
// can end at once, and each would take a thread only to queue for the kernel's one cgroup lock.
type kernelSlots chan struct{}

func newKernelSlots() kernelSlots { return make(kernelSlots, 2) }

// run waits for a free slot, and runs work in it.
func (s kernelSlots) run(work func()) {
	s <- struct{}{}
	defer func() { <-s }()
	work()
}
