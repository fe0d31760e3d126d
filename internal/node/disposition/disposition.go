// Package disposition reads and sets what a signal does to this process, where os/signal cannot.
//
// [Catch] catches the signals that the Go runtime does not offer, and says who sent each.
//
// [IgnoredAtStart] tells which signals were ignored when the process started. A batch script that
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
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// LastSignal is the highest signal number.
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

// RaiseWithDefault has a signal do to this process what it does by default: end it, or stop it. If the
// process lives on, the signal gets its handler back.
func RaiseWithDefault(number syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := swapAction(number, &sigaction{defaultHandler})
	defer swapAction(number, &before)
	var mask unix.Sigset_t
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, &mask)
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), number)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil)
}

func setHandler(number syscall.Signal, handler uintptr) { swapAction(number, &sigaction{handler}) }

func currentHandler(number syscall.Signal) uintptr { return swapAction(number, nil)[0] }

// swapAction returns what a signal does, and replaces that unless action is nil.
func swapAction(number syscall.Signal, action *sigaction) (before sigaction) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number),
		uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&before)), signalSetBytes, 0, 0)
	return before
}
