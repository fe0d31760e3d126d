package peak

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// loadTested tries each hook until one loads and passes the self-test. Whether a function is inlined
// depends on the kernel's build, so a hook can attach and still see only some changes, or none.
func loadTested(o Options, name string) (*Tracker, error) {
	types := btf.NewCache()
	spec, err := types.Kernel()
	if err != nil {
		return nil, fmt.Errorf("exact peaks need a kernel built with CONFIG_DEBUG_INFO_BTF, and /sys mounted: %w", err)
	}
	k, err := readKernel(spec)
	if err != nil {
		return nil, err
	}
	var reasons []string
	for i, h := range hooks() {
		if o.Hook != "" && o.Hook != h {
			continue
		}
		t, err := loadHook(o, name, k, h, types)
		if errors.Is(err, unix.EPERM) {
			if os.Geteuid() != 0 {
				return nil, denied()
			}
			err = unix.EPERM // without the library's guess at the cause
		}
		if err == nil {
			err = o.SelfTest(t)
			if err == nil {
				atomic.StoreUint64(&t.header.Tested, uint64(i+1))
				return t, nil
			}
			_ = t.Close()
			if !errors.Is(err, ErrSelfTest) {
				return nil, err
			}
		}
		reason, _, _ := strings.Cut(err.Error(), "\n")
		reasons = append(reasons, fmt.Sprintf("%s: %s", h, reason))
	}
	return nil, fmt.Errorf("no eBPF hook works on this kernel; exact peaks need Linux 5.10 or later with "+
		"CONFIG_BPF_EVENTS, CAP_PERFMON and no lockdown (%s)", strings.Join(reasons, "; "))
}

// ErrSelfTest is what Options.SelfTest wraps when the tracker's figures were wrong, and the next hook
// should be tried.
var ErrSelfTest = errors.New("failed its self-test")

func denied() error {
	if os.Geteuid() == 0 {
		return errors.New("the kernel refuses eBPF even to root; " +
			"in a container, grant CAP_SYS_ADMIN and allow the bpf system call")
	}
	return errors.New("exact peaks need root, or CAP_BPF and CAP_PERFMON; " +
		"run as root, or through a running acctd serve")
}

func loadHook(o Options, name string, k kernel, h Hook, types *btf.Cache) (*Tracker, error) {
	loaded, err := loadObjects(o, name, k, h, types)
	if _, refused := errors.AsType[*ebpf.VerifierError](err); refused && !o.NoCompareSwap {
		o.NoCompareSwap = true
		loaded, err = loadObjects(o, name, k, h, types)
	}
	if err != nil {
		return nil, err
	}
	defer loaded.Close()
	t := &Tracker{hook: h, name: name}
	if t.link, err = h.attach(loaded.Programs[name]); err != nil {
		return nil, err
	}
	if err := t.mapSlots(loaded.Maps[slotsMap].FD(), loaded.Maps[entriesMap].FD()); err != nil {
		return nil, errors.Join(err, t.link.Close())
	}
	return t, nil
}

func loadObjects(o Options, name string, k kernel, h Hook, types *btf.Cache) (*ebpf.Collection, error) {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, err
	}
	program, err := h.programSpec()
	if err != nil {
		return nil, err
	}
	program.Name, program.Instructions = name, assemble(k, h, cpus, !o.NoCompareSwap)
	return ebpf.NewCollectionWithOptions(collectionSpec(program, cpus, o.Capacity),
		ebpf.CollectionOptions{Cache: types})
}

func collectionSpec(program *ebpf.ProgramSpec, cpus, capacity int) *ebpf.CollectionSpec {
	slots := &ebpf.MapSpec{
		Name: slotsMap, Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE,
		KeySize: 4, ValueSize: uint32(headerSize + cpus*slotSize), MaxEntries: 1,
	}
	entries := &ebpf.MapSpec{
		Name: entriesMap, Type: ebpf.Hash, Flags: unix.BPF_F_NO_PREALLOC,
		KeySize: 8, ValueSize: uint32(unsafe.Sizeof(entry{})), MaxEntries: uint32(capacity),
	}
	if program.Type != ebpf.Tracing { // before 6.1 the kernel warns about a kprobe whose map allocates on demand
		entries.Flags = 0
	}
	return &ebpf.CollectionSpec{
		Programs: map[string]*ebpf.ProgramSpec{program.Name: program},
		Maps:     map[string]*ebpf.MapSpec{slotsMap: slots, entriesMap: entries},
	}
}

// liftMemoryLock raises the limit that kernels before 5.11 charge BPF objects to. Tasks inherit
// limits, so it must be put back.
func liftMemoryLock() (restore func()) {
	var old unix.Rlimit
	unlimited := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	if unix.Prlimit(0, unix.RLIMIT_MEMLOCK, &unlimited, &old) != nil || old == unlimited {
		return func() {}
	}
	return func() { _ = unix.Prlimit(0, unix.RLIMIT_MEMLOCK, &old, nil) }
}
