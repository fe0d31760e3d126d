package record

import "encoding/json"

// Source says how a peak was measured. It is empty, and null in JSON, if there is no peak.
type Source string

// The sources, from best to worst.
const (
	Exact    Source = "exact"    // tracked in the kernel
	Estimate Source = "estimate" // worked out from a memory cgroup's files
	Procfs   Source = "procfs"   // sampled from the process tree
)

// MarshalJSON writes the name or null.
func (s Source) MarshalJSON() ([]byte, error) {
	if s == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(s))
}

// worse returns the less accurate of two sources. An empty one does not count.
func (s Source) worse(other Source) Source {
	if s == "" || other == Procfs || (s == Exact && other != "") {
		return other
	}
	return s
}

// Peak is the most resident anonymous plus shared memory held at one instant. The truth lies between
// the bounds; a bound that cannot be proved is unknown.
type Peak struct {
	MaxRSSBytes     Int    `json:"max_rss_bytes"`
	MaxRSSLowBytes  Int    `json:"max_rss_low_bytes"`
	MaxRSSHighBytes Int    `json:"max_rss_high_bytes"`
	MaxRSSSource    Source `json:"max_rss_source"`
}

// then returns the peak over p and other, which did not overlap in time.
func (p Peak) then(other Peak) Peak {
	high := p.MaxRSSHighBytes.Max(other.MaxRSSHighBytes)
	if !p.MaxRSSHighBytes.Known() || !other.MaxRSSHighBytes.Known() {
		high = Int{}
	}
	return Peak{
		p.MaxRSSBytes.Max(other.MaxRSSBytes), p.MaxRSSLowBytes.Max(other.MaxRSSLowBytes), high,
		p.MaxRSSSource.worse(other.MaxRSSSource),
	}
}

// beside returns the peak over p and other, which overlapped in time but were measured apart.
// Their sum is the safe guess.
func (p Peak) beside(other Peak) Peak {
	both := Peak{
		p.MaxRSSBytes.AddKnown(other.MaxRSSBytes),
		p.MaxRSSLowBytes.Max(other.MaxRSSLowBytes), p.MaxRSSHighBytes.Add(other.MaxRSSHighBytes),
		p.MaxRSSSource.worse(other.MaxRSSSource),
	}
	if both.MaxRSSSource == Exact {
		both.MaxRSSSource = Estimate
	}
	return both
}

// IsEstimate reports whether there is a peak that is not known to be exact. An imported peak
// without a source is one.
func (p Peak) IsEstimate() bool { return p.MaxRSSBytes.Known() && p.MaxRSSSource != Exact }

// Ordered restores low <= peak <= high after one of them was raised. It only ever raises: the peak
// to its lower bound, and a known upper bound to the peak.
func (p Peak) Ordered() Peak {
	p.MaxRSSBytes = p.MaxRSSBytes.Max(p.MaxRSSLowBytes)
	if p.MaxRSSHighBytes.Known() {
		p.MaxRSSHighBytes = p.MaxRSSHighBytes.Max(p.MaxRSSBytes)
	}
	return p
}
