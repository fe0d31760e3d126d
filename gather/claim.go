package gather

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	mathrand "math/rand/v2"
	"time"

	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// NewJobID returns a job id that is unique across nodes. Later ids sort after earlier ones.
//
// It is a number that fits in an int64, because sacct's clients take job ids for integers. Ten digits give the
// second, and nine are random.
func NewJobID() string {
	return fmt.Sprintf("%d%09d", time.Now().Unix(), mathrand.N(1_000_000_000))
}

// claimRun fills in the step's run, if the caller left that open, and creates the step's journal.
//
// A journal is named after the step's key and first rank, and only one file can have that name. That
// keeps two launches of the same ranks out of one run while they are too young for the store to know.
func (g *Gatherer) claimRun(ctx context.Context, spec *StepSpec) (*journal.Journal, error) {
	name := func() string { return spec.TaskID(record.Known(int64(spec.FirstRank)), record.Time{}) }
	if spec.Run != "" {
		// The caller wants this very run, so a second launch of it only needs a file of its own.
		j, err := g.createJournal(name(), spec)
		for errors.Is(err, fs.ErrExist) {
			j, err = g.createJournal(name()+"-"+rand.Text(), spec)
		}
		return j, err
	}
	claim := runs.Claim{Key: spec.StepKey, Start: spec.Start, FirstRank: spec.FirstRank, Ranks: spec.Tasks}
	earlier := runs.Earlier{Store: g.options.Store, Failed: func(err error) {
		g.options.Store.CountLoss(store.Loss{Kind: store.LostRunNames, Detail: runs.MayMerge(spec.Job, err)})
	}}
	for launch := runs.Find(ctx, claim, earlier); ; launch = launch.Next(claim) {
		spec.Run = launch.Key().Run
		if j, err := g.createJournal(name(), spec); !errors.Is(err, fs.ErrExist) {
			return j, err
		}
	}
}

// createJournal fails with [fs.ErrExist] if a journal has this name.
func (g *Gatherer) createJournal(name string, spec *StepSpec) (*journal.Journal, error) {
	return g.journals.Create(name, journal.Begin{
		Boot: g.host.boot, PIDSpace: g.host.pidSpace, Resident: g.role == roleDaemon, Spec: specToJournal(spec),
	})
}

// firstRun names the run of a job id that has just been made up, and so needs no look at the store.
func firstRun() string {
	claim := runs.Claim{Start: record.At(time.Now())}
	return runs.Find(context.Background(), claim, runs.Earlier{Store: emptyStore{}}).Key().Run
}

// emptyStore is a [runs.Store] without records.
type emptyStore struct{}

func (emptyStore) Tasks(context.Context, record.Query) iter.Seq2[record.Task, error] {
	return func(func(record.Task, error) bool) {}
}

func (emptyStore) Steps(context.Context, record.Query) iter.Seq2[record.Step, error] {
	return func(func(record.Step, error) bool) {}
}
