package gather

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

// signallingBooks has a signal forwarded while rank 1 is starting.
type signallingBooks struct {
	ownBooks
	Ledger
	signals chan os.Signal
	exits   chan struct{}
}

func (b *signallingBooks) Begin(ctx context.Context, spec StepSpec) (_ Ledger, err error) {
	b.Ledger, err = b.ownBooks.Begin(ctx, spec)
	return b, err
}

func (b *signallingBooks) Adopt(ctx context.Context, spec TaskSpec) (string, error) {
	if spec.Rank == record.Known(1) {
		b.signals <- syscall.SIGUSR1
		<-b.exits
	}
	return b.Ledger.Adopt(ctx, spec)
}

func (b *signallingBooks) Exited(ctx context.Context, id string, exit Exit) error {
	b.exits <- struct{}{}
	return b.Ledger.Exited(ctx, id, exit)
}

func TestSignalReachesARankThatIsStarting(t *testing.T) {
	books := &signallingBooks{ownBooks: ownBooks{newNode(t, Options{}).Gatherer}, signals: make(chan os.Signal), exits: make(chan struct{}, 2)}
	result, err := RunWith(t.Context(), Job{Tasks: 2, Signals: books.signals, TimeLimit: time.Minute, Command: []string{"sleep", "600"}}, books)
	if err != nil || len(result.Tasks) != 2 {
		t.Fatalf("got %+v, %v", result, err)
	}
	for rank, task := range result.Tasks {
		if task.Signal != record.Known(int64(syscall.SIGUSR1)) {
			t.Errorf("rank %d ended as %s, by signal %v", rank, task.State, task.Signal)
		}
	}
}
