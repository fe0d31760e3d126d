package disposition

import (
	"os"
	"os/signal"
	"syscall"
)

// Caught is a signal that has reached this process.
type Caught struct {
	Number syscall.Signal
	// FromKernel says that no process sent it. The kernel sends the signals of a terminal and of a limit.
	FromKernel bool
	// FromSelf says that this process caused it, as by a write to a closed pipe.
	FromSelf bool
}

// notify calls caught for each of the signals, by way of [os/signal], until stop is called.
func notify(numbers []syscall.Signal, caught func(Caught)) (stop func()) {
	signals, ended := make(chan os.Signal, 64), make(chan struct{})
	for _, number := range numbers {
		signal.Notify(signals, number)
	}
	go func() {
		defer close(ended)
		for number := range signals {
			caught(Caught{Number: number.(syscall.Signal)})
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
		<-ended
	}
}
