package sinks

import (
	"encoding/binary"

	"github.com/acctd/acctd/record"
)

// deltaState holds, by task id, the last sample of each task that has not ended. It is stored as
// [store.Changes.Memo] in the transaction that moves the cursor, so a sample has the same predecessor
// however often and in whichever batch it is sent.
//
// The stored format is a version byte and then, for each task, the length of its id, the id, and the
// numbers of [lastSample.numbers]. All are unsigned varints: 0 for unknown, and else the value plus 1.
type deltaState map[string]lastSample

const (
	deltaStateVersion = 1
	// forgetAfterMS is how long a task stays in the state without a sample. Its final sample may have
	// been lost to the limit on the backlog.
	forgetAfterMS = 7 * 24 * 3600 * 1000
	// maxShiftMS is how far a sample's time may be moved to put it after that of its predecessor.
	maxShiftMS = 10
)

// lastSample is the time of a task's last sample, and the last known value of each counter.
type lastSample struct {
	atMS, cpuUserUS, cpuSystemUS, readBytes, writeBytes record.Int
}

// numbers returns the fields in the order of the stored format.
func (l *lastSample) numbers() [5]*record.Int {
	return [...]*record.Int{&l.atMS, &l.cpuUserUS, &l.cpuSystemUS, &l.readBytes, &l.writeBytes}
}

// fillDeltas sets Before in each task's sample. It takes the stored [deltaState] from before the
// samples, and returns the one to store after them.
func fillDeltas(samples []Sample, stored []byte) []byte {
	state := decodeDeltaState(stored)
	var nowMS int64
	for i := range samples {
		s := &samples[i]
		if s.Total || !s.At.Known() {
			continue
		}
		nowMS = s.At.UnixMilli().Or(0)
		state.advance(s)
	}
	return state.encode(make([]byte, 0, len(stored)), nowMS)
}

// advance sets Before in a task's sample, and remembers the sample for the task's next.
func (d deltaState) advance(s *Sample) {
	last := d[s.ID]
	s.Before = record.Sample{
		At:        record.AtUnixMilli(last.atMS),
		CPUUserUS: last.cpuUserUS, CPUSystemUS: last.cpuSystemUS,
		ReadBytes: last.readBytes, WriteBytes: last.writeBytes,
	}
	// A final poll can fall in the same millisecond as a periodic one. A server keeps one point for
	// each time, so the second would overwrite the deltas of the first.
	atMS := s.At.UnixMilli().Or(0)
	if lastMS, known := last.atMS.Get(); known && atMS <= lastMS && lastMS-atMS < maxShiftMS {
		s.At = record.AtUnixMilli(record.Known(lastMS + 1))
	}
	if s.Final {
		delete(d, s.ID)
		return
	}
	d[s.ID] = lastSample{
		atMS:        s.At.UnixMilli(),
		cpuUserUS:   last.cpuUserUS.Max(s.CPUUserUS),
		cpuSystemUS: last.cpuSystemUS.Max(s.CPUSystemUS),
		readBytes:   last.readBytes.Max(s.ReadBytes),
		writeBytes:  last.writeBytes.Max(s.WriteBytes),
	}
}

// encode appends the state to out, without the tasks that have had no sample for forgetAfterMS.
func (d deltaState) encode(out []byte, nowMS int64) []byte {
	out = append(out, deltaStateVersion)
	for id, last := range d {
		if nowMS-last.atMS.Or(0) > forgetAfterMS {
			continue
		}
		out = binary.AppendUvarint(out, uint64(len(id)))
		out = append(out, id...)
		for _, n := range last.numbers() {
			out = binary.AppendUvarint(out, uint64(max(n.Or(-1), -1))+1)
		}
	}
	return out
}

// decodeDeltaState returns as many tasks as can be read. The next delta of a task that is missing
// covers all the time since its start.
func decodeDeltaState(stored []byte) deltaState {
	state := deltaState{}
	if len(stored) == 0 || stored[0] != deltaStateVersion {
		return state
	}
	rest := stored[1:]
	for {
		length, size := binary.Uvarint(rest)
		if size <= 0 || length > uint64(len(rest)-size) {
			return state
		}
		id := string(rest[size:][:length])
		rest = rest[size:][length:]
		var last lastSample
		for _, field := range last.numbers() {
			n, size := binary.Uvarint(rest)
			if size <= 0 {
				return state
			}
			rest = rest[size:]
			if n > 0 {
				*field = record.Known(int64(n - 1))
			}
		}
		state[id] = last
	}
}
