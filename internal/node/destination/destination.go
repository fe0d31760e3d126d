// Package destination opens the configured sinks when they are needed, and keeps their secrets out of errors.
package destination

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// Targets returns a target for each table. A secret that cannot be read makes only that one
// sink fail, when it is used.
func Targets(tables []config.Sink) []sinks.Target {
	targets := make([]sinks.Target, len(tables))
	for i, table := range tables {
		targets[i] = sinks.Target{
			Sink: &lazySink{table: table}, Name: table.Name, Address: table.Address(), Timeout: table.Timeout.Duration,
		}
	}
	return targets
}

// Validate returns the first fault that can be found without a server, such as a secret that cannot be read.
func Validate(tables []config.Sink) error {
	for _, table := range tables {
		if err := Use(table, func(sinks.Sink) error { return nil }); err != nil {
			return fmt.Errorf("sink %s: %w", table.Name, err)
		}
	}
	return nil
}

// Check tries all the servers at once until ctx ends, and returns what is wrong with each, or nil.
func Check(ctx context.Context, tables []config.Sink) []error {
	errs := make([]error, len(tables))
	var group errgroup.Group
	for i, target := range Targets(tables) {
		group.Go(func() error {
			limited, cancel := context.WithTimeout(ctx, target.Timeout)
			defer cancel()
			defer target.Rest()
			errs[i] = target.Check(limited)
			if errs[i] != nil && limited.Err() != nil {
				errs[i] = errNoAnswer
			}
			return nil
		})
	}
	_ = group.Wait() // each sink's error counts, not only the first
	return errs
}

var errNoAnswer = errors.New("no answer; check the address, any firewall on the way, and the server's health")

// lazySink opens its sink at the first use, and again after each call of Rest. Delivery calls Rest
// whenever a write fails, so a corrected or rotated secret takes effect without a restart.
type lazySink struct {
	table    config.Sink
	sink     sinks.Sink
	redactor redactor
}

func (l *lazySink) Takes() sinks.Content { return l.table.Takes() }

func (l *lazySink) Write(ctx context.Context, batch sinks.Batch) error {
	return l.use(func(sink sinks.Sink) error { return sink.Write(ctx, batch) })
}

func (l *lazySink) Check(ctx context.Context) error {
	return l.use(func(sink sinks.Sink) error { return sink.Check(ctx) })
}

// Lacks implements [sinks.Auditor]. A sink that is none lacks nothing that we know of.
func (l *lazySink) Lacks(ctx context.Context, task record.Task) (lacks bool, err error) {
	err = l.use(func(sink sinks.Sink) (err error) {
		if auditor, ok := sink.(sinks.Auditor); ok {
			lacks, err = auditor.Lacks(ctx, task)
		}
		return err
	})
	return lacks, err
}

// Use calls use with the sink of a table, and closes that afterwards. Its error holds no secret.
func Use(table config.Sink, use func(sinks.Sink) error) error {
	sink := lazySink{table: table}
	defer sink.Rest()
	return sink.use(use)
}

func (l *lazySink) Rest() {
	if l.sink != nil {
		l.sink.Rest()
		l.sink = nil
	}
}

func (l *lazySink) use(call func(sinks.Sink) error) error {
	if l.sink == nil {
		sink, err := l.open()
		if err != nil {
			return l.redactor.redact(err)
		}
		l.sink = sink
	}
	return l.redactor.redact(call(l.sink))
}

func (l *lazySink) open() (sinks.Sink, error) {
	secrets, err := l.table.ReadSecrets()
	if err != nil {
		return nil, err
	}
	l.redactor = newRedactor(l.table, secrets)
	return l.table.Open(secrets)
}
