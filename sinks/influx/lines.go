package influx

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// Lines are written by hand. The library's encoder lets a trailing backslash through, which InfluxDB
// refuses and VictoriaMetrics misreads, and it allocates for every tag and field.

const (
	maxTagCharacters = 128
	noRank           = "launcher" // a tag cannot be null
)

// appendSample appends the lines of a sample, which are none if it is not wanted or knows nothing.
func (o *Options) appendSample(lines []byte, s *sinks.Sample) []byte {
	switch {
	case !s.At.Known():
		return lines
	case o.Schema == Slurm && !s.Total:
		return appendSlurm(lines, s, o.CPUMHz)
	case o.Schema == Slurm, s.Total && o.Points != StepPoints && o.Points != BothPoints, !s.Total && o.Points == StepPoints:
		return lines
	}
	return appendAcctd(lines, s)
}

// appendAcctd appends one line. Its tags are sorted, which spares the server the work.
func appendAcctd(lines []byte, s *sinks.Sample) []byte {
	start := len(lines)
	if s.Total {
		lines = append(lines, "acctd_step"...)
	} else {
		lines = append(lines, "acctd_task"...)
	}
	lines = strconv.AppendInt(append(lines, ",attempt="...), int64(s.Attempt), 10)
	lines = appendTag(lines, ",cluster=", s.Cluster)
	lines = appendTag(lines, ",job=", s.Job)
	lines = appendTag(lines, ",name=", s.Name)
	lines = appendTag(lines, ",node=", s.Node)
	lines = appendTag(lines, ",origin=", string(s.Origin))
	if !s.Total {
		lines = appendRank(append(lines, ",rank="...), s.Rank)
	}
	lines = appendTag(lines, ",run=", s.Run)
	lines = appendTag(lines, ",step=", s.Step)
	lines = strconv.AppendUint(append(lines, ",uid="...), uint64(s.UID), 10)

	var final record.Int // a number, since VictoriaMetrics stores nothing else
	if s.Final {
		final = record.Known(1)
	}
	separator := byte(' ')
	for _, field := range [...]struct {
		key   string
		value record.Int
	}{
		{"rss_bytes=", s.RSSBytes}, {"shared_bytes=", s.SharedBytes}, {"cache_bytes=", s.CacheBytes},
		{"max_rss_bytes=", s.MaxRSSBytes}, {"cpu_user_us=", s.CPUUserUS}, {"cpu_system_us=", s.CPUSystemUS},
		{"read_bytes=", s.ReadBytes}, {"write_bytes=", s.WriteBytes}, {"major_faults=", s.MajorFaults},
		{"processes=", s.Processes}, {"final=", final},
	} {
		if n, known := field.value.Get(); known {
			lines = append(append(lines, separator), field.key...)
			lines = append(strconv.AppendInt(lines, n, 10), 'i')
			separator = ','
		}
	}
	if separator == ' ' {
		return lines[:start]
	}
	return appendTime(lines, s.At)
}

func appendRank(line []byte, rank record.Int) []byte {
	if n, known := rank.Get(); known {
		return strconv.AppendInt(line, n, 10)
	}
	return append(line, noRank...)
}

func appendTime(line []byte, at record.Time) []byte {
	return append(strconv.AppendInt(append(line, ' '), at.UnixMilli().Or(0), 10), '\n')
}

// appendTag appends a tag unless it is empty. What the servers cannot all read back becomes U+FFFD:
// control characters, invalid UTF-8, and a backslash that would escape what follows it.
func appendTag(line []byte, key, value string) []byte {
	if value == "" {
		return line
	}
	line = append(line, key...)
	count := 0
	for i, c := range value {
		if count++; count > maxTagCharacters {
			break
		}
		switch {
		case c == ',' || c == '=' || c == ' ':
			line = append(line, '\\')
		case c == '\\' && (i == len(value)-1 || count == maxTagCharacters || strings.IndexByte(`,= \`, value[i+1]) >= 0), unicode.IsControl(c):
			c = utf8.RuneError
		}
		line = utf8.AppendRune(line, c)
	}
	return line
}
