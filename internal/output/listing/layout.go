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

const (
	unknown      = "-"
	estimateMark = "~"
	nameWidth    = 16
)

// layout gives the first columns of a table, which say what a row is about. All tables end alike.
type layout[T any] struct {
	headings []heading
	split    func(*T) ([]string, figures)
}

func taskLayout() layout[record.Task] {
	return layout[record.Task]{
		[]heading{{"JOB", false}, {"STEP", false}, {"RANK", true}, {"NODE", false}},
		func(t *record.Task) ([]string, figures) {
			return []string{Text(t.Job), Text(t.Step), cmp.Or(t.Rank.String(), unknown), Text(t.Node)},
				figures{t.Attempt, t.Outcome, t.Usage}
		},
	}
}

func stepLayout() layout[record.Step] {
	return layout[record.Step]{
		[]heading{{"JOB", false}, {"STEP", false}, {"NAME", false}, {"NODE", false}, {"TASKS", true}},
		func(s *record.Step) ([]string, figures) {
			return []string{Text(s.Job), Text(s.Step), name(s.Name), Text(s.Node), strconv.Itoa(s.Tasks)},
				figures{s.Attempt, s.Outcome, s.Usage}
		},
	}
}

func jobLayout() layout[record.Job] {
	return layout[record.Job]{
		[]heading{{"JOB", false}, {"NAME", false}, {"NODE", false}, {"TASKS", true}},
		func(j *record.Job) ([]string, figures) {
			return []string{Text(j.Job), name(j.Name), Text(j.Node), strconv.Itoa(j.Tasks)},
				figures{j.Attempt, j.Outcome, j.Usage}
		},
	}
}

func name(text string) string { return cmp.Or(Cut(Text(text), nameWidth), unknown) }

// figures is what tasks, steps and jobs have in common.
type figures struct {
	attempt int
	record.Outcome
	record.Usage
}

func figureHeadings() []heading {
	return []heading{
		{"STATE", false}, {"EXIT", true}, {"ELAPSED", true}, {"CPU", true},
		{"MAXRSS", true}, {"READ", true}, {"WRITE", true}, {"FLAGS", false},
	}
}

func (f *figures) cells() []string {
	peak := show(f.MaxRSSBytes, units.Size)
	if f.estimated() {
		peak = estimateMark + peak
	}
	return []string{
		Text(string(f.State)), f.exit(), f.elapsed(), show(f.CPUUS(), units.Span),
		peak, show(f.ReadBytes, units.Size), show(f.WriteBytes, units.Size), f.flags(),
	}
}

func (f *figures) estimated() bool { return f.MaxRSSBytes.Known() && f.MaxRSSSource != record.Exact }

func (f *figures) exit() string {
	if signal, known := f.Signal.Get(); known {
		return cmp.Or(unix.SignalName(syscall.Signal(signal)), "SIG"+f.Signal.String())
	}
	return cmp.Or(f.ExitCode.String(), unknown)
}

func (f *figures) elapsed() string {
	span := f.Outcome
	if span.State == record.Running {
		span.End = record.At(time.Now())
	}
	return show(span.ElapsedMS(), func(ms int64) string { return units.Span(ms * 1000) })
}

// flags also shows the figures that are too rarely of note to earn a column.
func (f *figures) flags() string {
	notes := flagNames(f.Flags)
	if f.OOMKills.Or(0) > 0 {
		notes = append(notes, "oom_kills="+f.OOMKills.String())
	}
	if f.attempt > 1 {
		notes = append(notes, "attempt="+strconv.Itoa(f.attempt))
	}
	return Text(strings.Join(notes, ","))
}

func show(figure record.Int, format func(int64) string) string {
	if n, known := figure.Get(); known {
		return format(n)
	}
	return unknown
}
