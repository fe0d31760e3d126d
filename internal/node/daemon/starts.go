package daemon

import (
	"maps"
	"sync"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
)

// starts hands out start times. Steps of several launchers can have one key, and then only the start,
// in milliseconds, keeps the ids of their records apart.
type starts struct {
	mu     sync.Mutex
	lastMS map[startKey]int64 // of those that are not yet past
}

// startKey leaves out the run, which the gatherer may have yet to choose.
type startKey struct {
	uid       uint32
	job, step string
	task      bool
	rank      record.Int
}

func (s *starts) ofStep(key record.StepKey) record.Time {
	return s.next(startKey{uid: key.UID, job: key.Job, step: key.Step}, record.Time{})
}

func (s *starts) ofTask(step gather.StepSpec, rank record.Int) record.Time {
	return s.next(startKey{step.UID, step.Job, step.Step, true, rank}, step.Start)
}

func (s *starts) next(key startKey, earliest record.Time) record.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastMS == nil {
		s.lastMS = map[startKey]int64{}
	}
	now := time.Now().UnixMilli()
	maps.DeleteFunc(s.lastMS, func(_ startKey, ms int64) bool { return ms < now })
	s.lastMS[key] = max(now, earliest.UnixMilli().Or(now), s.lastMS[key]+1)
	return record.AtUnixMilli(record.Known(s.lastMS[key]))
}
