//go:build !amd64 && !arm64

package disposition

import (
	"slices"
	"syscall"
)

// Catch calls caught for each of the signals, from any goroutine, until stop is called. On this
// architecture it cannot catch SIGPROF, 32 and 34, and cannot tell who sent a signal. It takes those that
// the process can cause for its own.
func Catch(numbers []syscall.Signal, caught func(Caught)) (stop func()) {
	own := []syscall.Signal{syscall.SIGPIPE, syscall.SIGXFSZ}
	return notify(numbers, func(signal Caught) {
		signal.FromSelf = slices.Contains(own, signal.Number)
		caught(signal)
	})
}
