package sinks

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

const (
	resendRecords   = 256
	resendHistories = 8 // of up to 512 samples each
)

// Resent counts what one sink was given again.
type Resent struct {
	Name    string
	Unit    string // "records" or "samples"
	Sent    int64
	Refused int64 // of those, by the server, for their content
}

// Resend gives each sink again what the store holds of the tasks and steps that ran at some time between
// since and until, either of which may be unknown. It moves no cursor, and must not be called during Run.
//
// A sink of samples gets those of the tasks' histories. That is all of a task's samples up to 512, and
// none of a step's totals.
func (d *Delivery) Resend(ctx context.Context, since, until record.Time) ([]Resent, error) {
	var all []Resent
	var errs []error
	for _, w := range d.workers {
		r := &resender{worker: w, query: record.Query{Since: since, Until: until, Duplicates: true}}
		r.count = Resent{Name: w.Name, Unit: w.policy.unit}
		send := r.sendSamples
		if w.Takes() == Records {
			send = r.sendRecords
		}
		if err := send(ctx); err != nil {
			errs = append(errs, fmt.Errorf("sink %s at %s: %w", w.Name, w.Address, err))
		}
		w.Rest()
		all = append(all, r.count)
	}
	return all, errors.Join(errs...)
}

type resender struct {
	*worker
	query record.Query
	count Resent
}

func (r *resender) send(ctx context.Context, batch Batch) error {
	refused, err := r.write(ctx, batch)
	if err == nil {
		r.count.Sent += int64(batch.Len() - len(batch.Histories) - len(batch.RankHistories))
		r.count.Refused += int64(len(refused))
	}
	return err
}

func (r *resender) sendRecords(ctx context.Context) error {
	err := inBatches(r.store.Tasks(ctx, r.query), resendRecords, func(tasks []record.Task) error {
		return r.send(ctx, Batch{Tasks: tasks})
	})
	if err != nil {
		return err
	}
	err = inBatches(r.store.Steps(ctx, r.query), resendRecords, func(steps []record.Step) error {
		return r.send(ctx, Batch{Steps: steps})
	})
	if err != nil {
		return err
	}
	err = inBatches(r.store.FoundRanks(ctx, r.query), resendRecords, func(ranks []record.Rank) error {
		return r.send(ctx, Batch{Ranks: ranks})
	})
	if err != nil {
		return err
	}
	err = inBatches(r.store.Programs(ctx, r.query), resendRecords, func(programs []record.Program) error {
		return r.send(ctx, Batch{Programs: programs})
	})
	if err != nil {
		return err
	}
	return r.inHistoryBatches(ctx, resendRecords, func(histories []record.History) error {
		for i := range histories {
			histories[i].Samples = schema.Thin(histories[i].Samples, schema.SentSamples)
		}
		if histories[0].Launch != "" {
			return r.send(ctx, Batch{RankHistories: histories})
		}
		return r.send(ctx, Batch{Histories: histories})
	})
}

// inHistoryBatches passes the histories of tasks to use, and then those of found ranks.
func (r *resender) inHistoryBatches(ctx context.Context, size int, use func([]record.History) error) error {
	query := r.query
	for _, query.FoundRanks = range []bool{false, true} {
		if err := inBatches(r.store.History(ctx, query), size, use); err != nil {
			return err
		}
	}
	return nil
}

func (r *resender) sendSamples(ctx context.Context) error {
	return r.inHistoryBatches(ctx, resendHistories, func(histories []record.History) error {
		ids := make([]string, len(histories))
		for i := range histories {
			ids[i] = histories[i].ID
		}
		found, err := r.store.Find(ctx, ids)
		if err != nil {
			return err
		}
		var samples []Sample
		for i := range found.Tasks {
			task := &found.Tasks[i]
			samples = appendHistory(samples, task, &histories[slices.Index(ids, task.ID)])
		}
		for i := range found.Ranks {
			rank := &found.Ranks[i]
			samples = appendHistory(samples, &rank.Task, &histories[slices.Index(ids, rank.ID)])
		}
		if r.Takes() == Deltas { // the first sample in the span needs the one before it
			fillDeltas(samples, nil)
		}
		samples = slices.DeleteFunc(samples, func(s Sample) bool {
			return s.At.Max(r.query.Since) != s.At || s.At.Min(r.query.Until) != s.At
		})
		slices.SortStableFunc(samples, func(a, b Sample) int { return a.At.Time().Compare(b.At.Time()) })
		if len(found.Ranks) > 0 {
			return r.send(ctx, Batch{RankSamples: samples})
		}
		return r.send(ctx, Batch{Samples: samples})
	})
}

func appendHistory(samples []Sample, task *record.Task, history *record.History) []Sample {
	for i, sample := range history.Samples {
		final := task.State.Final() && i == len(history.Samples)-1
		samples = append(samples, Sample{
			StepKey: task.StepKey, Name: task.Name, JobRaw: task.JobRaw, Launch: history.Launch,
			TaskSample: record.TaskSample{ID: task.ID, Rank: task.Rank, Final: final, Sample: sample},
		})
	}
	return samples
}

// inBatches passes the rows of a stream to use, so many at a time.
func inBatches[Row any](rows iter.Seq2[Row, error], size int, use func([]Row) error) error {
	var batch []Row
	for row, err := range rows {
		if err != nil {
			return err
		}
		batch = append(batch, row)
		if len(batch) < size {
			continue
		}
		if err := use(batch); err != nil {
			return err
		}
		batch = batch[:0]
	}
	if len(batch) == 0 {
		return nil
	}
	return use(batch)
}
