package store

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store/internal/blob"
)

// A poll is stored as one row of a log, which costs the same for one task or a hundred, and is what
// sinks are fed from. Once delivered, a step's polls are folded, many at a time, into a history for
// each task. A poll's position is the count of bytes logged up to its end.
const (
	maxSamples          = 512 // in a history
	defaultBacklogBytes = 256 << 20

	foldAfterMS   = 120_000 // how long polls gather, so that rewriting a history pays
	foldBytes     = 8 << 20 // the most that one fold reads, and that gathers however young it is
	foldTasks     = 4096    // a commit starts no further fold after this many histories, or foldBytes
	recheckMS     = 10_000
	recheckBytes  = 1 << 20
	foldBusyLimit = time.Second
)

// SetBacklogLimit bounds the bytes of samples that wait for a sink. Past it the oldest are thinned
// into histories undelivered, and counted as dropped. The default is 256 MiB.
func (s *Store) SetBacklogLimit(bytes int64) {
	s.backlogLimit.Store(cmp.Or(bytes, defaultBacklogBytes))
}

const insertPoll = "INSERT INTO polls VALUES (?,?,?,?,?)"

// stepHash finds a step's polls. Steps that share one are folded together, which does no harm.
func stepHash(key *record.StepKey) int64 {
	hash := fnv.New64a()
	hash.Write(schema.StepPrefix(key))
	return int64(hash.Sum64())
}

// logPolls appends to the log. If it is time to look for polls to fold, it returns the time of the
// last poll, which the fold takes for the present, and otherwise 0.
func (s *Store) logPolls(polls []record.Poll, head *int64) (foldAtMS int64, err error) {
	var data []byte
	before := *head
	for i := range polls {
		poll := &polls[i]
		at, samples := poll.Total.At, len(poll.Tasks)
		switch {
		case at.Known():
			samples++
		case samples > 0:
			at = poll.Tasks[0].At
		default:
			continue
		}
		data = blob.AppendPoll(slices.Grow(data[:0], 128+40*samples), poll)
		*head += int64(len(data))
		foldAtMS = at.UnixMilli().Or(0)
		step := stepHash(&poll.StepKey)
		err := s.w.exec(insertPoll, *head, step, foldAtMS, int64(samples), data)
		if err != nil {
			return 0, err
		}
	}
	stride := min(recheckBytes, s.backlogLimit.Load()/16+1)
	grewMuch := *head/stride != before/stride
	waitMS := s.nextFoldMS - foldAtMS // above foldAfterMS only if the clock was set back
	if waitMS > 0 && waitMS <= foldAfterMS && !grewMuch {
		return 0, nil
	}
	return foldAtMS, nil
}

// foldSoon folds in a transaction of its own, so that an error never fails a commit. What it
// cannot do now stays in the log, and a fault that lasts shows in the next commit or prune.
func (s *Store) foldSoon(ctx context.Context, nowMS int64) {
	ctx, cancel := context.WithTimeout(ctx, foldBusyLimit)
	defer cancel()
	_ = s.w.write(ctx, false, func() error {
		s.nextFoldMS = nowMS + recheckMS
		_, err := s.fold(nowMS, foldAfterMS)
		return err
	})
}

// fold works from the old end of the log, on steps whose polls have gathered for ageMS, and reports
// whether it left work for another call.
func (s *Store) fold(nowMS, ageMS int64) (more bool, err error) {
	var head heads
	if err := s.w.get(getHeads, nil, &head.records, &head.polls); err != nil {
		return false, err
	}
	delivered := int64(-1)
	for tasks, size := 0, 0; tasks < foldTasks && size < foldBytes; {
		var seq, step, at int64
		err := s.w.get("SELECT seq, step, at FROM polls ORDER BY seq LIMIT 1", nil, &seq, &step, &at)
		if err != nil || seq == 0 {
			return false, err
		}
		// A poll from the future means that the clock was set back.
		if max(nowMS-at, at-nowMS) < ageMS && head.polls-seq < min(foldBytes, s.backlogLimit.Load()) {
			s.nextFoldMS = at + ageMS
			return false, nil
		}
		if delivered < 0 {
			if delivered, err = s.boundBacklog(head.polls); err != nil {
				return false, err
			}
		}
		if seq > delivered {
			return false, nil
		}
		moreTasks, moreBytes, err := s.foldStep(step, delivered)
		if err != nil {
			return false, err
		}
		tasks += moreTasks + 1
		size += moreBytes
	}
	s.nextFoldMS = 0
	return true, nil
}

// boundBacklog moves on the sinks that are too far behind, counts what they lose, and returns the
// position that all have reached. It frees an eighth of the limit at once, or else every further poll
// would cause a fold.
func (s *Store) boundBacklog(head int64) (int64, error) {
	cursors, err := s.cursors(Polls)
	if err != nil {
		return 0, err
	}
	delivered, limit := head, s.backlogLimit.Load()
	for name, seq := range cursors {
		if head-seq > limit {
			from := seq
			seq = head - limit + limit/8
			if err := s.skipPolls(name, from, seq); err != nil {
				return 0, err
			}
		}
		delivered = min(delivered, seq)
	}
	return delivered, nil
}

// skipPolls moves a feed past polls that it has not had, and counts their samples as lost.
func (s *Store) skipPolls(feed string, from, to int64) error {
	var samples int64
	err := s.w.get("SELECT COALESCE(SUM(samples),0) FROM polls WHERE seq>? AND seq<=?", []any{from, to}, &samples)
	if err != nil {
		return err
	}
	s.w.afterCommit(func() {
		detail := "sink " + sinkOf(feed) + " is more than backlog_size behind, and will not get the oldest samples"
		s.losses.add(Loss{Kind: LostSamples, Items: record.Known(samples), Detail: detail})
	})
	return s.w.exec("UPDATE feeds SET seq=?, dropped=dropped+? WHERE name=?", to, samples, feed)
}

// setAsideSamples counts the loss of a poll or a history that cannot be read, and keeps its bytes.
func (s *Store) setAsideSamples(kind string, data []byte, samples record.Int) {
	data = slices.Clone(data)
	s.w.afterCommit(func() {
		where := statedir.SetAside(s.dir, kind, bytes.NewReader(data))
		s.losses.add(Loss{Kind: LostSamples, Items: samples, Detail: "a stored " + kind + " is damaged; " + where})
	})
}

// foldStep moves a step's oldest delivered polls into its tasks' histories. It returns the
// count of histories that it rewrote, and of bytes that it read.
func (s *Store) foldStep(step, delivered int64) (tasks, size int, err error) {
	var fresh samplesByTask
	var last int64
	const statement = "SELECT seq, samples, data FROM polls WHERE step=? AND seq<=? ORDER BY seq"
	err = s.w.each(statement, []any{step, delivered}, func(rows *sql.Rows) error {
		var data sql.RawBytes
		var count int64
		if err := rows.Scan(&last, &count, &data); err != nil {
			return fmt.Errorf("%w: %w", errBadRow, err)
		}
		if fresh.add(data) != nil { // an unreadable poll must not stop the log from draining
			s.setAsideSamples("poll", data, record.Known(count))
		}
		size += len(data)
		if size >= foldBytes {
			return errEnough
		}
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	var samples []record.Sample
	var packed blob.History
	for _, id := range slices.Sorted(maps.Keys(fresh.tasks)) {
		var stored []byte
		if err := s.w.get("SELECT data FROM histories WHERE task_id=?", []any{id}, &stored); err != nil {
			return 0, 0, err
		}
		samples, err = blob.AppendSamples(samples[:0], stored)
		if err != nil { // the history goes on from what can be read
			s.setAsideSamples("history", stored, record.Int{})
		}
		samples = fresh.after(samples, id)
		packed.Reset()
		packed.Add(samples...)
		err := s.w.exec(
			"INSERT INTO histories VALUES (?,?,?) ON CONFLICT DO UPDATE SET at=excluded.at, data=excluded.data",
			id, samples[len(samples)-1].At.UnixMilli().Or(0), packed.Bytes())
		if err != nil {
			return 0, 0, err
		}
	}
	return len(fresh.tasks), size, s.deleteFolded(step, last)
}

// deleteFolded removes a step's polls up to a position. local_v2.sql says what heads.folding is for.
func (s *Store) deleteFolded(step, last int64) error {
	if err := s.w.exec("UPDATE heads SET folding=1"); err != nil {
		return err
	}
	if err := s.w.exec("DELETE FROM polls WHERE step=? AND seq<=?", step, last); err != nil {
		return err
	}
	return s.w.exec("UPDATE heads SET folding=0")
}
