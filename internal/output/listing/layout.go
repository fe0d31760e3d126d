package listing

import (
	"cmp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

const nameWidth = 16

// layout gives the first columns of a table, which say what a row is about.
type layout[T any] struct {
	columns []Column
	// split returns the cells of those columns, and the rest of the record.
	split func(*T) ([]string, result)
}

func taskLayout() layout[record.Task] {
	return layout[record.Task]{
		[]Column{{"JOB", false}, {"STEP", false}, {"RANK", true}, {"NODE", false}},
		func(t *record.Task) ([]string, result) {
			return []string{Text(t.Job), Text(t.Step), cmp.Or(t.Rank.String(), Unknown), Text(t.Node)},
				result{t.Attempt, t.Outcome, t.Usage}
		},
	}
}

func stepLayout() layout[record.Step] {
	return layout[record.Step]{
		[]Column{{"JOB", false}, {"STEP", false}, {"NAME", false}, {"NODE", false}, {"TASKS", true}},
		func(s *record.Step) ([]string, result) {
			return []string{Text(s.Job), Text(s.Step), name(s.Name), Text(s.Node), strconv.Itoa(s.Tasks)},
				result{s.Attempt, s.Outcome, s.Usage}
		},
	}
}

func jobLayout() layout[record.Job] {
	return layout[record.Job]{
		[]Column{{"JOB", false}, {"NAME", false}, {"NODE", false}, {"TASKS", true}},
		func(j *record.Job) ([]string, result) {
			return []string{Text(j.Job), name(j.Name), Text(j.Node), strconv.Itoa(j.Tasks)},
				result{j.Attempt, j.Outcome, j.Usage}
		},
	}
}

func name(text string) string { return cmp.Or(Cut(Text(text), nameWidth), Unknown) }

// result is how a task, step or job ended and what it used. It fills the last columns of every table.
type result struct {
	attempt int
	record.Outcome
	record.Usage
}

func resultColumns() []Column {
	return []Column{
		{"STATE", false}, {"EXIT", true}, {"ELAPSED", true}, {"CPU", true},
		{"MAXRSS", true}, {"READ", true}, {"WRITE", true}, {"FLAGS", false},
	}
}

func (r *result) cells() []string {
	return []string{
		Text(string(r.State)), r.exit(), r.elapsed(), Figure(r.CPUUS(), units.Span, Unknown), Peak(r.Peak),
		Figure(r.ReadBytes, units.Size, Unknown), Figure(r.WriteBytes, units.Size, Unknown), r.flags(),
	}
}

func (r *result) exit() string {
	if signal, known := r.Signal.Get(); known {
		return cmp.Or(unix.SignalName(syscall.Signal(signal)), "SIG"+r.Signal.String())
	}
	return cmp.Or(r.ExitCode.String(), Unknown)
}

func (r *result) elapsed() string {
	span := r.Outcome
	if span.State == record.Running {
		span.End = record.At(time.Now())
	}
	return Figure(span.ElapsedMS(), SpanOfMS, Unknown)
}

// flags also shows OOM kills and later attempts, which are too rare to have columns of their own.
func (r *result) flags() string {
	notes := flagNames(r.Flags)
	if r.OOMKills.Or(0) > 0 {
		notes = append(notes, "oom_kills="+r.OOMKills.String())
	}
	if r.attempt > 1 {
		notes = append(notes, "attempt="+strconv.Itoa(r.attempt))
	}
	return Text(strings.Join(notes, ","))
}
