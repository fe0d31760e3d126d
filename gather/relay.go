package gather

import (
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
)

// Relay catches the signals of a program that stands in for its job, and whose process group the tasks share.
type Relay interface {
	// Start is called before a job's first process starts, and stop after its last one has ended.
	Start() (stop func())
	// Signals returns the signals that have reached this process. The receiver closes Done of each.
	Signals() <-chan RelayedSignal
	// Flush returns when the signals that have been sent to the process group so far are done.
	Flush()
	// Ignored returns the signals that this process inherited as ignored. The tasks inherit that, and
	// such a signal is passed on but does not cancel the job.
	Ignored() []syscall.Signal
}

// RelayedSignal is a signal that has reached this process.
type RelayedSignal struct {
	Number syscall.Signal
	At     time.Time
	// ToGroup says that it was sent to our whole process group, and FromTerminal that the terminal sent it.
	ToGroup, FromTerminal bool
	// Done is closed once the signal has been passed on.
	Done chan<- struct{}
}

// ownSignal is a signal that nobody sent to this process.
func ownSignal(number syscall.Signal) RelayedSignal { return RelayedSignal{Number: number} }

// reached reports whether a child has had the signal from its sender.
func (s RelayedSignal) reached(child *launch.Process) bool {
	return s.ToGroup && child.Born.Before(s.At) && child.InOurGroup()
}

// noRelay is the relay of a job that has none.
type noRelay struct{}

func (noRelay) Start() (stop func())          { return func() {} }
func (noRelay) Signals() <-chan RelayedSignal { return nil }
func (noRelay) Flush()                        {}
func (noRelay) Ignored() []syscall.Signal     { return nil }

// describe says what can be known of a signal from [Job.Signals]: one that a keyboard can send while we
// have the terminal has probably gone to our whole group.
func (p *plan) describe(signal os.Signal) RelayedSignal {
	number, _ := signal.(syscall.Signal)
	described := RelayedSignal{Number: number, At: time.Now()}
	if number == syscall.SIGINT || number == syscall.SIGQUIT || number == syscall.SIGTSTP {
		foreground, err := unix.IoctlGetUint32(int(p.Stdin.Fd()), unix.TIOCGPGRP)
		described.ToGroup = err == nil && int(foreground) == unix.Getpgrp()
	}
	return described
}

// cancels reports whether a signal cancels the job.
func (p *plan) cancels(signal syscall.Signal) bool {
	cancelling := []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}
	return slices.Contains(cancelling, signal) && !slices.Contains(p.Relay.Ignored(), signal)
}

// wantsOwnGroups reports whether each task gets a process group of its own. With a relay they do only if
// no cgroup tells whose an orphan is and there is no terminal to lose, since the group then tells it.
func (p *plan) wantsOwnGroups(step StepInfo) bool {
	if p.Relay == (noRelay{}) {
		return true
	}
	return p.Tasks > 1 && step.Source == record.Procfs && !hasTerminal()
}

func hasTerminal() bool {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	_ = unix.Close(fd)
	return true
}

// isOurTerminal reports whether a file is the controlling terminal of this process.
func isOurTerminal(file *os.File) bool {
	_, err := unix.IoctlGetUint32(int(file.Fd()), unix.TIOCGPGRP)
	return err == nil
}
