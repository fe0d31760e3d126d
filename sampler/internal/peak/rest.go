package peak

// The memory hook slows every page fault of the host, even if it does nothing. So a collector that has no task
// detaches it, and keeps the program and the maps for the next.

import (
	"context"
	"errors"
	"time"

	"github.com/cilium/ebpf"
)

// resting is what a tracker keeps while its memory hook is detached.
type resting struct {
	program *ebpf.Program
	pinned  bool // it was, and will be again
	failed  bool // the last try to wake did
}

// Rest lets go of the memory hook until the next [Tracker.Register], unless some cgroup is tracked. The hook stays
// for as long as another collector holds it.
func (t *Tracker) Rest() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.header == nil || t.rest != nil || !t.hook.canReattach() || len(t.keys()) > 0 {
		return
	}
	info, err := t.link.Info()
	if err != nil {
		return
	}
	program, err := ebpf.NewProgramFromID(info.Program)
	if err != nil {
		return
	}
	t.rest = &resting{program: program, pinned: t.pin.exists()}
	t.pin.leave(func() bool { return len(t.keys()) == 0 })
	_ = t.link.Close()
	t.pin, t.link = nil, nil
}

// wake attaches the hook again. If another collector has a tracker by now, this one joins that in place of its own.
func (t *Tracker) wake() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rest == nil || t.header == nil {
		return nil
	}
	limit := 2 * maxWait
	if t.rest.failed { // else each task of a step would wait anew for a collector that is stuck
		limit = 20 * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	pin := usePin(ctx, t.pinRoot, t.name)
	other, err := joinOrMake(ctx, t.name, pin, func(alone bool) (_ *Tracker, err error) {
		if !alone { // two links of one program would count each page twice
			return nil, errors.New("another collector is stuck in loading the tracker")
		}
		// Entries that are here now are a dead collector's, and have missed all changes since its hook went.
		for _, key := range t.keys() {
			if key&startKey == 0 {
				t.unwatch(key)
			}
			remove(t, entriesMap, key)
		}
		t.link, err = t.hook.attach(t.rest.program)
		return nil, err
	})
	if err != nil {
		t.rest.failed = true
		pin.leave(func() bool { return !pin.exists() })
		return err
	}
	if other != nil {
		_ = t.release()
		t.hook, t.link, t.processLinks, t.maps, t.header, t.slots = other.hook, other.link, other.processLinks, other.maps, other.header, other.slots
	} else {
		_ = t.rest.program.Close()
	}
	t.rest, t.pin = nil, pin
	pin.hold(t.link, t.processLinks)
	return nil
}

// lockAwake takes the read lock of a tracker whose hook is attached.
func (t *Tracker) lockAwake() error {
	for t.mu.RLock(); t.rest != nil; t.mu.RLock() {
		t.mu.RUnlock()
		if err := t.wake(); err != nil {
			return err
		}
	}
	return nil
}
