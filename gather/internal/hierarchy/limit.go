package hierarchy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Errors of [Step.Limit].
var (
	ErrNoMemoryCgroup = errors.New("the step has no memory cgroup")
	ErrSwapUnlimited  = errors.New("the kernel does not account swap; boot it with swapaccount=1")
)

// Limit caps the step's memory plus swap. With [ErrSwapUnlimited], memory alone is capped.
func (s *Step) Limit(bytes int64) error {
	d, ok := s.self.find(memory)
	if !ok || s.watched {
		return ErrNoMemoryCgroup
	}
	return d.with(func(file *os.File) error {
		limit, swapFile := limitV1, "memory.memsw.limit_in_bytes"
		if d.Roles.has(unified) {
			limit, swapFile = limitV2, "memory.swap.max"
		}
		swapCounts := hasFile(file, swapFile)
		if err := limit(file, bytes, swapCounts); err != nil {
			return err
		}
		var host unix.Sysinfo_t
		if !swapCounts && unix.Sysinfo(&host) == nil && host.Totalswap > 0 {
			return ErrSwapUnlimited
		}
		return nil
	})
}

func limitV1(file *os.File, bytes int64, withSwap bool) error {
	handle, err := v1Handle(file, memory)
	if err != nil {
		return err
	}
	// Two calls: the kernel refuses a limit on both that is below the limit on memory.
	err = handle.Update(&specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: &bytes}})
	if err == nil && withSwap {
		err = handle.Update(&specs.LinuxResources{Memory: &specs.LinuxMemory{Swap: &bytes}})
	}
	return err
}

// limitV2 allows no swap, since v2 has no limit on the sum.
func limitV2(file *os.File, bytes int64, withSwap bool) error {
	handle, err := v2Handle(file, "/")
	if err != nil {
		return err
	}
	limits := &cgroup2.Memory{Max: &bytes}
	if withSwap {
		limits.Swap = new(int64)
	}
	return handle.Update(&cgroup2.Resources{Memory: limits})
}

// OOMAlarm tells when a step runs out of memory.
type OOMAlarm struct {
	file *os.File
	v2   bool
	seen string
}

// OOMAlarm returns an alarm for the step, which the caller closes.
func (s *Step) OOMAlarm() (*OOMAlarm, error) {
	d, ok := s.self.find(memory)
	if !ok {
		return nil, ErrNoMemoryCgroup
	}
	alarm := &OOMAlarm{v2: d.Roles.has(unified)}
	return alarm, d.with(func(file *os.File) error {
		fd, err := openOOMEvents(file, alarm.v2)
		if err != nil {
			return err
		}
		_ = unix.SetNonblock(fd, true) // so that the runtime's poller waits, and no thread does
		alarm.file = os.NewFile(uintptr(fd), d.Path)
		alarm.triggered(uintptr(fd))
		s.alarm.Store(alarm)
		return nil
	})
}

// include has the alarm also ring when a leaf reaches its own limit, which may be its copy of the step's.
// Cgroup v1 tells only the cgroup whose limit it was, and those below it. It also rings when the leaf is removed.
func (a *OOMAlarm) include(leaf group) {
	d, ok := leaf.find(memory)
	if a == nil || a.v2 || !ok {
		return
	}
	conn, err := a.file.SyscallConn()
	if err != nil {
		return
	}
	control, err := unix.Openat(int(d.parent.Fd()), d.name()+"/memory.oom_control", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(control)
	_ = conn.Control(func(events uintptr) {
		_ = writeFile(d.parent, d.name()+"/cgroup.event_control", fmt.Sprint(events, control))
	})
}

func openOOMEvents(file *os.File, v2 bool) (int, error) {
	if v2 {
		return unix.Openat(int(file.Fd()), "memory.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	handle, err := v1Handle(file, memory)
	if err != nil {
		return 0, err
	}
	fd, err := handle.OOMEventFD()
	return int(fd), err
}

// Await returns nil at the next OOM event. On v1 that is a moment before the kernel picks its victim,
// and it may also return when nothing has happened.
func (a *OOMAlarm) Await(ctx context.Context) error {
	conn, err := a.file.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = a.file.SetReadDeadline(time.Now()) })()
	return conn.Read(a.triggered)
}

func (a *OOMAlarm) triggered(fd uintptr) bool {
	var buffer [256]byte
	if !a.v2 {
		_, err := unix.Read(int(fd), buffer[:8])
		return err == nil
	}
	// The lines before these count brushes with the limit, which are not kills.
	n, _ := unix.Pread(int(fd), buffer[:], 0)
	_, counts, _ := strings.Cut(string(buffer[:max(n, 0)]), "oom_kill")
	changed := counts != a.seen
	a.seen = counts
	return changed
}

// Close frees the alarm.
func (a *OOMAlarm) Close() { _ = a.file.Close() }
