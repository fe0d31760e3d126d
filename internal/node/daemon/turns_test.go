package daemon

import (
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/quota"
	"github.com/acctd/acctd/internal/node/wire"
)

// No turn ends by itself here, so a query that kept its turn while it waited would block the next for good.
func TestWaitingQueriesHoldNoTurn(t *testing.T) {
	lanes := newLanes()
	lanes.queries.MaxTurn = time.Hour
	entered := make(chan struct{})
	s := &server{log: slog.New(slog.DiscardHandler), access: new(access), lanes: lanes, handlers: map[wire.Op]handler{
		wire.OpTasks: querying(&lanes.queries, func(_ context.Context, c *call) (any, error) {
			entered <- struct{}{}
			return nil, c.row(strings.Repeat("more than a socket holds", 1<<18))
		}),
		wire.OpSteps: querying(&lanes.queries, func(ctx context.Context, c *call) (any, error) {
			entered <- struct{}{}
			c.caller().WhileWaiting(func() { <-ctx.Done() })
			return nil, nil
		}),
		wire.OpStatus: querying(&lanes.queries, func(context.Context, *call) (any, error) { return nil, nil }),
	}}
	s.access.set(rules{maxConnectionsPerUser: quota.Unlimited})
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := wire.Listen(socket)
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() { s.serve(t.Context(), listener) })

	for _, op := range []wire.Op{wire.OpTasks, wire.OpSteps} {
		conn, err := wire.Dial(socket)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if err := conn.WriteLine([]byte(`{"v":1,"op":"` + op + `"}` + "\n")); err != nil {
			t.Fatal(err)
		}
		<-entered
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := (client.Client{Socket: socket}).Status(ctx); err != nil {
			t.Fatalf("behind a waiting %s: %v", op, err)
		}
	}
}

func TestQueriesGiveWayWhileTasksStart(t *testing.T) {
	lanes := newLanes()
	start := func(outcome error) {
		c := &call{turn: newTurn(t.Context(), wire.Peer{UID: 1})}
		defer c.turn.end()
		_, _ = lanes.starting(func(context.Context, *call) (any, error) { return nil, outcome })(t.Context(), c)
	}
	start(errGaveUp)
	afterRefusal := lanes.queryShare()
	began := time.Now()
	start(nil)
	afterStart := lanes.queryShare()
	if afterRefusal != quietQueryShare || (afterStart != busyQueryShare && time.Since(began) < busyFor) {
		t.Errorf("queries get %v of a core after a refusal, and %v after a start", afterRefusal, afterStart)
	}
}
