package peak

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// loadTested tries each hook until one loads and passes the self-test. Whether a function is inlined
// depends on the kernel's build, so a hook can attach and still see only some changes, or none.
func loadTested(o Options, name string) (*Tracker, error) {
	types := btf.NewCache()
	if _, err := types.Kernel(); err != nil {
		return nil, fmt.Errorf("exact peaks need a kernel built with CONFIG_DEBUG_INFO_BTF, and /sys mounted: %w", err)
	}
	var reasons []string
	for i, h := range hooks() {
		if o.Hook != "" && o.Hook != h {
			continue
		}
		t, err := loadHook(o, name, h, types)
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
	return nil, fmt.Errorf("no eBPF hook works on this kernel; exact peaks need the eBPF of Linux 5.10 or later, "+
		"CONFIG_BPF_EVENTS and CAP_PERFMON, and do not work with lockdown=confidentiality (%s)", strings.Join(reasons, "; "))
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

// loadHook loads the programs, and attaches them. If the kernel refuses them, it tries without the instruction
// that Linux 5.10 lacks, and then without those that find ranks.
func loadHook(o Options, name string, h Hook, types *btf.Cache) (*Tracker, error) {
	kernel, _ := types.Kernel()
	if _, err := kernel.AnyTypeByName(h.target()); errors.Is(err, btf.ErrNotFound) && h != Kprobe {
		return nil, errors.New("this kernel has no such hook")
	}
	var loaded *ebpf.Collection
	var refusal error
	for _, givenUp := range []Options{{}, {NoCompareSwap: true}, {NoProcesses: true}, {NoCompareSwap: true, NoProcesses: true}} {
		try := o
		try.NoCompareSwap = o.NoCompareSwap || givenUp.NoCompareSwap
		try.NoProcesses = o.NoProcesses || givenUp.NoProcesses
		spec, err := hostSpec(try, name, h, kernel)
		if err != nil {
			return nil, err
		}
		loaded, err = ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Cache: types})
		if err == nil {
			defer loaded.Close()
			t := &Tracker{hook: h, name: name, refusal: refusal}
			if err := t.attach(loaded); err != nil {
				return nil, errors.Join(err, t.release())
			}
			return t, nil
		}
		refusal = err
		if errors.Is(err, unix.EPERM) {
			break
		}
	}
	return nil, refusal
}

// attach completes a new tracker, and lists its maps and links in the header for those who join it.
func (t *Tracker) attach(loaded *ebpf.Collection) (err error) {
	if err := t.useCollection(loaded); err != nil {
		return err
	}
	if t.link, err = t.hook.attach(loaded.Programs[t.hook.program()]); err != nil {
		return err
	}
	for i, key := range processPrograms() {
		program := loaded.Programs[key]
		if program == nil {
			return nil
		}
		var l link.Link
		if key == bpfProgOnEachThread {
			l, err = link.AttachIter(link.IterOptions{Program: program})
		} else {
			l, err = link.AttachTracing(link.TracingOptions{Program: program})
		}
		if err != nil {
			return err
		}
		t.processLinks = append(t.processLinks, l)
		info, err := l.Info()
		if err != nil {
			return err
		}
		t.header.Links[i] = uint32(info.ID)
	}
	return nil
}

// useCollection gives a tracker its own descriptors of the maps that have just been loaded.
func (t *Tracker) useCollection(loaded *ebpf.Collection) (err error) {
	if t.header, err = mapHeader(loaded.Maps[headerMap].FD()); err != nil {
		return err
	}
	for i, key := range mapNames() {
		fd, err := unix.FcntlInt(uintptr(loaded.Maps[key].FD()), unix.F_DUPFD_CLOEXEC, 3)
		if err != nil {
			return err
		}
		t.maps = append(t.maps, fd)
		var info mapInfo
		if err := describe(fd, &info); err != nil {
			return err
		}
		t.header.Maps[i] = info.id
	}
	return t.mapSlots()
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
