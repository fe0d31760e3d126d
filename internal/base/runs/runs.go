// Package runs decides which run of a job, and which launch within it, newly started ranks belong to.
//
// A job id alone does not say. A user starts "acctd run --job fit" again the next day, or a script
// calls mpirun twice and both calls give their ranks the same ids. The records of such uses must not
// merge, while the ranks of one use must meet in one step, although they arrive one by one and on
// nodes that never talk to each other. The rule is that ranks join what is there until a rank comes
// that was there before. That rank begins the next launch.
//
// The ranks state a [Claim]. [Find] compares it with the earlier steps, and returns the [Launch] that
// the ranks belong to, with its name. A caller that keeps the launch open asks [Launch.Joins] about
// each later rank, and [Launch.Next] for the name of the launch that follows. Names come in two forms:
//
//	the claim names no run     the run is the day and a count:      20260314-1, 20260314-2, ...
//	the claim names its run    the run or the step gets a number:   x, x-2, x-3, ...
//
// Both follow from the history alone, so nodes with the same history choose the same name. The names
// are part of the ids of stored records, and must not change.
//
// Launches that are meant to share a name, such as two launchers that claim the same step at once,
// are kept apart by their start times, which [Starts] hands out.
package runs

import (
	"context"
	"iter"
	"time"

	"github.com/acctd/acctd/record"
)

// Repeat says what a rank begins if its launch has had that rank before. The empty Repeat begins
// nothing: the rank is one more task of the same step.
type Repeat string

// What a repeated rank can begin.
const (
	NewRun  Repeat = "run"
	NewStep Repeat = "step"
)

// Claim is what newly started ranks say about where they belong.
type Claim struct {
	// Key is the step that they ask for. If its Run is empty, [Find] chooses one.
	Key record.StepKey

	// These fields count if Key names no run.
	Start     record.Time // of the step
	FirstRank int
	Ranks     int // how many follow from FirstRank; 0 claims all ranks

	// These fields count if Key names a run.
	OnRepeat Repeat
	// Reused says that another launcher may have made the same claim earlier. Otherwise only the
	// steps since LauncherStart can have.
	Reused        bool
	LauncherStart record.Time
}

// Store is the part of a store's reader that tells of earlier steps.
type Store interface {
	Tasks(context.Context, record.Query) iter.Seq2[record.Task, error]
	Steps(context.Context, record.Query) iter.Seq2[record.Step, error]
}

// OpenStep is a step that the collector still holds, and that the store may not have yet.
type OpenStep struct {
	Key   record.StepKey
	Ended func() bool // reports whether its launcher has gone
}

// Earlier is where to look for the steps that came before a claim.
type Earlier struct {
	Store Store
	Open  iter.Seq[OpenStep] // may be nil; only a Reused claim reads it
	// Failed, unless it is nil, is told if the store cannot be read. The launch gets a name all the same,
	// because a task is waiting to start, but an earlier launch may have had that name.
	Failed func(error)
}

// MayMerge says what a failure of the store means for a job's launch.
func MayMerge(job string, cause error) string {
	return "a launch of job " + job + " may get the name of an earlier one: " + cause.Error()
}

// reportingStore tells of each error of a Store.
type reportingStore struct {
	Store
	failed func(error)
}

func (s reportingStore) Tasks(ctx context.Context, q record.Query) iter.Seq2[record.Task, error] {
	return reporting(s.Store.Tasks(ctx, q), s.failed)
}

func (s reportingStore) Steps(ctx context.Context, q record.Query) iter.Seq2[record.Step, error] {
	return reporting(s.Store.Steps(ctx, q), s.failed)
}

func reporting[Row any](rows iter.Seq2[Row, error], failed func(error)) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		rows(func(row Row, err error) bool {
			if err != nil {
				failed(err)
			}
			return yield(row, err)
		})
	}
}

// storeTimeout bounds the wait for a busy store, because a task is waiting to start.
const storeTimeout = time.Second

// Launch is one use of a launcher: its name, and the ranks that it has had so far. It has no lock.
type Launch struct {
	key    record.StepKey
	number int
	dated  bool // the run is one that Find chose
	ranks  Ranks
	closed bool
}

// Find returns the launch that a claim belongs to: an earlier one that it joins, or else the next.
func Find(ctx context.Context, claim Claim, earlier Earlier) *Launch {
	if claim.Key.Run != "" && claim.OnRepeat == "" && !claim.Reused {
		return Numbered(claim, 1) // the claim itself says that it joins whatever has its name
	}
	if earlier.Failed != nil {
		earlier.Store = reportingStore{earlier.Store, earlier.Failed}
	}
	if claim.Key.Run == "" {
		return datedLaunch(claim, findDatedRun(ctx, claim, earlier.Store))
	}
	return Numbered(claim, findNumber(ctx, claim, earlier))
}

// Numbered returns a claim's launch of the given number, without a look at the earlier steps. The
// first has the number 1, and exactly the key that was claimed, even if that names no run.
func Numbered(claim Claim, number int) *Launch {
	key := claim.Key
	id := numberedID(&key, claim.OnRepeat)
	*id = withNumber(*id, number)
	return &Launch{key: key, number: number}
}

func datedLaunch(claim Claim, run string) *Launch {
	key := claim.Key
	key.Run = run
	return &Launch{key: key, number: 1, dated: true}
}

// Key returns the key of the launch's step.
func (l *Launch) Key() record.StepKey { return l.key }

// Number returns the number from which [Numbered] makes this launch again, after a restart.
func (l *Launch) Number() int { return l.number }

// Joins reports whether a rank with the given claim belongs to this launch. If not, it begins the next.
func (l *Launch) Joins(claim Claim, rank record.Int) bool {
	repeated := claim.OnRepeat != "" && l.ranks.Has(rank)
	return !l.closed && !repeated
}

// Add notes that a rank has joined. Ranks are kept only if a repeat would mean something, because
// other launches can go on for weeks and have millions.
func (l *Launch) Add(claim Claim, rank record.Int) {
	if claim.OnRepeat != "" {
		l.ranks.Add(rank)
	}
}

// Restore notes the ranks from first to last, which the launch had before a restart.
func (l *Launch) Restore(first, last int64) { l.ranks.AddRange(first, last) }

// Close ends the launch, so that no further rank joins it.
func (l *Launch) Close() { l.closed = true }

// Closed reports whether [Launch.Close] was called.
func (l *Launch) Closed() bool { return l.closed }

// Next returns the launch that a claim begins because it cannot join this one. That is also the
// answer when the claimed ranks turn out to be taken by a step that was too young for [Find] to see.
func (l *Launch) Next(claim Claim) *Launch {
	switch {
	case l.dated:
		return datedLaunch(claim, nextDatedRun(l.key.Run, claim.Start))
	case claim.OnRepeat != "":
		return Numbered(claim, l.number+1)
	default:
		return Numbered(claim, l.number)
	}
}

// query selects the newest run of the claimed job.
func (c Claim) query() record.Query {
	return record.Query{Jobs: []record.Selector{record.Selector(c.Key.Job)}, UIDs: []uint32{c.Key.UID}}
}
