// Package blob packs polls and histories into the bytes that a store keeps. docs/internals/store.md describes
// the formats.
package blob

import (
	"encoding/binary"
	"errors"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// version is the first byte of every blob.
const version = 1

// ErrDamaged is returned for bytes that this version did not write.
var ErrDamaged = errors.New("stored samples are unreadable")

// appendSample writes a sample as its difference from previous, which it updates: a mask with a bit
// for each figure that changed and, above those, one for each that became known or unknown; then
// each change. A sleeping task's sample takes three bytes.
func appendSample(out []byte, previous *schema.Figures, s *record.Sample) []byte {
	figures := schema.FiguresOf(s)
	var mask uint64
	for i := range figures {
		if figures[i].Or(0) != previous[i].Or(0) {
			mask |= 1 << i
		}
		if figures[i].Known() != previous[i].Known() {
			mask |= 1 << (len(figures) + i)
		}
	}
	out = binary.AppendUvarint(out, mask)
	for i := range figures {
		if mask&(1<<i) != 0 {
			out = binary.AppendVarint(out, figures[i].Or(0)-previous[i].Or(0))
		}
	}
	*previous = figures
	return out
}

func appendText(out []byte, text string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

// decoder reads a blob. After a fault it has no bytes left and returns zeros.
type decoder struct {
	rest []byte
	err  error
}

func newDecoder(data []byte) decoder {
	d := decoder{rest: data}
	if d.uvarint() != version {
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

func (d *decoder) sample(figures *schema.Figures) record.Sample {
	mask := d.uvarint()
	for i := range figures {
		changed, flipped := mask&(1<<i) != 0, mask&(1<<(len(figures)+i)) != 0
		if !changed && !flipped {
			continue
		}
		n, known := figures[i].Get()
		if changed {
			n += d.varint()
		}
		if figures[i] = (record.Int{}); known != flipped {
			figures[i] = record.Known(n)
		}
	}
	return figures.Sample()
}
