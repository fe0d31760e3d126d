package disposition

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"unsafe"
)

const (
	// marker is a handler address that no real code has. The search looks for it.
	marker = 0x5ca1ab1e
	// searchWords is the size of the memory around searchCenter that is searched.
	searchWords = 2048
)

// handlerTable has the shape of the table in which the Go runtime saves the inherited handlers.
type handlerTable [LastSignal + 1]uintptr

// searchCenter is never read or written. Only its address is used: it has the size of the runtime's
// table, so the linker puts the two close together.
var searchCenter handlerTable

// IgnoredAtStart returns, in order, the signals that this process inherited as ignored. Call it before
// the program ignores any signal itself, and not from two goroutines at once.
//
// An error means that the runtime's table was not found. The result is then still valid, but holds only
// the signals that the runtime leaves ignored, such as HUP and INT.
func IgnoredAtStart() ([]syscall.Signal, error) {
	table, err := findTable()
	var ignored []syscall.Signal
	for number := syscall.Signal(1); number <= LastSignal; number++ {
		if table[number] == ignoreHandler || currentHandler(number) == ignoreHandler {
			ignored = append(ignored, number)
		}
	}
	return ignored, err
}

// markTable has the runtime write the marker into the last word of its table. The marker is the handler
// of the last signal for a moment. Nobody sends that signal, so the kernel never jumps to it.
func markTable() {
	const number = syscall.Signal(LastSignal)
	signal.Ignore(number) // The runtime saves a handler only for a signal that it is not handling.
	setHandler(number, marker)
	unused := make(chan os.Signal, 1)
	signal.Notify(unused, number)
	setHandler(number, defaultHandler)
	signal.Stop(unused)
}

// findTable returns a copy of the table as it was before it was marked. It reads through the kernel, which
// returns an error for an address that is not mapped, where a pointer would crash the process.
func findTable() (table handlerTable, _ error) {
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return table, fmt.Errorf("cannot search for the Go runtime's table of signal handlers: %w", err)
	}
	defer memory.Close()
	words := readAroundCenter(memory)
	markTable()
	end := slices.Index(readAroundCenter(memory), marker)
	if end < LastSignal {
		return table, errors.New("the Go runtime's table of signal handlers has moved or is no longer written")
	}
	// After an exec, every handler is either the default or "ignore".
	handlers := words[end-LastSignal : end+1]
	if slices.Max(handlers[:LastSignal]) > ignoreHandler {
		return table, errors.New("the Go runtime's table of signal handlers has an unknown layout")
	}
	copy(table[:], handlers)
	return table, nil
}

func readAroundCenter(memory *os.File) []uintptr {
	words := make([]uintptr, searchWords)
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), len(words)*int(unsafe.Sizeof(words[0])))
	start := int64(uintptr(unsafe.Pointer(&searchCenter))) - int64(len(bytes)/2)
	_, _ = memory.ReadAt(bytes, start) // A short read leaves zeros, and may still hold the table.
	return words
}
