package blob

import (
	"encoding/binary"
	"encoding/hex"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// The bits that open a task's entry in a poll.
const (
	isFinal = 1 << iota
	hasRank
	packedID // 16 bytes in place of 32 hex digits
)

const idBytes = 16

// AppendPoll packs a poll. Each task's sample is written against its neighbour's, so a poll can be
// read without any other.
func AppendPoll(out []byte, p *record.Poll) []byte {
	out = append(out, version)
	for _, text := range [...]string{p.Cluster, p.Job, p.Run, string(p.Origin), p.Step, p.Node, p.Name} {
		out = appendText(out, text)
	}
	out = binary.AppendUvarint(binary.AppendVarint(out, int64(p.Attempt)), uint64(p.UID))
	var figures schema.Figures
	out = appendSample(out, &figures, &p.Total)
	out = binary.AppendUvarint(out, uint64(len(p.Tasks)))
	for i := range p.Tasks {
		task := &p.Tasks[i]
		head := len(out)
		out = append(out, 0)
		if id, ok := packID(task.ID); ok {
			out[head] |= packedID
			out = append(out, id[:]...)
		} else {
			out = appendText(out, task.ID)
		}
		if rank, known := task.Rank.Get(); known {
			out[head] |= hasRank
			out = binary.AppendVarint(out, rank)
		}
		if task.Final {
			out[head] |= isFinal
		}
		out = appendSample(out, &figures, &task.Sample)
	}
	if p.JobRaw != "" {
		out = appendText(out, p.JobRaw)
	}
	return out
}

func packID(id string) (packed [idBytes]byte, ok bool) {
	var digits [2 * idBytes]byte
	if len(id) != len(digits) {
		return packed, false
	}
	_, _ = hex.Decode(packed[:], digits[:copy(digits[:], id)]) // a fault shows on the way back
	hex.Encode(digits[:], packed[:])
	return packed, string(digits[:]) == id
}

// ReadPoll unpacks a poll into p. It reuses p's list of tasks and, where they are the same, their ids.
func ReadPoll(p *record.Poll, data []byte) error {
	d := newDecoder(data)
	p.Cluster, p.Job, p.Run, p.Origin = d.text(), d.text(), d.text(), record.Origin(d.text())
	p.Step, p.Node, p.Name = d.text(), d.text(), d.text()
	p.Attempt, p.UID = int(d.varint()), uint32(d.uvarint())
	var figures schema.Figures
	p.Total = d.sample(&figures)
	count, before := d.uvarint(), p.Tasks
	if count > uint64(len(d.rest)) {
		return ErrDamaged
	}
	if p.Tasks = p.Tasks[:0]; cap(p.Tasks) < int(count) {
		p.Tasks = make([]record.TaskSample, 0, count)
	}
	var digits [2 * idBytes]byte
	for i := 0; i < int(count) && d.err == nil; i++ {
		head := d.uvarint()
		task := record.TaskSample{Final: head&isFinal != 0}
		if head&packedID == 0 {
			task.ID = d.text()
		} else if hex.Encode(digits[:], d.bytes(idBytes)); i < len(before) && before[i].ID == string(digits[:]) {
			task.ID = before[i].ID
		} else {
			task.ID = string(digits[:])
		}
		if head&hasRank != 0 {
			task.Rank = record.Known(d.varint())
		}
		task.Sample = d.sample(&figures)
		p.Tasks = append(p.Tasks, task)
	}
	if p.JobRaw = ""; len(d.rest) > 1 {
		p.JobRaw = d.text()
	}
	if len(d.rest) > 0 {
		return ErrDamaged
	}
	return d.err
}
