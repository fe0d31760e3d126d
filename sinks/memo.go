package sinks

import (
	"encoding/binary"

	"github.com/acctd/acctd/record"
)

// A memo holds the last sample of each task that has not ended. It is stored with the cursor, in one
// transaction, so a sample has the same predecessor however often and in whichever batch it is sent.
//
// The format is a version byte and then, for each task, the length of its id, the id, and the five
// numbers of a reading. All numbers are unsigned varints, 0 for unknown and else the value plus 1.
const memoVersion = 1

const (
	// forgetAfterMS clears tasks whose final sample was lost to the limit on the backlog.
	forgetAfterMS = 7 * 24 * 3600 * 1000
	// crowdedMS is how far a sample is moved to give it a time of its own.
	crowdedMS = 10
)

// reading is the time in milliseconds, then the counters.
type reading [5]record.Int

// link sets Before in each task's sample, and returns the memo for the samples that follow.
func link(samples []Sample, memo []byte) []byte {
	last := readMemo(memo)
	var nowMS int64
	for i := range samples {
		s := &samples[i]
		if s.Total || !s.At.Known() {
			continue
		}
		before := last[s.ID]
		s.Before = record.Sample{
			At: record.AtUnixMilli(before[0]), CPUUserUS: before[1], CPUSystemUS: before[2], ReadBytes: before[3], WriteBytes: before[4],
		}
		// A final poll can share its millisecond with a periodic one, whose deltas it would overwrite.
		nowMS = s.At.UnixMilli().Or(0)
		if ms, known := before[0].Get(); known && nowMS <= ms && ms-nowMS < crowdedMS {
			s.At = record.AtUnixMilli(record.Known(ms + 1))
		}
		if s.Final {
			delete(last, s.ID)
			continue
		}
		last[s.ID] = reading{
			s.At.UnixMilli(), before[1].Max(s.CPUUserUS), before[2].Max(s.CPUSystemUS), before[3].Max(s.ReadBytes), before[4].Max(s.WriteBytes),
		}
	}
	next := append(make([]byte, 0, len(memo)), memoVersion)
	for id, numbers := range last {
		if nowMS-numbers[0].Or(0) > forgetAfterMS {
			continue
		}
		next = append(binary.AppendUvarint(next, uint64(len(id))), id...)
		for _, n := range numbers {
			next = binary.AppendUvarint(next, uint64(max(n.Or(-1), -1))+1)
		}
	}
	return next
}

// readMemo returns as much as can be read. A task that is missing has one delta from its start.
func readMemo(memo []byte) map[string]reading {
	last := map[string]reading{}
	if len(memo) == 0 || memo[0] != memoVersion {
		return last
	}
	for rest := memo[1:]; ; {
		length, size := binary.Uvarint(rest)
		if size <= 0 || length > uint64(len(rest)-size) {
			return last
		}
		id := string(rest[size:][:length])
		rest = rest[size:][length:]
		var numbers reading
		for i := range numbers {
			n, size := binary.Uvarint(rest)
			if size <= 0 {
				return last
			}
			if rest = rest[size:]; n > 0 {
				numbers[i] = record.Known(int64(n - 1))
			}
		}
		last[id] = numbers
	}
}
