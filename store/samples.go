package store

import (
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store/internal/blob"
)

// samplesByTask sorts the samples in polls by task. It keeps them packed, and thins those of
// a task when they grow many.
type samplesByTask struct {
	tasks   map[string]*blob.History
	only    map[string]bool // the tasks to keep; nil for all
	poll    record.Poll
	scratch []record.Sample
}

func (s *samplesByTask) add(data []byte) error {
	if err := blob.ReadPoll(&s.poll, data); err != nil {
		return err
	}
	if s.tasks == nil {
		s.tasks = map[string]*blob.History{}
	}
	for i := range s.poll.Tasks {
		task := &s.poll.Tasks[i]
		history := s.tasks[task.ID]
		if history == nil {
			if s.only != nil && !s.only[task.ID] {
				continue
			}
			history = new(blob.History)
			s.tasks[task.ID] = history
		}
		history.Add(task.Sample)
		if history.Len() >= 4*maxSamples {
			s.scratch = s.after(s.scratch[:0], task.ID)
			history.Reset()
			history.Add(s.scratch...)
		}
	}
	return nil
}

// after returns the history that older samples and those of a task in s make together.
func (s *samplesByTask) after(older []record.Sample, id string) []record.Sample {
	if history := s.tasks[id]; history != nil {
		// This cannot fail, since the bytes were packed here.
		older, _ = blob.AppendSamples(slices.Grow(older, history.Len()), history.Bytes())
	}
	return schema.Thin(older, maxSamples)
}
