package sinks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Target is a sink with what delivery must know of it.
type Target struct {
	Sink
	Name    string        // of its cursor; a new name starts with all that the store holds
	Address string        // shown in messages; it must hold no secret
	Timeout time.Duration // for one write; 30 s if zero
}

// Delivery feeds sinks from one store. Any number of processes may each have one for the same store
// and sinks: only one at a time writes to a sink.
type Delivery struct {
	workers []*worker
}

// New registers the sinks with the store, which from then on keeps what they have not received. It waits
// for neither the store nor a server. With a nil log, nothing is logged.
func New(from *store.Store, log *slog.Logger, targets ...Target) (*Delivery, error) {
	if err := checkTargets(targets); err != nil {
		return nil, err
	}
	log = cmp.Or(log, slog.New(slog.DiscardHandler))
	d := &Delivery{}
	for _, target := range targets {
		target.Timeout = cmp.Or(target.Timeout, 30*time.Second)
		w, err := newWorker(from, target, log.With("sink", target.Name, "address", target.Address))
		if err != nil {
			return nil, fmt.Errorf("sink %s: %w", target.Name, err)
		}
		d.workers = append(d.workers, w)
	}
	return d, nil
}

func checkTargets(targets []Target) error {
	named := map[string]bool{}
	for _, target := range targets {
		switch {
		case target.Name == "":
			return errors.New("a sink has no name")
		case named[target.Name]: // they would share a cursor, and each get a part of the data
			return fmt.Errorf("two sinks have the name %q", target.Name)
		case target.Sink == nil || target.Takes() < Records || target.Takes() > Deltas:
			return fmt.Errorf("sink %s must take records, samples or deltas", target.Name)
		case target.Timeout < 0:
			return fmt.Errorf("sink %s has a timeout below zero", target.Name)
		}
		named[target.Name] = true
	}
	return nil
}

// Run delivers until ctx ends. Failures are logged, shown by Status and retried, so it returns nil.
func (d *Delivery) Run(ctx context.Context) error {
	var group errgroup.Group
	for _, w := range d.workers {
		group.Go(func() error {
			w.run(ctx)
			return nil
		})
	}
	return group.Wait()
}

// Flush waits until each sink has been given what the store holds at the call, or until ctx ends.
// It returns nil only if all of that arrived. Run must be running, and retries sooner meanwhile.
func (d *Delivery) Flush(ctx context.Context) error { return d.flush(ctx, true) }

// Settle is Flush for a caller that must not be delayed. It gives up on a sink as soon as a write
// fails or has had no answer for a second.
func (d *Delivery) Settle(ctx context.Context) error { return d.flush(ctx, false) }

func (d *Delivery) flush(ctx context.Context, throughFailures bool) error {
	var group errgroup.Group
	errs := make([]error, len(d.workers))
	for i, w := range d.workers {
		group.Go(func() error {
			if err := w.flush(ctx, throughFailures); err != nil {
				errs[i] = fmt.Errorf("sink %s at %s: %w", w.Name, w.Address, err)
			}
			return nil
		})
	}
	_ = group.Wait() // each sink's error counts, not only the first
	return errors.Join(errs...)
}

// Status is the state of one sink. The counts are of records or of samples, and outlive the process.
type Status struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Unit    string `json:"unit"` // "records" or "samples"

	Backlog       record.Int `json:"backlog"`
	SetAside      record.Int `json:"set_aside"` // refused by the server permanently
	Dropped       record.Int `json:"dropped"`   // lost to the limit on the backlog
	LastRejection string     `json:"last_rejection"`

	// The rest is what this process has seen.
	LastDelivery record.Time `json:"last_delivery"`
	FailingSince record.Time `json:"failing_since"`
	Error        string      `json:"error"`
}

// Status returns the state of each sink. It needs no Run and waits for no server.
func (d *Delivery) Status(ctx context.Context) []Status {
	all := make([]Status, len(d.workers))
	for i, w := range d.workers {
		now := w.progress.get()
		s := Status{
			Name: w.Name, Address: w.Address, Unit: w.policy.unit,
			LastDelivery: record.At(now.delivered), FailingSince: record.At(now.failingSince),
		}
		feed, err := w.feed.Status(ctx)
		if err == nil {
			s.Backlog = record.Known(feed.Backlog)
			s.SetAside = record.Known(feed.SetAside)
			s.Dropped = record.Known(feed.Dropped)
			s.LastRejection = feed.LastRejected.Reason
		}
		if err := cmp.Or(now.err, err); err != nil {
			s.Error = err.Error()
		}
		all[i] = s
	}
	return all
}
