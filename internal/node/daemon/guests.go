package daemon

import (
	"sync"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// guests knows which launch has joined each step of acctd run. Only the first does. Any later one
// gets a step of its own there, so that two launches do not merge.
type guests struct {
	mu     sync.Mutex
	byStep map[*gather.Step]*guest
}

// guest outlives a restart, in a note under the id of the step that it joined.
type guest struct {
	Key   launchKey `json:"key"`
	Over  bool      `json:"over"` // a rank has come again, and begun the next launch
	ranks map[record.Int]bool
}

// joins reports whether a rank belongs to the first launch inside the step that holds it.
func (g *guests) joins(spec gather.StepSpec, repeat wire.Repeat, rank record.Int, notes *notebook) bool {
	host := spec.Within
	if host == nil {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-host.Done(): // and may have been forgotten already
		return false
	default:
	}
	first := g.byStep[host]
	if first == nil {
		first = &guest{Key: keyOf(spec), ranks: map[record.Int]bool{}}
		g.byStep[host] = first
		notes.save(host.Info().ID, first)
	}
	if first.Over || first.Key != keyOf(spec) {
		return false
	}
	if repeat != "" {
		if first.Over, first.ranks[rank] = first.ranks[rank], true; first.Over {
			notes.save(host.Info().ID, first)
		}
	}
	return !first.Over
}

// resume knows again the guest of a step, if it had one.
func (g *guests) resume(host *gather.Step, ranks func() map[record.Int]bool, notes *notebook) {
	if first := new(guest); notes.load(host.Info().ID, first) {
		first.ranks = ranks()
		g.mu.Lock()
		defer g.mu.Unlock()
		g.byStep[host] = first
	}
}

// forget is for a step that is done.
func (g *guests) forget(host *gather.Step, notes *notebook) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byStep[host] != nil {
		delete(g.byStep, host)
		notes.remove(host.Info().ID)
	}
}
