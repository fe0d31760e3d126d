package schema

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/acctd/acctd/record"
)

// A sort key is a string of bytes whose order is that of record's Compare methods. One index on it
// gives every dialect the same order whatever its collation, a job as a range, and paging by key.
// The layout is part of the stored format.

func taskKey(t *record.Task) []byte {
	key := appendNumber(StepPrefix(&t.StepKey), t.Rank.Or(-1)+1)
	return append(appendText(key, t.Node), t.ID...)
}

func stepKey(s *record.Step) []byte {
	return append(appendText(StepPrefix(&s.StepKey), s.Node), s.ID...)
}

func rankKey(r *record.Rank) []byte {
	key := appendNumber(appendID(AttemptPrefix(r.JobKey), r.Launch), r.Rank.Or(-1)+1)
	return append(appendText(key, r.Node), r.ID...)
}

func programKey(p *record.Program) []byte {
	key := appendText(appendNumber(StepPrefix(&p.StepKey), p.TaskRank.Or(-1)+1), p.Node)
	return append(appendText(key, string(p.Within)), p.Name...)
}

// AttemptPrefix returns what the keys of all records of one attempt begin with.
func AttemptPrefix(k record.JobKey) []byte { return appendNumber(runPrefix(k), int64(k.Attempt)) }

// StepPrefix returns what the keys of a step and of its tasks begin with, on all nodes.
func StepPrefix(k *record.StepKey) []byte {
	return appendID(AttemptPrefix(k.JobKey), k.Step)
}

func runPrefix(k record.JobKey) []byte {
	key := appendText(appendID(make([]byte, 0, 128), k.Job), k.Cluster)
	return appendText(appendText(appendNumber(key, int64(k.UID)), string(k.Origin)), k.Run)
}

func appendID(key []byte, id string) []byte { return append(append(key, byte(len(id))), id...) }

func appendText(key []byte, text string) []byte { return append(append(key, text...), 0) }

// appendNumber writes the count of bytes first, so that small numbers are short and still sort first.
func appendNumber(key []byte, n int64) []byte {
	var digits [8]byte
	binary.BigEndian.PutUint64(digits[:], uint64(n))
	size := (bits.Len64(uint64(n)) + 7) / 8
	return append(append(key, byte(size)), digits[8-size:]...)
}

// Past returns a key above all that begin with prefix and below all later ones. What follows a
// prefix is a small count or ASCII, never 0xff.
func Past(prefix []byte) []byte { return append(slices.Clip(prefix), 0xff) }
