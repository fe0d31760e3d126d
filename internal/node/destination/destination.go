// Package destination makes sinks from their configuration, and keeps their secrets out of errors.
package destination

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/sinks/influx"
	"github.com/acctd/acctd/sinks/sqldb"
)

// Targets returns a target for each table. A secret that cannot be read is the trouble of that one
// sink, and shows when the sink is used.
func Targets(tables []config.Sink) []sinks.Target {
	targets := make([]sinks.Target, len(tables))
	for i, table := range tables {
		targets[i] = sinks.Target{Sink: &lazy{table: table}, Name: table.Name, Address: table.Address(), Timeout: table.Timeout.Duration}
	}
	return targets
}

// Validate returns the first fault that shows without a server, such as a secret that cannot be read.
func Validate(tables []config.Sink) error {
	for _, table := range tables {
		sink := lazy{table: table}
		if err := sink.use(func(sinks.Sink) error { return nil }); err != nil {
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
			if errs[i] = target.Check(limited); errs[i] != nil && limited.Err() != nil {
				errs[i] = errNoAnswer
			}
			return nil
		})
	}
	_ = group.Wait() // each sink's error counts, not only the first
	return errs
}

var errNoAnswer = errors.New("no answer; check the address, any firewall on the way, and the server's health")

// lazy makes its sink when it is needed, and anew after each rest. Delivery rests a sink whenever
// it fails, so a corrected or rotated secret takes effect without a restart.
type lazy struct {
	table   config.Sink
	sink    sinks.Sink
	secrets secrets
}

func (l *lazy) Takes() sinks.Content {
	switch {
	case l.table.Type == config.SQL:
		return sinks.Records
	case influx.Schema(l.table.Schema) == influx.Slurm:
		return sinks.Deltas
	}
	return sinks.Samples
}

func (l *lazy) Write(ctx context.Context, batch sinks.Batch) error {
	return l.use(func(sink sinks.Sink) error { return sink.Write(ctx, batch) })
}

func (l *lazy) Check(ctx context.Context) error {
	return l.use(func(sink sinks.Sink) error { return sink.Check(ctx) })
}

func (l *lazy) Rest() {
	if l.sink != nil {
		l.sink.Rest()
		l.sink = nil
	}
}

func (l *lazy) use(call func(sinks.Sink) error) error {
	if l.sink == nil {
		sink, err := l.open()
		if err != nil {
			return l.secrets.hide(err)
		}
		l.sink = sink
	}
	return l.secrets.hide(call(l.sink))
}

func (l *lazy) open() (sinks.Sink, error) {
	t := l.table
	password, err := t.Password()
	if err != nil {
		return nil, err
	}
	token, err := t.Token()
	if err != nil {
		return nil, err
	}
	l.secrets = secretsOf(t, password, token)
	if t.Type == config.SQL {
		return sqldb.NewSink(t.URL, password)
	}
	options := influx.Options{
		URL: t.URL, Database: t.Database, RetentionPolicy: t.RetentionPolicy, Org: t.Org, Bucket: t.Bucket,
		Token: token, Username: t.Username, Password: password, Gzip: *t.Gzip,
		Schema: influx.Schema(t.Schema), Points: influx.Points(t.Points),
	}
	if options.CA, err = t.CA(); err != nil {
		return nil, err
	}
	if options.Schema == influx.Slurm {
		options.CPUMHz = cpuMHz()
	}
	return influx.New(options)
}

// cpuMHz returns the clock of the first CPU, where the kernel tells it.
func cpuMHz() record.Int {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return record.Int{}
	}
	cpus, err := proc.CPUInfo()
	if err != nil || len(cpus) == 0 || cpus[0].CPUMHz <= 0 {
		return record.Int{}
	}
	return record.Known(int64(cpus[0].CPUMHz))
}
