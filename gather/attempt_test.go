package gather

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

// signallingLedger has a signal forwarded while rank 1 is starting.
type signallingLedger struct {
	localStep
	g       *Gatherer
	signals chan os.Signal
	exits   chan struct{}
}

func (l *signallingLedger) Begin(ctx context.Context, spec StepSpec) (_ Ledger, err error) {
	l.step, err = l.g.Begin(ctx, spec)
	return l, err
}

func (l *signallingLedger) Adopt(ctx context.Context, spec TaskSpec) (string, error) {
	if spec.Rank == record.Known(1) {
		l.signals <- syscall.SIGUSR1
		<-l.exits
	}
	return l.localStep.Adopt(ctx, spec)
}

func (l *signallingLedger) Exited(ctx context.Context, id string, exit Exit) error {
	l.exits <- struct{}{}
	return l.localStep.Exited(ctx, id, exit)
}

func TestSignalReachesARankThatIsStarting(t *testing.T) {
	ledger := &signallingLedger{
		g: newNode(t, Options{}).Gatherer, signals: make(chan os.Signal), exits: make(chan struct{}, 2),
	}
	result, err := RunWith(t.Context(), Job{Tasks: 2, Signals: ledger.signals, TimeLimit: time.Minute, Command: []string{"sleep", "600"}}, ledger)
	if err != nil || len(result.Tasks) != 2 {
		t.Fatalf("got %+v, %v", result, err)
	}
	for rank, task := range result.Tasks {
		if task.Signal != record.Known(int64(syscall.SIGUSR1)) {
			t.Errorf("rank %d ended as %s, by signal %v", rank, task.State, task.Signal)
		}
	}
}
