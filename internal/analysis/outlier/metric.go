package outlier

import (
	"math"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// Metric is a figure on which ranks are compared.
type Metric int

// The metrics. All before OOM are compared statistically; an OOM kill is a finding as it is.
const (
	MaxRSS Metric = iota
	CPU
	Read
	Write
	Elapsed
	OOM

	metricCount = int(OOM)
)

// Compared returns the metrics that are compared statistically.
func Compared() []Metric { return []Metric{MaxRSS, CPU, Read, Write, Elapsed} }

// String returns the metric's name in JSON.
func (m Metric) String() string {
	return [...]string{"max_rss", "cpu", "read", "write", "elapsed", "oom"}[m]
}

// MarshalText implements [encoding.TextMarshaler].
func (m Metric) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// Noun returns the metric's name in a sentence.
func (m Metric) Noun() string {
	return [...]string{"memory", "CPU time", "bytes read", "bytes written", "elapsed time", "OOM kills"}[m]
}

// Format writes a value of the metric for people.
func (m Metric) Format(value int64) string {
	if m == CPU || m == Elapsed {
		return units.Span(value)
	}
	return units.Size(value)
}

// floor is the smallest difference that is worth anyone's attention.
func (m Metric) floor() float64 {
	switch m {
	case CPU:
		return 0.25e6
	case Elapsed:
		return 1e6
	default:
		return float64(16 * units.MiB)
	}
}

// level is a value on the scale of the statistics, where distance is ratio. Values well below the
// floor are all alike, so that zeros and crumbs neither stand out nor widen the spread.
func (m Metric) level(value float64) float64 { return math.Log(max(value, m.floor()/4)) }

// Of returns the rank's recorded figure, in bytes or microseconds.
func (m Metric) Of(rank *Rank) record.Int {
	switch m {
	case MaxRSS:
		return rank.MaxRSSBytes
	case CPU:
		return rank.CPUUS()
	case Read:
		return rank.ReadBytes
	case Write:
		return rank.WriteBytes
	case Elapsed:
		if ms, known := rank.ElapsedMS().Get(); known {
			return record.Known(ms * 1000)
		}
		return record.Int{}
	default:
		return rank.OOMKills
	}
}

// at returns the metric's running total, or running peak, at a sample.
func (m Metric) at(sample *record.Sample) record.Int {
	switch m {
	case MaxRSS:
		return sample.MaxRSSBytes.Max(sample.RSSBytes)
	case CPU:
		return sample.CPUUserUS.Add(sample.CPUSystemUS)
	case Read:
		return sample.ReadBytes
	case Write:
		return sample.WriteBytes
	default:
		return record.Int{}
	}
}

// reading is a rank's figure, and the bounds within which the truth lies.
type reading struct {
	value, low, high float64
	known            bool
}

func exactly(value float64) reading { return reading{value, value, value, true} }

// recorded returns the reading in a rank's record.
func (m Metric) recorded(rank *Rank) reading {
	value, known := m.Of(rank).Get()
	if !known {
		return reading{}
	}
	r := exactly(float64(value))
	switch {
	case m == MaxRSS:
		// Only an imported row can have a peak without a source; it is taken at its word.
		if rank.MaxRSSSource == record.Estimate || rank.MaxRSSSource == record.Procfs {
			r.low, r.high = 0, math.Inf(1)
		}
		if low, known := rank.MaxRSSLowBytes.Get(); known {
			r.low = min(float64(low), r.value)
		}
		if high, known := rank.MaxRSSHighBytes.Get(); known {
			r.high = max(float64(high), r.value)
		}
	case (m == Read || m == Write) && rank.Flags.Has(record.IOPartial):
		r.high = math.Inf(1)
	}
	if m != Elapsed && (rank.Flags.Has(record.CgroupLost) || rank.Flags.Has(record.PollMissed)) {
		r.high = math.Inf(1)
	}
	return r
}
