package listing

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

const nameWidth = 16

// layout is the table for one type of record.
type layout[T any] struct {
	columns []Column
	row     func(*T) tableRow
	// estimateNote follows the table if a row has an estimate.
	estimateNote string
	firstKey     string // takes the place of the first JSON key, unless it is empty
}

// resultLayout makes a table whose first columns say what a row is about, and whose others show its result.
func resultLayout[T any](columns []Column, split func(*T) ([]string, result)) layout[T] {
	row := func(of *T) tableRow {
		cells, result := split(of)
		return tableRow{
			cells: append(cells, result.cells()...), state: result.State, stateColumn: len(columns),
			hasEstimate: result.IsEstimate(),
		}
	}
	return layout[T]{columns: slices.Concat(columns, resultColumns()), row: row, estimateNote: "is an estimate; --json has its bounds"}
}

func taskLayout() layout[record.Task] {
	return resultLayout(
		[]Column{{"JOB", false}, {"STEP", false}, {"RANK", true}, {"NODE", false}},
		func(t *record.Task) ([]string, result) {
			return []string{Text(t.Job), Text(t.Step), cmp.Or(t.Rank.String(), Unknown), Text(t.Node)},
				result{t.Attempt, t.Outcome, t.Usage}
		},
	)
}

func rankLayout() layout[record.Rank] {
	return resultLayout(
		[]Column{{"JOB", false}, {"LAUNCH", false}, {"RANK", true}, {"NAME", false}, {"NODE", false}},
		func(r *record.Rank) ([]string, result) {
			return []string{Text(r.Job), Text(r.Launch), cmp.Or(r.Rank.String(), Unknown), name(r.Name), Text(r.Node)},
				result{r.Attempt, r.Outcome, r.Usage}
		},
	)
}

func stepLayout() layout[record.Step] {
	return resultLayout(
		[]Column{{"JOB", false}, {"STEP", false}, {"NAME", false}, {"NODE", false}, {"TASKS", true}},
		func(s *record.Step) ([]string, result) {
			return []string{Text(s.Job), Text(s.Step), name(s.Name), Text(s.Node), strconv.Itoa(s.Tasks)},
				result{s.Attempt, s.Outcome, s.Usage}
		},
	)
}

func jobLayout() layout[record.Job] {
	return resultLayout(
		[]Column{{"JOB", false}, {"NAME", false}, {"NODE", false}, {"TASKS", true}},
		func(j *record.Job) ([]string, result) {
			return []string{Text(j.Job), name(j.Name), Text(j.Node), strconv.Itoa(j.Tasks)},
				result{j.Attempt, j.Outcome, j.Usage}
		},
	)
}

func programLayout() layout[record.Program] {
	columns := []Column{
		{"JOB", false}, {"STEP", false}, {"TASK", true}, {"NODE", false}, {"PROGRAM", false},
		{"RUNS", true}, {"CPU", true}, {"MAXRSS", true}, {"NOTES", false},
	}
	row := func(p *record.Program) tableRow {
		peak := record.Peak{MaxRSSBytes: p.MaxRSSBytes, MaxRSSSource: p.MaxRSSSource}
		var notes []string
		if p.AtPeakBytes.Known() {
			notes = append(notes, "set the task's peak")
		}
		if p.Attempt > 1 {
			notes = append(notes, "attempt="+strconv.Itoa(p.Attempt))
		}
		return tableRow{hasEstimate: peak.IsEstimate(), cells: []string{
			Text(p.Job), Text(p.Step), cmp.Or(p.TaskRank.String(), Unknown), Text(p.Node), Text(p.Name),
			cmp.Or(p.Runs.String(), Unknown), Figure(p.CPUUserUS.Add(p.CPUSystemUS), units.Span, Unknown), Peak(peak),
			strings.Join(notes, ", "),
		}}
	}
	return layout[record.Program]{columns: columns, row: row, estimateNote: "is an estimate"}
}

func sampleLayout() layout[selection.Sample] {
	columns := []Column{
		{"JOB", false}, {"STEP", false}, {"RANK", true}, {"NODE", false}, {"TIME", false},
		{"CPU", true}, {"RSS", true}, {"MAXRSS", true}, {"READ", true}, {"WRITE", true},
	}
	row := func(s *selection.Sample) tableRow {
		size := func(bytes record.Int) string { return Figure(bytes, units.Size, Unknown) }
		return tableRow{cells: []string{
			Text(s.Job), Text(cmp.Or(string(s.Launch), s.Step)), cmp.Or(s.Rank.String(), Unknown), Text(s.Node), s.At.String(),
			Figure(s.CPUUserUS.Add(s.CPUSystemUS), units.Span, Unknown), size(s.RSSBytes), size(s.MaxRSSBytes),
			size(s.ReadBytes), size(s.WriteBytes),
		}}
	}
	return layout[selection.Sample]{columns: columns, row: row}
}

func name(text string) string { return cmp.Or(Cut(Text(text), nameWidth), Unknown) }

// result is how a task, rank, step or job ended and what it used. It fills the last columns of their tables.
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

// flags also shows OOM kills, GPUs and later attempts, which are too rare to have columns of their own.
func (r *result) flags() string {
	notes := flagNames(r.Flags)
	if r.OOMKills.Or(0) > 0 {
		notes = append(notes, "oom_kills="+r.OOMKills.String())
	}
	if r.GPUList != "" {
		notes = append(notes, "gpu_memory="+gpuPeak(r.GPUMaxMemoryBytes, r.Flags), "gpu_busy="+Figure(r.GPUBusyUS, units.Span, Unknown))
	}
	if r.attempt > 1 {
		notes = append(notes, "attempt="+strconv.Itoa(r.attempt))
	}
	return Text(strings.Join(notes, ","))
}
