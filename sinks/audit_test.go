package sinks

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// auditedServer can lose records, and can drop all that it is given.
type auditedServer struct {
	fakeServer
	dropsAll bool
}

func (a *auditedServer) Lacks(_ context.Context, task record.Task) (bool, error) {
	stored, _ := a.got()
	return a.dropsAll || !slices.ContainsFunc(stored.Tasks, func(t record.Task) bool { return t.ID == task.ID }), nil
}

func (a *auditedServer) restoreTo(tasks int) {
	a.with(func() { a.stored.Tasks = a.stored.Tasks[:tasks] })
}

func (a *auditedServer) distinct() int {
	stored, _ := a.got()
	ids := map[string]bool{}
	for _, task := range stored.Tasks {
		ids[task.ID] = true
	}
	return len(ids)
}

func rewinds(p *process) int64 {
	for _, loss := range p.store.Losses() {
		if loss.Kind == store.LostInSink {
			return loss.Times
		}
	}
	return 0
}

func TestRestoredServerIsGivenAllAgain(t *testing.T) {
	for name, notice := range map[string]func(*process){
		"at the next write": func(p *process) { p.finish(5, 6); time.Sleep(time.Minute) },
		"by a flush":        (*process).mustFlush,
		"while idle":        func(*process) { time.Sleep(2 * idleAuditInterval) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &auditedServer{fakeServer: fakeServer{content: Records}}
				p := startWith(t, t.TempDir(), server)
				p.finish(0, 5)
				p.mustFlush()
				time.Sleep(time.Minute)
				server.restoreTo(2)
				notice(p)
				if got := server.distinct(); got < 5 || rewinds(p) != 1 {
					t.Errorf("the server has %d tasks after %d rewinds", got, rewinds(p))
				}
			})
		})
	}
}

func TestServerThatKeepsNothingIsNotFloodedAndHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &auditedServer{fakeServer: fakeServer{content: Records}, dropsAll: true}
		p := startWith(t, t.TempDir(), server)
		for rank := range 100 {
			p.finish(rank, rank+1)
			time.Sleep(10 * time.Second)
		}
		if got := server.distinct(); got != 100 || rewinds(p) > 12 {
			t.Errorf("the server was given %d tasks, in %d rewinds", got, rewinds(p))
		}
	})
}
