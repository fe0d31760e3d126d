// Package disposition reads and sets what a signal does to this process, where os/signal cannot.
//
// Its main job is to tell which signals were ignored when the process started. A batch script that
// runs `trap "" USR1` relies on its programs inheriting that, and a rank that lost it would be killed.
// The Go runtime replaces nearly all inherited dispositions before any Go code runs, and
// [os/signal.Ignored] knows only of HUP, INT and the few signals that the runtime leaves alone.
// Without cgo, no code of ours can run earlier.
//
// # The risk
//
// The runtime saves the inherited dispositions in a private table, fwdSig in runtime/signal_unix.go.
// [IgnoredAtStart] finds that table in the memory of the process. It depends on three things that Go
// does not promise:
//
//   - The table is an array with one word for each signal, from 0 to 64.
//   - [os/signal.Notify] saves in it the handler that it replaces.
//   - The linker orders variables by size, so the table lies close to one of ours that has its size.
//
// The search reads through /proc/self/mem and never writes, so a change in Go cannot make it crash or
// corrupt anything. It can make the search fail, and ranks would then lose most ignored signals. The
// tests of this package fail in that case, for the test binary and for acctd itself, and name the
// cause. Run them before a release is built with a new version of Go.
package disposition

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// LastSignal is the highest signal number. [IgnoredAtStart] uses it for its search, and cannot report it.
const LastSignal = 64

// The kernel's SIG_DFL and SIG_IGN, and the size of its sigset_t.
const (
	defaultHandler = 0
	ignoreHandler  = 1
	signalSetBytes = 8
)

// sigaction is the kernel's struct of that name. Its first word is the handler.
type sigaction [4]uintptr

// SetIgnored has the kernel ignore a signal, without telling the Go runtime. Unlike
// [os/signal.Ignore], it works for every signal. Use it just before an exec, which keeps it.
func SetIgnored(number syscall.Signal) { setHandler(number, ignoreHandler) }

// SetDefault gives a signal the kernel's default action, without telling the Go runtime. Use it to
// die of a signal that the runtime would otherwise handle.
func SetDefault(number syscall.Signal) { setHandler(number, defaultHandler) }

func setHandler(number syscall.Signal, handler uintptr) {
	action := sigaction{handler}
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION,
		uintptr(number), uintptr(unsafe.Pointer(&action)), 0, signalSetBytes, 0, 0)
}

func currentHandler(number syscall.Signal) uintptr {
	var action sigaction
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION,
		uintptr(number), 0, uintptr(unsafe.Pointer(&action)), signalSetBytes, 0, 0)
	return action[0]
}
