// Package blob packs polls and histories into the bytes that a store keeps.
// docs/internals/store.md describes the formats.
package blob

import (
	"encoding/binary"
	"errors"
	"math/bits"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// The first byte of a blob is its encoding. Only the newest is written.
const (
	// fixedEncoding has one mask for exactly fixedSlots slots, and so cannot take a further figure.
	fixedEncoding = 1
	fixedSlots    = 11
	// growingEncoding has room for maxSlots slots, and its reader skips those that it does not know.
	growingEncoding = 2
	maxSlots        = 63
)

// ErrDamaged is returned for bytes that no release up to this one wrote.
var ErrDamaged = errors.New("stored samples are unreadable")

// masks has a bit for each slot of a sample.
type masks struct {
	changed uint64 // its value differs from that in the sample before; an unknown value counts as 0
	flipped uint64 // it became known, or unknown
}

// appendSample writes a sample as its difference from previous, which it then updates. Only the
// changes take room, so the sample of a sleeping task has three bytes.
func appendSample(out []byte, previous, s *record.Sample) []byte {
	var m masks
	var changes [maxSlots]int64
	for slot := range schema.Slots() {
		before, now := schema.Slot(previous, slot), schema.Slot(s, slot)
		changes[slot] = now.Or(0) - before.Or(0)
		if changes[slot] != 0 {
			m.changed |= 1 << slot
		}
		if now.Known() != before.Known() {
			m.flipped |= 1 << slot
		}
	}
	out = appendMasks(out, m)
	for rest := m.changed; rest != 0; rest &= rest - 1 {
		out = binary.AppendVarint(out, changes[bits.TrailingZeros64(rest)])
	}
	*previous = *s
	return out
}

// appendMasks leaves out the second mask if it is empty, as it nearly always is. The lowest bit of the
// first says whether it follows.
func appendMasks(out []byte, m masks) []byte {
	if m.flipped == 0 {
		return binary.AppendUvarint(out, m.changed<<1)
	}
	return binary.AppendUvarint(binary.AppendUvarint(out, m.changed<<1|1), m.flipped)
}

func appendText(out []byte, text string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

// decoder reads a blob. After a fault it has no bytes left and returns zeros.
type decoder struct {
	rest     []byte
	err      error
	encoding uint64
	previous record.Sample
}

func newDecoder(data []byte) decoder {
	d := decoder{rest: data}
	d.encoding = d.uvarint()
	if d.encoding != fixedEncoding && d.encoding != growingEncoding {
		d.fail()
	}
	return d
}

func (d *decoder) fail() { d.rest, d.err = nil, ErrDamaged }

func (d *decoder) uvarint() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) varint() int64 {
	n := d.uvarint()
	return int64(n>>1) ^ -int64(n&1)
}

func (d *decoder) bytes(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.fail()
		return nil
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) text() string { return string(d.bytes(d.uvarint())) }

func (d *decoder) masks() masks {
	first := d.uvarint()
	if d.encoding == fixedEncoding {
		const all = 1<<fixedSlots - 1
		return masks{changed: first & all, flipped: first >> fixedSlots & all}
	}
	m := masks{changed: first >> 1}
	if first&1 != 0 {
		m.flipped = d.uvarint()
	}
	return m
}

// sample reads the next sample's difference from the one before, and returns that sample.
func (d *decoder) sample() record.Sample {
	m := d.masks()
	for rest := m.changed | m.flipped; rest != 0; rest &= rest - 1 {
		slot := bits.TrailingZeros64(rest)
		n, known := schema.Slot(&d.previous, slot).Get()
		if m.changed&(1<<slot) != 0 {
			n += d.varint()
		}
		if m.flipped&(1<<slot) != 0 {
			known = !known
		}
		var value record.Int
		if known {
			value = record.Known(n)
		}
		schema.SetSlot(&d.previous, slot, value)
	}
	return d.previous
}
