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
	Address string        // for people; it must hold no secret
	Timeout time.Duration // for one write; 30 s if zero
}

// Delivery feeds sinks from one store. Any number of processes may each have one for the same store
// and sinks: only one at a time writes to a sink.
type Delivery struct {
	couriers []*courier
}

// New registers the sinks with the store, which from then on keeps what they have not had. It waits
// for neither the store nor a server. With a nil log, nothing is logged.
func New(from *store.Store, log *slog.Logger, targets ...Target) (*Delivery, error) {
	if err := checkTargets(targets); err != nil {
		return nil, err
	}
	log = cmp.Or(log, slog.New(slog.DiscardHandler))
	d := &Delivery{}
	for _, target := range targets {
		target.Timeout = cmp.Or(target.Timeout, 30*time.Second)
		c, err := newCourier(from, target, log.With("sink", target.Name, "address", target.Address))
		if err != nil {
			return nil, fmt.Errorf("sink %s: %w", target.Name, err)
		}
		d.couriers = append(d.couriers, c)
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

// Run delivers until ctx ends. Trouble is logged, shown by Status and retried, so it returns nil.
func (d *Delivery) Run(ctx context.Context) error {
	var group errgroup.Group
	for _, c := range d.couriers {
		group.Go(func() error {
			c.run(ctx)
			return nil
		})
	}
	return group.Wait()
}

// Flush hurries Run along, and waits until each sink has been given what the store holds now, or
// until ctx ends. It returns nil only if all of that arrived.
func (d *Delivery) Flush(ctx context.Context) error { return d.wait(ctx, true) }

// Settle is Flush for a caller that must not be held up. It gives up on a sink as soon as that fails
// or has been silent for a second.
func (d *Delivery) Settle(ctx context.Context) error { return d.wait(ctx, false) }

func (d *Delivery) wait(ctx context.Context, patient bool) error {
	var group errgroup.Group
	errs := make([]error, len(d.couriers))
	for i, c := range d.couriers {
		group.Go(func() error {
			if err := c.wait(ctx, patient); err != nil {
				errs[i] = fmt.Errorf("sink %s at %s: %w", c.Name, c.Address, err)
			}
			return nil
		})
	}
	_ = group.Wait() // each sink's error counts, not only the first
	return errors.Join(errs...)
}

// Status is how one sink stands. The counts are of records or of samples, and outlive the process.
type Status struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Unit    string `json:"unit"` // "records" or "samples"

	Backlog       record.Int `json:"backlog"`
	SetAside      record.Int `json:"set_aside"` // refused by the server for good
	Dropped       record.Int `json:"dropped"`   // lost to the limit on the backlog
	LastRejection string     `json:"last_rejection"`

	// The rest is what this process has seen.
	LastDelivery record.Time `json:"last_delivery"`
	FailingSince record.Time `json:"failing_since"`
	Error        string      `json:"error"`
}

// Status returns how each sink stands. It needs no Run and waits for no server.
func (d *Delivery) Status(ctx context.Context) []Status {
	all := make([]Status, len(d.couriers))
	for i, c := range d.couriers {
		now, _ := c.progress.get()
		s := Status{
			Name: c.Name, Address: c.Address, Unit: c.pace.unit,
			LastDelivery: record.At(now.delivered), FailingSince: record.At(now.failingSince),
		}
		feed, err := c.feed.Status(ctx)
		if err == nil {
			s.Backlog, s.SetAside, s.Dropped = record.Known(feed.Backlog), record.Known(feed.SetAside), record.Known(feed.Dropped)
			s.LastRejection = feed.LastRejected.Reason
		}
		if err := cmp.Or(now.err, err); err != nil {
			s.Error = err.Error()
		}
		all[i] = s
	}
	return all
}
