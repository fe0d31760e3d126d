package daemon

import (
	"context"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/node/cluster"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/destination"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/sinks/sqldb"
)

// beat tells the database of an SQL sink how the node is doing, until ctx ends, and then that it has stopped.
func (d *daemon) beat(ctx context.Context, sink config.Sink) {
	failed := false
	for first := true; ctx.Err() == nil; first = false {
		interval := d.reloader.current().Heartbeat.Duration
		heartbeat := heartbeatOf(d.service.status(ctx), sink.Name, interval)
		// Steps that ended while the daemon was down are still being taken in at first.
		heartbeat.HasCaughtUp = heartbeat.HasCaughtUp && time.Since(d.started) > min(interval/2, time.Minute)
		err := sendHeartbeat(ctx, sink, heartbeat, sink.Timeout.Duration)
		if err != nil && !failed && ctx.Err() == nil {
			d.log.Warn("cannot send a heartbeat", "sink", sink.Name, "error", err)
		}
		failed = err != nil
		if first || failed { // nodes that start together, or wait for the same server, must not stay in step
			interval = interval/4 + rand.N(interval/2)
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
	}
	ctx = context.WithoutCancel(ctx)
	last := heartbeatOf(d.service.status(ctx), sink.Name, d.reloader.current().Heartbeat.Duration)
	last.Stopping, last.HasCaughtUp = true, false
	_ = sendHeartbeat(ctx, sink, last, stopTimeout)
}

func sendHeartbeat(ctx context.Context, to config.Sink, heartbeat *cluster.Heartbeat, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return destination.Use(to, func(sink sinks.Sink) error {
		db, err := sink.(*sqldb.Sink).Open(ctx)
		if err != nil {
			return err
		}
		defer db.Close()
		return cluster.On(db).Beat(ctx, heartbeat)
	})
}

// heartbeatOf names problems and gives no details, since every user may read it.
func heartbeatOf(status wire.Status, sinkName string, interval time.Duration) *cluster.Heartbeat {
	h := &cluster.Heartbeat{Node: nodes.Node{
		Cluster: status.Cluster, Node: status.Node, HeartbeatMS: interval.Milliseconds(), Version: status.Version,
		Peak: status.Level.Source, Tasks: record.Known(int64(status.Tasks)), Losses: record.Known(0),
	}}
	for _, loss := range status.Losses {
		h.Losses, h.LastLoss = h.Losses.Add(record.Known(loss.Times)), h.LastLoss.Max(loss.Last)
	}
	var problems []string
	note := func(has bool, problem string) {
		if has {
			problems = append(problems, problem)
		}
	}
	note(status.CommitError != "", "it cannot store records")
	note(status.StuckSteps > 0, "steps have ended and their cgroups remain")
	note(status.ReloadError != "", "its last reload failed")
	for _, sink := range status.Sinks {
		note(sink.FailingSince.Known() && time.Since(sink.FailingSince.Time()) > interval/2, "sink "+sink.Name+" fails")
		if sink.Name == sinkName {
			h.Backlog = sink.Backlog
		}
	}
	h.Problem, h.HasCaughtUp = strings.Join(problems, "; "), h.Backlog == record.Known(0) && status.CommitError == ""
	return h
}
