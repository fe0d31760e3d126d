package waits

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	stackBytes = 512
	// A sample has a header, the kind of registers, the instruction pointer, the size of the stack's copy,
	// the copy, and how much of that is filled. Each but the copy has 8 bytes.
	pointerAt   = 16
	stackAt     = 32
	sampleBytes = stackAt + stackBytes + 8
)

// pointerRegister is the instruction pointer's number in the kernel's perf_regs.h.
func pointerRegister() (int, bool) {
	switch runtime.GOARCH {
	case "amd64":
		return 8, true
	case "arm64", "ppc64le":
		return 32, true
	}
	return 0, false
}

// timer interrupts one thread after each period of its CPU time, and leaves a sample in a ring. The mapping
// of the ring keeps it going, so it takes no descriptor.
type timer struct{ mapped []byte }

// startTimer makes a ring that holds at least so many samples. Thread 0 is the calling one.
func startTimer(thread int, period time.Duration, samples int) (timer, error) {
	register, ok := pointerRegister()
	if !ok {
		return timer{}, errors.New("acctd cannot sample on " + runtime.GOARCH)
	}
	// Samples that land in the kernel are wanted too, since a wait over TCP is nearly all there. They have
	// the registers with which the program entered it.
	attributes := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: uint64(period),
		Sample_type:      unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER,
		Sample_regs_user: 1 << register, Sample_stack_user: stackBytes,
	}
	attributes.Size = uint32(unsafe.Sizeof(attributes))
	fd, err := unix.PerfEventOpen(&attributes, thread, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return timer{}, fmt.Errorf("perf_event_open: %w", err)
	}
	defer unix.Close(fd)
	page := os.Getpagesize()
	pages := 1 << bits.Len(uint(samples*sampleBytes/page))
	mapped, err := unix.Mmap(fd, 0, (1+pages)*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return timer{}, fmt.Errorf("cannot lock memory for samples (ulimit -l): %w", err)
	}
	return timer{mapped}, nil
}

func (t timer) stop() { _ = unix.Munmap(t.mapped) }

// sample is where a thread was. Its pointer is 0 if the thread had left its program for good.
type sample struct {
	pointer  uint64
	stack    []byte
	inKernel bool
}

// drain calls visit for each sample since the last call, and reports whether the ring was too small for all.
func (t timer) drain(visit func(sample)) (full bool) {
	control := (*unix.PerfEventMmapPage)(unsafe.Pointer(&t.mapped[0]))
	ring := t.mapped[os.Getpagesize():]
	size := uint64(len(ring))
	head := atomic.LoadUint64(&control.Data_head)
	full = head-control.Data_tail+2*sampleBytes > size
	for tail := control.Data_tail; tail < head; {
		entry := ring[tail%size:]
		kind, mode := binary.NativeEndian.Uint32(entry), binary.NativeEndian.Uint16(entry[4:])
		length := int(binary.NativeEndian.Uint16(entry[6:]))
		if length == 0 {
			break
		}
		tail += uint64(length)
		if kind != unix.PERF_RECORD_SAMPLE {
			continue
		}
		if length > len(entry) { // it goes on at the ring's start
			entry = slices.Concat(entry, ring[:length-len(entry)])
		}
		found := sample{inKernel: mode&unix.PERF_RECORD_MISC_CPUMODE_MASK == unix.PERF_RECORD_MISC_KERNEL}
		if length >= sampleBytes {
			filled := min(binary.NativeEndian.Uint64(entry[stackAt+stackBytes:]), stackBytes)
			found.pointer, found.stack = binary.NativeEndian.Uint64(entry[pointerAt:]), entry[stackAt:stackAt+filled]
		}
		visit(found)
	}
	atomic.StoreUint64(&control.Data_tail, head)
	return full
}

// Check returns why this process cannot sample, or nil.
func Check() error {
	probe, err := startTimer(0, time.Hour, 1)
	switch {
	case err == nil:
		probe.stop()
	case errors.Is(err, unix.EACCES) && os.Geteuid() != 0:
		level, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
		return fmt.Errorf("kernel.perf_event_paranoid is %s, so only root may sample", strings.TrimSpace(string(level)))
	}
	return err
}
