//go:build amd64 || arm64

package disposition

import (
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// infoBytes is how much of a siginfo_t the handler copies: as far as the pid of the sender.
const infoBytes = 24

// signalInfo is the start of the kernel's siginfo_t.
type signalInfo struct {
	number, _, code, _ int32
	sender             int32 // if a process sent it
	_                  uint32
}

// fromKernel is the kernel's SI_KERNEL.
const fromKernel = 0x80

// handlerFD is the pipe to which the handler writes. It is set once, before the handler is first installed.
var handlerFD uintptr //nolint:unused // the assembly reads it

// handlerAddress returns the address of a signal handler, written in assembly, that makes one system call:
// write(handlerFD, info, infoBytes).
func handlerAddress() uintptr

// infoPipe returns the end from which the handler's writes are read. The pipe is never closed, since a
// handler that is still running would write to whatever file got its descriptor next.
var infoPipe = sync.OnceValues(func() (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	handlerFD = uintptr(ends[1])
	return os.NewFile(uintptr(ends[0]), "signals"), nil
})

// Catch calls caught for each of the signals, from any goroutine, until stop is called. Only one call can
// be in force at a time.
//
// It has a handler of its own because [os/signal] cannot catch SIGPROF, 32 and 34, which is the SIGRTMIN of
// glibc. Nor does that package tell who sent a signal, keep their order, or count real-time signals.
func Catch(numbers []syscall.Signal, caught func(Caught)) (stop func()) {
	pipe, err := infoPipe()
	if err != nil {
		return notify(numbers, caught)
	}
	// The runtime needs these for faults of its own. It passes on those that another process sends.
	faults := []syscall.Signal{unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSYS}
	var handled, notified []syscall.Signal
	for _, number := range numbers {
		if slices.Contains(faults, number) {
			notified = append(notified, number)
		} else {
			handled = append(handled, number)
		}
	}
	if slices.Contains(handled, unix.SIGPIPE) {
		// Otherwise the runtime ends the process when a write to its standard output or error fails.
		signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	}
	stopNotifying := notify(notified, caught)
	restore := installHandler(handled)
	ended := make(chan struct{})
	_ = pipe.SetReadDeadline(time.Time{})
	go func() {
		defer close(ended)
		unblock(handled)
		readInfos(pipe, caught)
	}()
	return func() {
		restore()
		_ = pipe.SetReadDeadline(time.Now())
		<-ended
		stopNotifying()
	}
}

// installHandler gives the handler the flags, mask and way back that the runtime's own has.
func installHandler(numbers []syscall.Signal) (restore func()) {
	action := swapAction(unix.SIGSEGV, nil)
	action[0] = handlerAddress()
	before := make([]sigaction, len(numbers))
	for i, number := range numbers {
		before[i] = swapAction(number, &action)
	}
	return func() {
		for i, number := range numbers {
			swapAction(number, &before[i])
		}
	}
}

// unblock lets in the signals that the process inherited as blocked. If there are any, the calling goroutine
// keeps its thread for good, so that children still inherit the mask from all other threads.
func unblock(numbers []syscall.Signal) {
	runtime.LockOSThread()
	var wanted, blocked unix.Sigset_t
	for _, number := range numbers {
		wanted.Val[0] |= 1 << (number - 1)
	}
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &wanted, &blocked)
	if wanted.Val[0]&blocked.Val[0] == 0 {
		runtime.UnlockOSThread()
	}
}

func readInfos(pipe *os.File, caught func(Caught)) {
	var info signalInfo
	for {
		if _, err := io.ReadFull(pipe, (*[infoBytes]byte)(unsafe.Pointer(&info))[:]); err != nil {
			return
		}
		caught(Caught{
			Number:     syscall.Signal(info.number),
			FromKernel: info.code == fromKernel,
			FromSelf:   info.code <= 0 && int(info.sender) == os.Getpid(),
		})
	}
}
