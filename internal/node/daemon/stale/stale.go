// Package stale closes the records that are RUNNING in the cluster's database under this node's name, and
// of which the node knows nothing. It has lost its state directory, as a diskless node does at each boot,
// or the database has been restored to a time before records that the node has pruned since.
package stale

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/internal/base/unseen"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/destination"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

const (
	// checkInterval is how often the closer looks whether a loss calls for another search.
	checkInterval = 5 * time.Second
	// A search that fails, or that finds steps which may still run, is repeated ever less often.
	maxPause = time.Hour
)

// database is a sink that can list what is RUNNING in it.
type database interface {
	RunningSteps(ctx context.Context, cluster, node string) ([]record.Step, error)
	RunningTasks(ctx context.Context, key record.StepKey) ([]record.Task, error)
	RunningRanks(ctx context.Context, key record.StepKey) ([]record.Rank, error)
}

// Close searches each database now, and again after the store or a sink has lost records, until ctx ends.
// The closed records are committed to the store, from where they reach all sinks.
func Close(ctx context.Context, c *config.Config, records *store.Store) {
	if !slices.ContainsFunc(c.Sinks, takesRecords) {
		return
	}
	var due time.Time // zero while no search is
	var pause time.Duration
	ticks := time.Tick(checkInterval)
	for seen := int64(-1); ; {
		if losses := countLosses(records); losses != seen {
			seen = losses
			due, pause = time.Now(), time.Second
		}
		if !due.IsZero() && !time.Now().Before(due) {
			due = time.Time{}
			if !searchAll(ctx, c, records) {
				pause = min(2*pause, maxPause)
				due = time.Now().Add(pause/2 + rand.N(pause))
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func takesRecords(table config.Sink) bool { return table.Takes() == sinks.Records }

func countLosses(records *store.Store) (times int64) {
	for _, loss := range records.Losses() {
		if loss.Kind == store.LostRecords || loss.Kind == store.LostInSink {
			times += loss.Times
		}
	}
	return times
}

// searchAll reports whether nothing is left to close. Delivery logs a server that cannot be reached.
func searchAll(ctx context.Context, c *config.Config, records *store.Store) (finished bool) {
	finished = true
	for _, table := range c.Sinks {
		if !takesRecords(table) {
			continue
		}
		err := destination.Use(table, func(sink sinks.Sink) error {
			db, ok := sink.(database)
			if !ok {
				return nil
			}
			ctx, cancel := context.WithTimeout(ctx, table.Timeout.Duration)
			defer cancel()
			left, err := search(ctx, db, c, records)
			finished = finished && left == 0
			return err
		})
		finished = finished && err == nil
	}
	return finished
}

// search closes the stale records in one database, and returns how many unknown steps may still be running.
func search(ctx context.Context, db database, c *config.Config, records *store.Store) (left int, err error) {
	steps, err := db.RunningSteps(ctx, c.Cluster, c.Node)
	if err != nil {
		return 0, err
	}
	for _, step := range steps {
		known, err := records.FindAfterRepair(ctx, []string{step.ID})
		switch {
		case err != nil:
			return 0, err
		case step.Origin == record.OriginImport || len(known.Steps) > 0:
		case mayStillRun(&step):
			left++
		default:
			if err := closeStep(ctx, db, step, records); err != nil {
				return 0, err
			}
		}
	}
	return left, nil
}

func closeStep(ctx context.Context, db database, step record.Step, records *store.Store) error {
	tasks, err := db.RunningTasks(ctx, step.StepKey)
	if err != nil {
		return err
	}
	ranks, err := db.RunningRanks(ctx, step.StepKey)
	if err != nil {
		return err
	}
	// A later step may have the same key.
	known, err := records.FindAfterRepair(ctx, append(unseen.IDs(tasks, nil), unseen.RankIDs(ranks)...))
	if err != nil {
		return err
	}
	knownIDs := append(unseen.IDs(known.Tasks, nil), unseen.RankIDs(known.Ranks)...)
	ranks = slices.DeleteFunc(ranks, func(rank record.Rank) bool { return slices.Contains(knownIDs, rank.ID) })
	tasks = slices.DeleteFunc(tasks, func(task record.Task) bool { return slices.Contains(knownIDs, task.ID) })
	closed := store.Batch{Ranks: unseen.CloseRanks(ranks)}
	closed.Tasks, closed.Steps = unseen.Close(tasks, []record.Step{step})
	if _, err := records.Commit(ctx, closed); err != nil {
		return err
	}
	records.CountLoss(store.Loss{
		Kind: store.LostEnds, Items: record.Known(int64(len(tasks))),
		Detail: "job " + step.Job + " was RUNNING in the cluster's database and unknown here, and has been closed",
	})
	return nil
}

// mayStillRun reports whether some process could yet give a step its true end: an acctd of its user that
// has a store of its own, or a slurmstepd. Such a process is older than the step, or nearly so.
func mayStillRun(step *record.Step) bool {
	booted := unseen.BootTime()
	if step.Start.Time().Before(booted) {
		return false
	}
	const tick = 10 * time.Millisecond
	latestStart := uint64(step.Start.Time().Sub(booted)/tick) + 2
	processes, _ := procfs.AllProcs()
	return slices.ContainsFunc(processes, func(process procfs.Proc) bool {
		stat, err := process.Stat()
		if err != nil || stat.Starttime > latestStart || stat.State == "Z" || process.PID == os.Getpid() {
			return false
		}
		if step.Origin == record.OriginSlurm {
			return stat.Comm == "slurmstepd"
		}
		status, err := process.NewStatus()
		return err == nil && stat.Comm == "acctd" && status.UIDs[1] == uint64(step.UID)
	})
}
