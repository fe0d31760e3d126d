package jobview

import (
	"context"
	"maps"
	"slices"

	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// readLaunches gives each attempt the launches that were found inside its tasks, and returns the ids of those tasks.
func (l lastAttempts) readLaunches(ctx context.Context, query record.Query) (map[string]bool, error) {
	holders := map[string]bool{}
	found := func(yield func(record.Rank, error) bool) {
		for rank, err := range store.FoundRanks(ctx, l.reader, query) {
			if err == nil && !rank.Rank.Known() {
				continue
			}
			holders[string(rank.Within)] = true
			if !yield(rank, err) {
				return
			}
		}
	}
	for ranks, err := range outlier.Steps(found) {
		if err != nil {
			return nil, err
		}
		attempt := l.byKey[ranks.JobKey]
		if attempt == nil {
			continue
		}
		launch := &Step{Step: ranks, Tasks: &outlier.Step{}}
		l.sumLaunch(launch)
		launch.Findings, err = ranks.Find(ctx, l.reader, l.now)
		if err != nil {
			return nil, err
		}
		attempt.Launches = append(attempt.Launches, launch)
	}
	return holders, nil
}

// sumLaunch makes a launch's row for each node, with the limits of the step that it ran in, and lists it in that step.
// The rows have no peak, since nothing has measured what the ranks held at once.
func (l lastAttempts) sumLaunch(launch *Step) {
	rows := map[string]*record.Step{}
	for _, rank := range launch.Ranks {
		row := rows[rank.Node]
		if row == nil {
			row = new(record.Step)
			row.Node = rank.Node
			row.CPUUserUS, row.CPUSystemUS = record.Known(0), record.Known(0)
			rows[rank.Node] = row
			if step := l.step(launch.JobKey, rank.Step); step != nil {
				row.Request = step.request(rank.Node)
				if !slices.Contains(step.Inside, launch) {
					step.Inside = append(step.Inside, launch)
				}
			}
		}
		row.State = row.State.Over(rank.State)
		row.Start, row.End = row.Start.Min(rank.Start), row.End.Max(rank.End)
		row.CPUUserUS, row.CPUSystemUS = row.CPUUserUS.Add(rank.CPUUserUS), row.CPUSystemUS.Add(rank.CPUSystemUS)
		row.OOMKills = row.OOMKills.AddKnown(rank.OOMKills)
	}
	for _, node := range slices.Sorted(maps.Keys(rows)) {
		launch.Rows = append(launch.Rows, *rows[node])
	}
	launch.Outcome = launch.Rows.outcome()
}
