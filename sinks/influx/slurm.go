package influx

import (
	"cmp"
	"strconv"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	// The kernel adds CPU time in ticks of up to 10 ms, so a rate over less would be noise.
	minRateSpanMS = 10
)

// appendSlurm appends the lines that Slurm's plugin writes for a sample, but for unknown figures.
func appendSlurm(lines []byte, s *sinks.Sample, mhz record.Int) []byte {
	var buffer [256]byte
	tags := appendTag(buffer[:0], ",job=", cmp.Or(s.JobRaw, s.Job))
	tags = appendTag(tags, ",step=", slurmStep(s.Step))
	tags = appendRank(append(tags, ",task="...), s.Rank)
	tags = append(appendTag(tags, ",host=", s.Node), " value="...)

	cpu, cpuBefore := s.CPUUserUS.Add(s.CPUSystemUS), s.Before.CPUUserUS.Add(s.Before.CPUSystemUS)
	anonymous := s.RSSBytes.Add(record.Known(-s.SharedBytes.Or(0)))
	for _, m := range [...]struct {
		name       string
		value      record.Int
		hundredths bool
	}{
		{"CPUFrequency", mhz, false},
		{"CPUTime", growth(cpuBefore, cpu, 1e6), true},
		{"CPUUtilization", utilization(cpuBefore, cpu, s.Before.At, s.At), true},
		{"RSS", divide(anonymous, kib), false},
		{"VMSize", divide(s.RSSBytes.Add(s.CacheBytes), kib), false},
		{"Pages", s.MajorFaults, false},
		{"ReadMB", growth(s.Before.ReadBytes, s.ReadBytes, mib), true},
		{"WriteMB", growth(s.Before.WriteBytes, s.WriteBytes, mib), true},
	} {
		n, known := m.value.Get()
		if !known {
			continue
		}
		// No "i" follows a whole number: the plugin's fields are floats, and a field has one type.
		lines = append(append(lines, m.name...), tags...)
		n = max(n, 0)
		if m.hundredths {
			lines = append(strconv.AppendInt(lines, n/100, 10), '.', byte('0'+n/10%10), byte('0'+n%10))
		} else {
			lines = strconv.AppendInt(lines, n, 10)
		}
		lines = appendTime(lines, s.At)
	}
	return lines
}

// slurmStep returns the number that Slurm has for a step with a name.
func slurmStep(step string) string {
	switch step {
	case "extern":
		return "-4"
	case "batch":
		return "-5"
	case "interactive":
		return "-6"
	}
	return step
}

// growth returns by how many hundredths of a unit a counter grew. The readings are rounded, and not
// their difference, so that a task's deltas add up to its total however small each is.
func growth(before, now record.Int, unit int64) record.Int {
	if !now.Known() {
		return now
	}
	hundredths := func(n int64) int64 { return n/unit*100 + (n%unit*100+unit/2)/unit }
	return record.Known(hundredths(now.Or(0)) - hundredths(before.Or(0)))
}

// utilization returns hundredths of a percent of one CPU.
func utilization(beforeUS, nowUS record.Int, from, to record.Time) record.Int {
	spanMS := to.UnixMilli().Or(0) - from.UnixMilli().Or(0)
	if !beforeUS.Known() || !nowUS.Known() || !from.Known() || spanMS < minRateSpanMS {
		return record.Int{}
	}
	return record.Known(((nowUS.Or(0)-beforeUS.Or(0))*10 + spanMS/2) / spanMS)
}

func divide(n record.Int, unit int64) record.Int {
	if !n.Known() {
		return n
	}
	return record.Known(n.Or(0) / unit)
}
