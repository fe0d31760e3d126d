package blob

import (
	"encoding/binary"
	"encoding/hex"
	"slices"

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
	out = append(out, growingEncoding)
	for _, text := range [...]string{p.Cluster, p.Job, p.Run, string(p.Origin), p.Step, p.Node, p.Name} {
		out = appendText(out, text)
	}
	out = binary.AppendUvarint(binary.AppendVarint(out, int64(p.Attempt)), uint64(p.UID))
	var previous record.Sample
	out = appendSample(out, &previous, &p.Total)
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
		out = appendSample(out, &previous, &task.Sample)
	}
	if p.JobRaw != "" || p.Launch != "" {
		out = appendText(out, p.JobRaw)
	}
	if p.Launch != "" {
		out = appendText(out, p.Launch)
	}
	return out
}

func packID(id string) (packed [idBytes]byte, ok bool) {
	var digits [2 * idBytes]byte
	if len(id) != len(digits) {
		return packed, false
	}
	_, _ = hex.Decode(packed[:], digits[:copy(digits[:], id)]) // if it fails, the comparison below does too
	hex.Encode(digits[:], packed[:])
	return packed, string(digits[:]) == id
}

// ReadPoll unpacks a poll into p. It reuses p's list of tasks and, where they are the same, their ids.
func ReadPoll(p *record.Poll, data []byte) error {
	d := newDecoder(data)
	for _, text := range [...]*string{&p.Cluster, &p.Job, &p.Run, (*string)(&p.Origin), &p.Step, &p.Node, &p.Name} {
		*text = d.text()
	}
	p.Attempt = int(d.varint())
	p.UID = uint32(d.uvarint())
	p.Total = d.sample()
	count := d.uvarint()
	if count > uint64(len(d.rest)) {
		return ErrDamaged
	}
	before := p.Tasks
	p.Tasks = slices.Grow(p.Tasks[:0], int(count))
	for i := 0; i < int(count) && d.err == nil; i++ {
		var likelyID string
		if i < len(before) {
			likelyID = before[i].ID
		}
		p.Tasks = append(p.Tasks, d.task(likelyID))
	}
	for _, text := range [...]*string{&p.JobRaw, &p.Launch} {
		*text = ""
		if len(d.rest) > 1 {
			*text = d.text()
		}
	}
	if len(d.rest) > 0 {
		return ErrDamaged
	}
	return d.err
}

// task reads one task's entry. If its id is likelyID, it takes that string and allocates none.
func (d *decoder) task(likelyID string) record.TaskSample {
	head := d.uvarint()
	task := record.TaskSample{ID: likelyID, Final: head&isFinal != 0}
	if head&packedID == 0 {
		task.ID = d.text()
	} else {
		var digits [2 * idBytes]byte
		hex.Encode(digits[:], d.bytes(idBytes))
		if string(digits[:]) != likelyID {
			task.ID = string(digits[:])
		}
	}
	if head&hasRank != 0 {
		task.Rank = record.Known(d.varint())
	}
	task.Sample = d.sample()
	return task
}
