//go:build amd64 || arm64

package disposition

import (
	"os"
	"syscall"
	"testing"
	"time"
)

func TestCatchTakesWhatTheRuntimeDoesNotOffer(t *testing.T) {
	numbers := []syscall.Signal{syscall.SIGPROF, syscall.SIGPIPE, 34}
	caught := make(chan Caught, 1)
	before := currentHandler(syscall.SIGPROF)
	stop := Catch(numbers, func(signal Caught) { caught <- signal })
	for _, number := range numbers {
		if err := syscall.Kill(os.Getpid(), number); err != nil {
			t.Fatal(err)
		}
		select {
		case got := <-caught:
			if want := (Caught{Number: number, FromSelf: true}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("signal %d was not caught", number)
		}
	}
	stop()
	if currentHandler(syscall.SIGPROF) != before {
		t.Error("the runtime did not get its handler back")
	}
}
