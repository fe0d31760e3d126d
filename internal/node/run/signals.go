package run

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
)

// CatchSignals catches the signals that a launcher passes on to its tasks, for [gather.Job.Signals].
// If HUP or INT was ignored when the process started, as under nohup, it stays ignored, for the tasks too.
func CatchSignals() (signals chan os.Signal, stop func()) {
	passedOn := []os.Signal{
		syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGTSTP, syscall.SIGCONT,
	}
	signals = make(chan os.Signal, 16)
	signal.Notify(signals, slices.DeleteFunc(passedOn, signal.Ignored)...)
	// A write to a closed standard error must not kill the process between a task's end and its record.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	return signals, func() { signal.Stop(signals) }
}
