package store

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/record"
)

func allHistories(t *testing.T, r Reader) []record.History {
	t.Helper()
	return schematest.Collect(t, r.History(t.Context(), record.Query{}))
}

func newFeed(t *testing.T, s *Store, name string, kind Kind) *Feed {
	t.Helper()
	f, err := s.Feed(name, kind)
	must(t, err)
	return f
}

// drain takes all that waits, limit at a time.
func drain(t *testing.T, f *Feed, limit int) (all Changes) {
	t.Helper()
	for {
		c, err := f.Next(t.Context(), limit)
		if must(t, err); c.From == c.To {
			return all
		}
		if n := len(c.Tasks) + len(c.Steps); n > limit {
			t.Fatalf("got %d records at once, above the limit of %d", n, limit)
		}
		must(t, f.Advance(t.Context(), c.To, nil, nil))
		all.Tasks, all.Steps, all.Polls = append(all.Tasks, c.Tasks...), append(all.Steps, c.Steps...), append(all.Polls, c.Polls...)
		all.Histories = append(all.Histories, c.Histories...)
	}
}

func status(t *testing.T, f *Feed) FeedStatus {
	t.Helper()
	s, err := f.Status(t.Context())
	must(t, err)
	return s
}

func polls(tasks []record.Task, from, to int) (all []record.Poll) {
	for second := from; second < to; second++ {
		all = append(all, schematest.Poll(tasks, second))
	}
	return all
}

// commitPolls commits ten polls at a time.
func commitPolls(t *testing.T, s *Store, tasks []record.Task, from, to int) {
	t.Helper()
	for ; from < to; from += 10 {
		commit(t, s, Batch{Polls: polls(tasks, from, min(from+10, to))})
	}
}

func TestFeedOfRecords(t *testing.T) {
	dir := t.TempDir()
	s, tasks := openAt(t, dir, "n1"), job("1", 2*feedPage+9)
	steps := []record.Step{record.SumTasks(tasks)}
	changed := s.Changed()
	commit(t, s, Batch{Tasks: []record.Task{schematest.Running(tasks[0])}})
	<-changed
	commit(t, s, Batch{Tasks: tasks, Steps: steps, Polls: polls(tasks[:1], 0, 3)})
	f := newFeed(t, s, "db", Records)
	same(t, "backlog", status(t, f).Backlog, int64(len(tasks)+1))
	want := Changes{Batch: Batch{Tasks: tasks, Steps: steps}, Histories: []record.History{schematest.History(tasks[0], 3)}}
	same(t, "the feed", drain(t, f, feedPage+5), want)
	same(t, "another sink's feed", drain(t, newFeed(t, s, "other", Records), 1000), want)

	commit(t, s, Batch{Tasks: append(tasks[1:3:3], schematest.Running(tasks[0])), Steps: steps})
	must(t, f.Advance(t.Context(), 1, []byte("memo"), nil))
	must(t, s.Close())
	s = openAt(t, dir, "n1")
	f = newFeed(t, s, "db", Records)
	c, err := f.Next(t.Context(), 10)
	must(t, err)
	same(t, "the feed after repeats and a restart", c, Changes{Memo: []byte("memo"), From: c.To, To: c.To})
	tasks[1].Flags = record.Flags{record.Leftovers}
	commit(t, s, Batch{Tasks: tasks[:3]})
	same(t, "a change", drain(t, f, 10).Tasks, tasks[1:2])
}

func TestFeedOfHistories(t *testing.T) {
	s, tasks := newStore(t), job("1", 2*feedPage)
	f := newFeed(t, s, "db", Records)
	commitPolls(t, s, tasks, 0, schema.SentSamples)
	young, old := schematest.Running(tasks[0]), schematest.Running(tasks[1])
	young.Start, old.Start = record.At(time.Now().Add(time.Hour)), record.At(time.Now().Add(-time.Hour))
	commit(t, s, Batch{Tasks: []record.Task{young, old}})
	_, err := f.Next(t.Context(), 10) // as if the server had been down
	must(t, err)
	same(t, "running histories", drain(t, f, 10).Histories, []record.History{schematest.History(old, schema.SentSamples)})
	old.CPUUserUS = record.Known(7)
	commit(t, s, Batch{Tasks: []record.Task{old}})
	same(t, "running histories soon after", drain(t, f, 10).Histories, nil)

	commit(t, s, Batch{Tasks: tasks, Polls: polls(tasks[:1], schema.SentSamples, 3*schema.SentSamples)})
	c, err := f.Next(t.Context(), 1000)
	must(t, err)
	if n := len(c.Histories[0].Samples); n > schema.SentSamples || c.Histories[0].Samples[n-1] != schematest.Sample(0, 3*schema.SentSamples-1) {
		t.Fatalf("a long history has %d samples, or lacks its end", n)
	}
	same(t, "final histories", len(drain(t, f, 1000).Histories), len(tasks))
}

func TestFeedLock(t *testing.T) {
	dir := t.TempDir()
	a, b := newFeed(t, openAt(t, dir, "n1"), "db", Records), newFeed(t, openAt(t, dir, "n1"), "db", Records)
	try := func(f *Feed) bool {
		t.Cleanup(f.Unlock)
		locked, err := f.TryLock()
		must(t, err)
		return locked
	}
	same(t, "locks", []bool{try(a), try(b), try(newFeed(t, b.store, "other", Records))}, []bool{true, false, true})
	a.Unlock()
	same(t, "locks afterwards", []bool{try(b), try(a)}, []bool{true, false})
}

func TestOnlyDeliveredSamplesAreThinned(t *testing.T) {
	s, tasks := newStore(t), job("1", 3)
	fast, slow := newFeed(t, s, "fast", Polls), newFeed(t, s, "slow", Polls)
	const count = 2 * maxSamples
	commit(t, s, Batch{Tasks: tasks})
	commitPolls(t, s, tasks, 0, count/2)
	drain(t, fast, 100)
	commitPolls(t, s, tasks, count/2, count)
	same(t, "backlog", status(t, slow).Backlog, 4*count)
	same(t, "polls", drain(t, slow, 3).Polls, polls(tasks, 0, count))
	drain(t, fast, 100)

	before := allHistories(t, s)
	_, err := s.Prune(t.Context(), Retention{})
	must(t, err)
	same(t, "polls in the log", number(t, s, "SELECT COUNT(*) FROM polls"), 0)
	same(t, "histories after folding", allHistories(t, s), before)
}

func TestWeekLongTaskStaysSmall(t *testing.T) {
	const week, interval, spike = 7 * 86400, 60, 100_020
	s, tasks := newStore(t), job("1", 1)
	commit(t, s, Batch{Tasks: tasks})
	var batch Batch
	for second := 0; second <= week; second += interval {
		poll := schematest.Poll(tasks, second)
		if second == spike {
			poll.Tasks[0].RSSBytes = record.Known(1 << 40)
		}
		if batch.Polls = append(batch.Polls, poll); second%(200*interval) == 0 || second == week {
			commit(t, s, batch)
			batch.Polls = nil
		}
	}
	samples := allHistories(t, s)[0].Samples
	same(t, "the ends", []record.Sample{samples[0], samples[len(samples)-1]}, []record.Sample{schematest.Sample(0, 0), schematest.Sample(0, week)})
	peak := samples[0]
	for i, sample := range samples[1:] {
		if gap := sample.At.Time().Sub(samples[i].At.Time()); gap <= 0 || gap > week*time.Second/100 {
			t.Fatalf("a gap of %v before %v", gap, sample.At)
		}
		if sample.RSSBytes.Or(0) > peak.RSSBytes.Or(0) {
			peak = sample
		}
	}
	same(t, "the time of the peak", peak.At, schematest.At(spike))
	if size := number(t, s, "SELECT SUM(LENGTH(data)) FROM (SELECT data FROM histories UNION ALL SELECT data FROM polls)"); size > 20<<10 || len(samples) > maxSamples {
		t.Fatalf("the history has %d samples in %d bytes", len(samples), size)
	}
}

func TestBacklogIsBounded(t *testing.T) {
	const limit, count = 40 << 10, 500
	s, tasks := newStore(t), job("1", 4)
	s.SetBacklogLimit(limit)
	samples, records := newFeed(t, s, "down", Polls), newFeed(t, s, "down", Records)
	commit(t, s, Batch{Tasks: tasks})
	commitPolls(t, s, tasks, 0, count)
	if size := number(t, s, "SELECT SUM(LENGTH(data)) FROM polls"); size > limit*9/8 || size < limit/2 {
		t.Fatalf("the log holds %d bytes under a limit of %d", size, limit)
	}
	stood, left := status(t, samples), drain(t, samples, 100).Polls
	same(t, "the polls that are left", left, polls(tasks, count-len(left), count))
	same(t, "the samples dropped", stood.Dropped, int64(5*(count-len(left))))
	same(t, "the samples lost", lossOf(s, LostSamples).Items, record.Known(stood.Dropped))
	same(t, "the history", allHistories(t, s)[0], schematest.History(tasks[0], count))
	same(t, "records", drain(t, records, 10).Tasks, tasks)
}

func TestSinkThatLeftIsForgotten(t *testing.T) {
	s := newStore(t)
	f := newFeed(t, s, "gone", Records)
	commit(t, s, Batch{Tasks: job("1", 2)})
	wantKept := func(when string, want int64) {
		t.Helper()
		pruned, err := s.Prune(t.Context(), Retention{Before: time.Now()})
		must(t, err)
		same(t, when, pruned, Pruned{Tasks: 2 - want, Undelivered: want})
	}
	age := func() {
		long := time.Now().AddDate(0, -2, 0)
		must(t, os.Chtimes(f.path(), long, long))
	}
	age()
	wantKept("after the node was off for months", 2)
	change(t, s, fmt.Sprint("UPDATE feeds SET missed_at=missed_at-", 2*forgottenAfter.Milliseconds()))
	newFeed(t, s, "gone", Records)
	wantKept("after it came back", 2)
	age()
	wantKept("long after it was missed", 0)
}

func TestDamagedSamplesHoldNothingUp(t *testing.T) {
	s, tasks := newStore(t), job("1", 1)
	samples, records := newFeed(t, s, "a", Polls), newFeed(t, s, "b", Records)
	commit(t, s, Batch{Tasks: tasks, Polls: polls(tasks, 0, 3)})
	change(t, s, "UPDATE polls SET data=x'01ff' WHERE seq=(SELECT MAX(seq) FROM polls)")
	for _, err := range s.History(t.Context(), record.Query{}) {
		wantError(t, err, "is damaged")
	}
	same(t, "polls", drain(t, samples, 10).Polls, polls(tasks, 0, 2))
	same(t, "records", drain(t, records, 10).Tasks, tasks)
	commitPolls(t, s, tasks, 1000, 1001)
	same(t, "the history", allHistories(t, s)[0].Samples, append(schematest.History(tasks[0], 2).Samples, schematest.Sample(0, 1000)))
	same(t, "the lost samples", lossOf(s, LostSamples).Items, record.Known(2))
	kept, _ := filepath.Glob(filepath.Join(s.dir, "damaged", "*-poll"))
	same(t, "copies of the poll", len(kept), 1)

	change(t, s, "UPDATE histories SET data=x'02ff'")
	commitPolls(t, s, tasks, 2000, 2001)
	drain(t, samples, 10)
	commitPolls(t, s, tasks, 3000, 3001)
	kept, _ = filepath.Glob(filepath.Join(s.dir, "damaged", "*-history"))
	same(t, "copies of the history", len(kept), 1)
	same(t, "the times that samples were lost", lossOf(s, LostSamples).Times, 2)
}
