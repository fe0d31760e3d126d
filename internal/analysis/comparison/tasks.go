package comparison

import (
	"context"
	"time"

	"github.com/acctd/acctd/record"
)

// stepTasks is acctd's records of the tasks of one step.
type stepTasks struct {
	records Records
	query   record.Query // selects them and their histories

	tasks           []record.Task
	nodes           map[string]bool
	outcome         record.Outcome // from the first start to the last end, with the flags of all
	largest         record.Task    // by its peak; empty if no peak is known
	maxChargedBytes record.Int
	// maxSummedBytes is the most that a task of several processes can seem to hold if their sizes are added up.
	maxSummedBytes int64
}

func readTasks(ctx context.Context, records Records, part record.Part) (*stepTasks, error) {
	s := &stepTasks{records: records, nodes: map[string]bool{}, query: record.Query{
		Jobs: []record.Selector{record.Selector(part.Job + "." + part.Name)}, Part: &part,
		Duplicates: true, UIDs: []uint32{part.UID},
	}}
	for task, err := range records.Tasks(ctx, s.query) {
		if err != nil {
			return nil, err
		}
		// A daemon of an earlier release ignores the query's part, and answers for every run of the job id.
		if task.JobKey == part.JobKey && task.Step == part.Name {
			s.add(task)
		}
	}
	if !s.outcome.State.Final() {
		s.outcome.End = record.Time{}
	}
	return s, nil
}

func (s *stepTasks) add(task record.Task) {
	s.tasks = append(s.tasks, task)
	s.nodes[task.Node] = true
	s.outcome.State = s.outcome.State.Over(task.State)
	s.outcome.Start = s.outcome.Start.Min(task.Start)
	s.outcome.End = s.outcome.End.Max(task.End)
	s.outcome.Flags = s.outcome.Flags.With(task.Flags...)
	s.maxChargedBytes = s.maxChargedBytes.Max(task.MaxChargedBytes)
	if processes := task.MaxProcesses.Or(0); processes > 1 {
		s.maxSummedBytes = max(s.maxSummedBytes, processes*task.MaxChargedBytes.Max(task.MaxRSSBytes).Or(0))
	}
	if task.MaxRSSBytes.Or(-1) > s.largest.MaxRSSBytes.Or(-1) {
		s.largest = task
	}
}

// sum is unknown if the figure of any task is, or if there are no tasks.
func (s *stepTasks) sum(of func(record.Usage) record.Int) record.Int {
	if len(s.tasks) == 0 {
		return record.Int{}
	}
	total := record.Known(0)
	for i := range s.tasks {
		total = total.Add(of(s.tasks[i].Usage))
	}
	return total
}

// longestAbove returns for how long the largest task's samples were above a size without a break. It reports
// false if the task has no history.
func (s *stepTasks) longestAbove(ctx context.Context, bytes int64) (longest time.Duration, found bool, err error) {
	query := s.query
	query.Ranks = []int64{s.largest.Rank.Or(0)}
	for history, err := range s.records.History(ctx, query) {
		if err != nil {
			return 0, false, err
		}
		if history.ID != s.largest.ID {
			continue
		}
		var since record.Time
		for _, sample := range history.Samples {
			found = found || sample.RSSBytes.Known()
			if sample.RSSBytes.Or(0) <= bytes {
				since = record.Time{}
				continue
			}
			since = since.Min(sample.At)
			longest = max(longest, sample.At.Time().Sub(since.Time()))
		}
	}
	return longest, found, nil
}

// counter is a figure that both records and samples have.
type counter struct {
	inUsage  func(record.Usage) record.Int
	inSample func(record.Sample) record.Int
}

var (
	bytesRead = counter{
		func(u record.Usage) record.Int { return u.ReadBytes }, func(s record.Sample) record.Int { return s.ReadBytes },
	}
	bytesWritten = counter{
		func(u record.Usage) record.Int { return u.WriteBytes }, func(s record.Sample) record.Int { return s.WriteBytes },
	}
)

// countedBefore returns what the tasks had counted at a given time before their ends. A task that ran for
// longer and has no history counts in full, since nothing shows that any of it came late.
func (s *stepTasks) countedBefore(ctx context.Context, c counter, beforeEnd time.Duration) (int64, error) {
	longer := map[string]*record.Task{}
	for i := range s.tasks {
		if !ranForLess(&s.tasks[i], beforeEnd) {
			longer[s.tasks[i].ID] = &s.tasks[i]
		}
	}
	if len(longer) == 0 {
		return 0, nil
	}
	var total int64
	for history, err := range s.records.History(ctx, s.query) {
		if err != nil {
			return 0, err
		}
		task := longer[history.ID]
		if task == nil || len(history.Samples) == 0 {
			continue
		}
		delete(longer, history.ID)
		var counted int64
		for _, sample := range history.Samples {
			if task.End.Time().Sub(sample.At.Time()) >= beforeEnd {
				counted = max(counted, c.inSample(sample).Or(0))
			}
		}
		total += counted
	}
	for _, task := range longer {
		total += c.inUsage(task.Usage).Or(0)
	}
	return total, nil
}

func ranForLess(task *record.Task, span time.Duration) bool {
	elapsedMS, known := task.ElapsedMS().Get()
	return known && elapsedMS < span.Milliseconds()
}
