package blob

import "github.com/acctd/acctd/record"

// History packs the samples of one task as they come. The zero value is empty.
type History struct {
	data     []byte
	previous record.Sample
	count    int
}

// Add appends samples.
func (h *History) Add(samples ...record.Sample) {
	if len(h.data) == 0 {
		h.data = append(h.data, growingEncoding)
	}
	for i := range samples {
		h.data = appendSample(h.data, &h.previous, &samples[i])
	}
	h.count += len(samples)
}

// Reset empties the history and keeps its buffer.
func (h *History) Reset() { *h = History{data: h.data[:0]} }

// Len returns the number of samples.
func (h *History) Len() int { return h.count }

// Bytes returns the blob.
func (h *History) Bytes() []byte { return h.data }

// AppendSamples unpacks a history. No bytes are no samples.
func AppendSamples(samples []record.Sample, data []byte) ([]record.Sample, error) {
	if len(data) == 0 {
		return samples, nil
	}
	d := newDecoder(data)
	for len(d.rest) > 0 {
		if sample := d.sample(); d.err == nil {
			samples = append(samples, sample)
		}
	}
	return samples, d.err
}
