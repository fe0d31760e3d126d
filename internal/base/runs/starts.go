package runs

import (
	"maps"
	"sync"
	"time"

	"github.com/acctd/acctd/record"
)

// Starts hands out the start times of steps and tasks. A record's id is made of its key, its rank and
// its start in milliseconds. Several steps can have one key, and a rank can come twice, so two such
// records must not start in the same millisecond. One Starts serves a whole collector. Its zero value
// is ready, and it is safe for concurrent use.
type Starts struct {
	mu     sync.Mutex
	lastMS map[startKey]int64 // holds only the starts that are not yet in the past
}

// startKey leaves out the run, which may not have been chosen yet.
type startKey struct {
	uid       uint32
	job, step string
	isTask    bool
	rank      record.Int
}

// OfStep returns the start of a step that begins now.
func (s *Starts) OfStep(key record.StepKey) record.Time {
	return s.next(startKey{uid: key.UID, job: key.Job, step: key.Step}, record.Time{})
}

// OfTask returns the start of a task that begins now. It is never before the start of the task's step.
func (s *Starts) OfTask(step record.StepKey, stepStart record.Time, rank record.Int) record.Time {
	return s.next(startKey{uid: step.UID, job: step.Job, step: step.Step, isTask: true, rank: rank}, stepStart)
}

func (s *Starts) next(key startKey, earliest record.Time) record.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastMS == nil {
		s.lastMS = map[startKey]int64{}
	}
	nowMS := time.Now().UnixMilli()
	maps.DeleteFunc(s.lastMS, func(_ startKey, ms int64) bool { return ms < nowMS })
	s.lastMS[key] = max(nowMS, earliest.UnixMilli().Or(nowMS), s.lastMS[key]+1)
	return record.AtUnixMilli(record.Known(s.lastMS[key]))
}

// FirstFree returns the first millisecond, from start on, that is not taken. It is for a start that
// did not come from [Starts], such as one that a program gave to the library.
func FirstFree(start record.Time, taken func(record.Time) bool) record.Time {
	for taken(start) {
		start = record.At(start.Time().Add(time.Millisecond))
	}
	return start
}
