package exec

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	lastSignal = 64
	sigIgnore  = 1
)

// handlerTable has the shape of the table in which the Go runtime keeps the handlers that it found.
type handlerTable [lastSignal + 1]uintptr

// landmark is never written. The linker orders variables by size, so that table lies close to it.
var landmark handlerTable

// ignoredAtStart returns the signals that the launcher had set to be ignored. A batch script relies
// on that when it shields itself from USR1, and a rank that lost it would be killed.
//
// The runtime overwrites all but a few before any of our code runs, and has no call that tells what
// they were. So we have it put a mark in its table, and look for the mark. Should a new runtime keep
// them differently, we find nothing, and the result is only those that it left alone.
func ignoredAtStart() []syscall.Signal {
	const mark = 0x5ca1ab1e
	probe := syscall.Signal(lastSignal) // nobody sends it, so nothing will call the mark
	signal.Ignore(probe)
	setHandler(probe, mark)
	unused := make(chan os.Signal, 1)
	signal.Notify(unused, probe) // saves the handler that it replaces
	setHandler(probe, 0)
	defer signal.Stop(unused)

	table := findTable(mark)
	var ignored []syscall.Signal
	for number := syscall.Signal(1); number < lastSignal; number++ {
		if table[number] == sigIgnore || handlerOf(number) == sigIgnore {
			ignored = append(ignored, number)
		}
	}
	return ignored
}

// findTable reads through the kernel, which reports a bad address where a pointer would crash.
func findTable(mark uintptr) (table handlerTable) {
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return table
	}
	defer memory.Close()
	words := make([]uintptr, 2048)
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), len(words)*int(unsafe.Sizeof(mark)))
	_, _ = memory.ReadAt(bytes, int64(uintptr(unsafe.Pointer(&landmark)))-int64(len(bytes)/2))
	// After exec a handler is either the default or "ignore".
	if at := slices.Index(words, mark); at >= lastSignal && slices.Max(words[at-lastSignal:at]) <= sigIgnore {
		copy(table[:], words[at-lastSignal:at])
	}
	return table
}

// sigaction is the kernel's struct, whose first word is the handler.
type sigaction [4]uintptr

func setHandler(number syscall.Signal, handler uintptr) {
	action := sigaction{handler}
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), uintptr(unsafe.Pointer(&action)), 0, signalSetBytes, 0, 0)
}

func handlerOf(number syscall.Signal) uintptr {
	var action sigaction
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), 0, uintptr(unsafe.Pointer(&action)), signalSetBytes, 0, 0)
	return action[0]
}
