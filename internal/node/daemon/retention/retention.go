// Package retention keeps the daemon's store within its limits of age and size.
package retention

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/store"
)

const pruneInterval = 10 * time.Minute

// Limits says how much the store may hold. A zero field sets no limit.
type Limits struct {
	Age   time.Duration
	Bytes int64
}

// Pruner removes the records that are past the limits. The store spares those that a sink has not had yet.
type Pruner struct {
	store   *store.Store
	log     *slog.Logger
	limits  atomic.Pointer[Limits]
	changed chan struct{}
}

// New returns a Pruner, which does nothing before [Pruner.Run].
func New(records *store.Store, log *slog.Logger, limits Limits) *Pruner {
	p := &Pruner{store: records, log: log, changed: make(chan struct{}, 1)}
	p.limits.Store(&limits)
	return p
}

// SetLimits replaces the limits, and has the store pruned at once. It does not wait for that.
func (p *Pruner) SetLimits(limits Limits) {
	p.limits.Store(&limits)
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// Run prunes the store at once, and then regularly until ctx ends.
func (p *Pruner) Run(ctx context.Context) {
	ticks := time.Tick(pruneInterval)
	warned := false
	for {
		undelivered := p.prune(ctx).Undelivered
		if undelivered > 0 && !warned {
			p.log.Warn("records are kept past retention until the sinks have them", "records", undelivered)
		}
		warned = undelivered > 0
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		case <-p.changed:
		}
	}
}

func (p *Pruner) prune(ctx context.Context) store.Pruned {
	limits := p.limits.Load()
	retention := store.Retention{MaxBytes: limits.Bytes}
	if limits.Age > 0 {
		retention.Before = time.Now().Add(-limits.Age)
	}
	pruned, err := p.store.Prune(ctx, retention)
	if err != nil && ctx.Err() == nil {
		p.log.Warn("cannot prune the store", "error", err)
	}
	if pruned.Tasks+pruned.Steps > 0 {
		p.log.Info("pruned the store", "tasks", pruned.Tasks, "steps", pruned.Steps)
	}
	return pruned
}
