package peak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Options says how to find or load a tracker. Only SelfTest is needed; the others are for tests.
type Options struct {
	// SelfTest tests a tracker that has just been loaded, before anybody else may use it.
	SelfTest func(*Tracker) error

	Hook          Hook   // the only hook to try
	Capacity      int    // the number of entries
	NoCompareSwap bool   // use only the instructions of Linux 5.10
	Namespace     string // trackers of different namespaces are not shared
	PinRoot       string // where a BPF filesystem may be mounted
}

func (o Options) withDefaults() Options {
	o.Capacity = cmp.Or(o.Capacity, maxEntries)
	o.PinRoot = cmp.Or(o.PinRoot, "/sys/fs/bpf")
	return o
}

// Tracker is one collector's handle on the host's tracker. Its methods may be called concurrently, and
// after Close they find no entries.
type Tracker struct {
	hook Hook
	name string

	mu      sync.RWMutex // guards against closing, not the kernel's data
	link    link.Link
	pin     *pin // nil if the tracker lives only while somebody has it open
	entries int
	mapped  []byte // the slots map: the header, then a slot for each CPU
	header  *header
	slots   []slot

	sweeping  sync.Mutex
	lastSweep time.Time
}

// Open joins the host's tracker, or else loads and tests one.
func Open(ctx context.Context, o Options) (*Tracker, error) {
	if unsafe.Sizeof(uintptr(0)) != 8 {
		return nil, errors.New("exact peaks need a 64-bit build of acctd")
	}
	o = o.withDefaults()
	name, err := layoutName(o)
	if err != nil {
		return nil, err
	}
	pin := usePin(ctx, o.PinRoot, name)
	t, err := joinOrLoad(ctx, o, name, pin)
	if err != nil {
		pin.leave(func() bool { return !pin.exists() })
		return nil, err
	}
	t.pin = pin
	pin.hold(t.link)
	return t, nil
}

// mapSlots completes a tracker from the descriptors of its maps. It keeps neither.
func (t *Tracker) mapSlots(slots, entries int) error {
	var info mapInfo
	if err := describe(slots, &info); err != nil {
		return err
	}
	size := int(info.valueSize)
	memory, err := unix.Mmap(slots, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("mapping the tracker's memory: %w", err)
	}
	if t.entries, err = unix.FcntlInt(uintptr(entries), unix.F_DUPFD_CLOEXEC, 3); err != nil {
		return errors.Join(err, unix.Munmap(memory))
	}
	t.mapped, t.header = memory, (*header)(unsafe.Pointer(&memory[0]))
	t.slots = unsafe.Slice((*slot)(unsafe.Pointer(&memory[headerSize])), (size-headerSize)/slotSize)
	return nil
}

// Hook returns the hook to which the program is attached.
func (t *Tracker) Hook() Hook { return t.hook }

// Pinned reports whether the tracker would outlive the death of all its users.
func (t *Tracker) Pinned() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.pin.exists()
}

// Close lets go of the tracker. The last user removes it, unless it still has an entry for a cgroup
// that exists: that is some dead collector's task, and whoever finishes the record will need it.
func (t *Tracker) Close() error {
	return t.close(func() bool {
		_, err := t.sweep()
		return err == nil && len(t.keys()) == 0
	})
}

// Detach lets go of the tracker, and leaves it pinned as it is.
func (t *Tracker) Detach() error { return t.close(func() bool { return !t.pin.exists() }) }

func (t *Tracker) close(unneeded func() bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.header == nil {
		return nil
	}
	t.pin.leave(unneeded)
	err := errors.Join(t.link.Close(), unix.Close(t.entries), unix.Munmap(t.mapped))
	t.pin = nil
	t.entries = -1
	t.mapped = nil
	t.header, t.slots = nil, nil
	return err
}
