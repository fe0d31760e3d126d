package outlier

import (
	"cmp"
	"context"
	"iter"

	"github.com/acctd/acctd/record"
)

// Histories is the part of a store that holds samples.
type Histories interface {
	History(context.Context, record.Query) iter.Seq2[record.History, error]
}

// Visitor takes the samples of the rank at an index of [Step.Ranks]. There is at least one sample.
type Visitor func(index int, samples []record.Sample)

// EachHistory calls visit for each rank that has samples.
func (s *Step) EachHistory(ctx context.Context, from Histories, visit Visitor) error {
	return s.SomeHistories(ctx, from, func(*Rank) bool { return true }, visit)
}

// SomeHistories is [Step.EachHistory] for the ranks that are wanted.
func (s *Step) SomeHistories(ctx context.Context, from Histories, wanted func(*Rank) bool, visit Visitor) error {
	indexes := map[string]int{}
	for i, rank := range s.Ranks {
		if wanted(rank) {
			indexes[rank.ID] = i
		}
	}
	if len(indexes) == 0 {
		return nil
	}
	return s.historiesOf(ctx, from, indexes, visit)
}

// maxNamedRanks is the most ranks that a query names; for more it reads them all.
const maxNamedRanks = 500

// queryFor selects a step or a launch of the same attempt. A daemon of the first release ignores the part, and
// answers for every run of the job id; the ids of the ranks tell those apart.
func (s *Step) queryFor(name string, isLaunch bool) record.Query {
	return record.Query{
		Jobs: []record.Selector{record.Selector(s.Job + "." + name)}, Part: &record.Part{JobKey: s.JobKey, Name: name},
		FoundRanks: isLaunch, Duplicates: true, UIDs: []uint32{s.UID}, Since: s.Start,
	}
}

// historiesOf is EachHistory for the ranks whose indexes are given by id.
func (s *Step) historiesOf(ctx context.Context, from Histories, indexes map[string]int, visit Visitor) error {
	query := s.queryFor(cmp.Or(s.Launch, s.Step), s.Launch != "")
	if len(indexes) <= maxNamedRanks {
		for _, i := range indexes {
			query.Ranks = append(query.Ranks, s.Ranks[i].Number)
		}
	}
	for history, err := range from.History(ctx, query) {
		if err != nil {
			return err
		}
		if i, ours := indexes[history.ID]; ours && len(history.Samples) > 0 {
			visit(i, withoutExit(history.Samples, s.Ranks[i].End))
		}
	}
	return nil
}

// withoutExit makes the memory unknown in the samples that caught a task as it exited or after.
// A task frees its memory as it exits, and that must not look like a change in its behaviour.
func withoutExit(samples []record.Sample, end record.Time) []record.Sample {
	const exitMS = 1000
	var before int64
	for i := max(len(samples)-3, 0); end.Known() && i < len(samples); i++ {
		held := samples[i].RSSBytes.Or(0)
		if millis(samples[i].At) > millis(end)-exitMS && (held == 0 || held < before/4*3) {
			samples[i].RSSBytes = record.Int{}
		}
		before = max(before, held)
	}
	return samples
}
