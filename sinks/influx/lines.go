package influx

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/acctd/acctd/internal/base/schema"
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
	case !s.At.Known() || !o.wants(s):
		return lines
	case o.Schema == Slurm:
		return appendSlurm(lines, s, o.CPUMHz)
	default:
		return appendAcctd(lines, s)
	}
}

// wants reports whether a sample is of the kind that is to be written: a task's, a found rank's,
// or a step's total.
func (o *Options) wants(s *sinks.Sample) bool {
	if o.Schema == Slurm {
		return !s.Total && s.Launch == ""
	}
	if s.Total {
		return o.Points == StepPoints || o.Points == BothPoints
	}
	return o.Points != StepPoints
}

// appendAcctd appends one line. Its tags are sorted, which spares the server the work.
func appendAcctd(lines []byte, s *sinks.Sample) []byte {
	start := len(lines)
	switch {
	case s.Total:
		lines = append(lines, "acctd_step"...)
	case s.Launch != "":
		lines = append(lines, "acctd_rank"...)
	default:
		lines = append(lines, "acctd_task"...)
	}
	lines = strconv.AppendInt(append(lines, ",attempt="...), int64(s.Attempt), 10)
	lines = appendTag(lines, ",cluster=", s.Cluster)
	lines = appendTag(lines, ",job=", s.Job)
	if s.Launch != "" { // it has no tag for its name, since that can change while it runs
		lines = appendTag(lines, ",launch=", s.Launch)
	} else {
		lines = appendTag(lines, ",name=", s.Name)
	}
	lines = appendTag(lines, ",node=", s.Node)
	lines = appendTag(lines, ",origin=", string(s.Origin))
	if !s.Total {
		lines = appendRank(append(lines, ",rank="...), s.Rank)
	}
	lines = appendTag(lines, ",run=", s.Run)
	lines = appendTag(lines, ",step=", s.Step)
	lines = strconv.AppendUint(append(lines, ",uid="...), uint64(s.UID), 10)

	fields := len(lines)
	for i := range sampledFigures {
		f := &sampledFigures[i]
		lines = appendField(lines, f.Key, *f.InSample(&s.Sample))
	}
	if s.Final {
		lines = appendField(lines, "final", record.Known(1)) // a number, since VictoriaMetrics stores nothing else
	}
	if len(lines) == fields {
		return lines[:start]
	}
	lines[fields] = ' ' // in place of the first field's comma
	return appendTime(lines, s.At)
}

var sampledFigures = schema.SampledFigures()

// appendField appends a comma and a field, unless its value is unknown.
func appendField(line []byte, key string, value record.Int) []byte {
	n, known := value.Get()
	if !known {
		return line
	}
	line = append(append(append(line, ','), key...), '=')
	return append(strconv.AppendInt(line, n, 10), 'i')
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
		count++
		if count > maxTagCharacters {
			break
		}
		last := i == len(value)-1 || count == maxTagCharacters
		switch {
		case c == ',' || c == '=' || c == ' ':
			line = append(line, '\\')
		case c == '\\' && (last || strings.IndexByte(`,= \`, value[i+1]) >= 0), unicode.IsControl(c):
			c = utf8.RuneError
		}
		line = utf8.AppendRune(line, c)
	}
	return line
}
