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

	"github.com/acctd/acctd/internal/base/launchers"
)

// Options says how to find or load a tracker. Only SelfTest is needed; the others are for tests.
type Options struct {
	// SelfTest tests a tracker that has just been loaded, before anybody else may use it.
	SelfTest func(*Tracker) error

	Hook          Hook   // the only hook to try
	Capacity      int    // the number of entries
	NoCompareSwap bool   // use only the instructions of Linux 5.10
	NoProcesses   bool   // leave out the programs that find ranks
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
	hook    Hook
	name    string
	pinRoot string
	// refusal is why the kernel did not take the programs as they were at first. Only their loader knows it.
	refusal   error
	variables launchers.Table

	mu           sync.RWMutex // guards against closing, not the kernel's data
	link         link.Link    // of the hook
	processLinks []link.Link  // of processPrograms; empty if the kernel refused those
	pin          *pin         // nil if the tracker lives only while somebody has it open
	maps         []int        // descriptors, in the order of mapNames
	rest         *resting     // nil while the hook is attached
	header       *header
	slots        []slot

	sweeping  sync.Mutex
	lastSweep time.Time
}

// Open joins the host's tracker, or else loads and tests one.
func Open(ctx context.Context, o Options) (*Tracker, error) {
	if unsafe.Sizeof(uintptr(0)) != 8 {
		return nil, errors.New("exact peaks need a 64-bit build of acctd")
	}
	o = o.withDefaults()
	name := layoutName(o)
	pin := usePin(ctx, o.PinRoot, name)
	t, err := joinOrMake(ctx, name, pin, func(bool) (*Tracker, error) { return loadTested(o, name) })
	if err != nil {
		pin.leave(func() bool { return !pin.exists() })
		return nil, err
	}
	t.pin, t.pinRoot = pin, o.PinRoot
	t.variables = launchers.NewTable()
	pin.hold(t.link, t.processLinks)
	return t, nil
}

// mapMemory maps the first values of an array map, given its descriptor.
func mapMemory[Value any](fd, count int) ([]Value, error) {
	size := count * int(unsafe.Sizeof(*new(Value)))
	memory, err := unix.MmapPtr(fd, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping the tracker's memory: %w", err)
	}
	return unsafe.Slice((*Value)(memory), count), nil
}

func unmapMemory[Value any](first *Value, count int) error {
	return unix.MunmapPtr(unsafe.Pointer(first), uintptr(count)*unsafe.Sizeof(*first))
}

func mapHeader(fd int) (*header, error) {
	headers, err := mapMemory[header](fd, 1)
	return unsafe.SliceData(headers), err
}

func (t *Tracker) mapSlots() (err error) {
	var info mapInfo
	if err := describe(t.maps[slotsMap], &info); err != nil {
		return err
	}
	t.slots, err = mapMemory[slot](t.maps[slotsMap], int(info.maxEntries))
	return err
}

// Hook returns the hook to which the program is attached.
func (t *Tracker) Hook() Hook {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.hook
}

// Pinned reports whether the tracker would outlive the death of all its users.
func (t *Tracker) Pinned() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.pin.exists() || t.rest != nil && t.rest.pinned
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
	t.pin = nil
	return t.release()
}

// release closes as much of a tracker as has been opened.
func (t *Tracker) release() (err error) {
	if t.link != nil {
		err = t.link.Close()
	}
	if t.rest != nil {
		err, t.rest = t.rest.program.Close(), nil
	}
	for _, l := range t.processLinks {
		err = errors.Join(err, l.Close())
	}
	for _, fd := range t.maps {
		_ = unix.Close(fd)
	}
	if t.header != nil {
		err = errors.Join(err, unmapMemory(t.header, 1))
	}
	if t.slots != nil {
		err = errors.Join(err, unmapMemory(&t.slots[0], len(t.slots)))
	}
	t.header, t.slots = nil, nil
	t.processLinks, t.maps = nil, nil
	return err
}
