// Package unseen closes the RUNNING records of tasks and steps that their node has lost track of.
package unseen

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

// BootTime returns when the host was started, by its present clock.
func BootTime() time.Time {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	return time.Now().Add(-time.Duration(uptime.Nano()))
}

// IDs returns the ids of some tasks and steps.
func IDs(tasks []record.Task, steps []record.Step) []string {
	var ids []string
	for i := range tasks {
		ids = append(ids, tasks[i].ID)
	}
	for i := range steps {
		ids = append(ids, steps[i].ID)
	}
	return ids
}

// Close returns final records for those of the tasks and steps that are RUNNING. They keep their figures,
// and their end stays unknown. Any other final record of theirs would replace these.
func Close(tasks []record.Task, steps []record.Step) (closedTasks []record.Task, closedSteps []record.Step) {
	booted := BootTime()
	for _, task := range tasks {
		if !task.State.Final() {
			end(&task.Outcome, &task.Usage, booted)
			closedTasks = append(closedTasks, task)
		}
	}
	for _, step := range steps {
		if !step.State.Final() {
			end(&step.Outcome, &step.Usage, booted)
			closedSteps = append(closedSteps, step)
		}
	}
	return closedTasks, closedSteps
}

// CloseRanks is [Close] for found ranks.
func CloseRanks(ranks []record.Rank) (closed []record.Rank) {
	booted := BootTime()
	for _, rank := range ranks {
		if !rank.State.Final() {
			end(&rank.Outcome, &rank.Usage, booted)
			closed = append(closed, rank)
		}
	}
	return closed
}

// RankIDs returns the ids of some found ranks.
func RankIDs(ranks []record.Rank) []string {
	ids := make([]string, len(ranks))
	for i := range ranks {
		ids[i] = ranks[i].ID
	}
	return ids
}

func end(outcome *record.Outcome, usage *record.Usage, booted time.Time) {
	outcome.State = record.Unknown
	if outcome.Start.Time().Before(booted) {
		outcome.State = record.NodeFail
	}
	outcome.Flags = outcome.Flags.With(record.EndUnseen)
	// What came after the last row is not in its peak.
	usage.MaxRSSHighBytes = record.Int{}
	if usage.MaxRSSSource == record.Exact {
		usage.MaxRSSSource = record.Estimate
	}
}
