package store

import (
	"context"
	"iter"

	"github.com/acctd/acctd/record"
)

// RankReader is a [Reader] that also has what was found inside tasks. All readers that acctd makes are.
type RankReader interface {
	Reader
	// FoundRanks streams the ranks that were found inside tasks. One whose number is unknown turned out to be
	// a wrapper around a task of its own.
	FoundRanks(context.Context, record.Query) iter.Seq2[record.Rank, error]
	Programs(context.Context, record.Query) iter.Seq2[record.Program, error]
}

// FoundRanks is [RankReader.FoundRanks] for any reader. One that is no RankReader has none.
func FoundRanks(ctx context.Context, r Reader, q record.Query) iter.Seq2[record.Rank, error] {
	if r, ok := r.(RankReader); ok {
		return r.FoundRanks(ctx, q)
	}
	return func(func(record.Rank, error) bool) {}
}

// Programs is [RankReader.Programs] for any reader. One that is no RankReader has none.
func Programs(ctx context.Context, r Reader, q record.Query) iter.Seq2[record.Program, error] {
	if r, ok := r.(RankReader); ok {
		return r.Programs(ctx, q)
	}
	return func(func(record.Program, error) bool) {}
}

// Ranks streams every rank once. For each attempt of a job, those that were found inside tasks come first, launch
// by launch. Then come the tasks that hold none of those, step by step. A launcher is no rank.
func Ranks(ctx context.Context, r Reader, q record.Query) iter.Seq2[record.Rank, error] {
	var launched record.JobKey // the last attempt that had found ranks
	return selected(JoinRanks(FoundRanks(ctx, r, q), r.Tasks(ctx, q)), func(rank *record.Rank) bool {
		if rank.Within != "" {
			launched = rank.JobKey
		}
		// A batch script is the launcher also where mpirun has started all ranks through srun.
		slurmsOwn := rank.Within == "" && rank.Origin == record.OriginSlurm && (rank.Step == "batch" || rank.Step == "extern")
		return hasNumber(rank) && (!slurmsOwn || rank.JobKey != launched)
	})
}

func hasNumber(r *record.Rank) bool { return r.Rank.Known() }

// JoinRanks is [Ranks] for found ranks and tasks that are each in their order. It keeps the launchers that hold
// no rank, whose number is unknown.
func JoinRanks(
	found iter.Seq2[record.Rank, error], tasks iter.Seq2[record.Task, error],
) iter.Seq2[record.Rank, error] {
	return func(yield func(record.Rank, error) bool) {
		next, stop := iter.Pull2(selected(found, hasNumber))
		defer stop()
		rank, err, more := next()
		var attempt record.JobKey
		holders := map[record.Reference]bool{} // in that attempt

		// yieldFound passes on the found ranks up to the end of an attempt, or with nil all of them.
		yieldFound := func(last *record.JobKey) bool {
			for ; more && (err != nil || last == nil || rank.JobKey.Compare(*last) <= 0); rank, err, more = next() {
				if rank.JobKey != attempt {
					attempt = rank.JobKey
					clear(holders)
				}
				holders[rank.Within] = true
				if !yield(rank, err) || err != nil {
					return false
				}
			}
			return true
		}
		for task, err := range tasks {
			if err != nil {
				yield(record.Rank{}, err)
				return
			}
			if !yieldFound(&task.JobKey) {
				return
			}
			if !holders[record.Reference(task.ID)] && !yield(record.Rank{Task: task, Launch: task.Step}, nil) {
				return
			}
		}
		yieldFound(nil)
	}
}
