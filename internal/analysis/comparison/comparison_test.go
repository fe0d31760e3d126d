package comparison

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// bothSides is what acctd and sacct have of step 0 of job 42.
type bothSides struct {
	task    record.Task
	samples []record.Sample
	sacct   SacctStep
	others  []SacctStep // what sacct lists before that step
}

func second(n int) record.Time { return record.At(time.Unix(1_800_000_000+int64(n), 0)) }
func mib(n int64) record.Int   { return record.Known(n * units.MiB) }

// agreeing returns a task of 100 s, 100 MiB and 90 s of CPU time, which wrote 10 MiB.
func agreeing() *bothSides {
	b := &bothSides{sacct: SacctStep{
		Cluster: "hpc", Job: "42", Step: "0", Start: second(0), End: second(100), MaxRSSNode: "n1",
		Nodes: record.Known(1), Tasks: record.Known(1),
		MaxRSSBytes: mib(100), CPUUS: record.Known(90e6), ReadBytes: mib(0), WriteBytes: mib(10),
	}}
	t := &b.task
	t.JobKey = record.JobKey{Cluster: "HPC", Job: "42", Origin: record.OriginSlurm}
	t.ID, t.Step, t.Node = "task", "0", "n1"
	t.State, t.Start, t.End = record.Completed, second(0), second(100)
	t.MaxRSSBytes, t.MaxRSSSource, t.MaxChargedBytes, t.MaxProcesses = mib(100), record.Exact, mib(101), record.Known(1)
	t.CPUUserUS, t.CPUSystemUS, t.ReadBytes, t.WriteBytes = record.Known(90e6), record.Known(0), mib(0), mib(10)
	return b
}

// busyFrom gives the task a history in which it takes its memory and writes at one second, and frees at another.
func (b *bothSides) busyFrom(from, until int) {
	for at := 0; at <= 100; at += 5 {
		var sample record.Sample
		sample.At, sample.RSSBytes, sample.WriteBytes = second(at), mib(10), mib(0)
		if at >= from {
			sample.WriteBytes = b.task.WriteBytes
		}
		if at >= from && at <= until {
			sample.RSSBytes = b.task.MaxRSSBytes
		}
		b.samples = append(b.samples, sample)
	}
}

func only[Row any](row Row) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) { yield(row, nil) }
}

func (b *bothSides) Steps(context.Context, record.Query) iter.Seq2[record.Step, error] {
	var step record.Step
	step.StepKey = b.task.StepKey
	return only(step)
}

func (b *bothSides) Tasks(context.Context, record.Query) iter.Seq2[record.Task, error] {
	return only(b.task)
}

func (b *bothSides) History(context.Context, record.Query) iter.Seq2[record.History, error] {
	return only(record.History{ID: b.task.ID, Samples: b.samples})
}

func (b *bothSides) compare(t *testing.T) Step {
	t.Helper()
	sacct := func(context.Context, []string) ([]SacctStep, error) { return append(b.others, b.sacct), nil }
	comparer := Comparer{Records: b, Sacct: sacct, Interval: 30 * time.Second}
	for step, err := range comparer.Steps(t.Context(), record.Query{}) {
		if err != nil {
			t.Fatal(err)
		}
		return step
	}
	t.Fatal("no step was compared")
	return Step{}
}

type verdictCase struct {
	want   Verdict
	change func(*bothSides)
}

func wantVerdicts(t *testing.T, of func(Step) Figure, cases map[string]verdictCase) {
	for name, c := range cases {
		b := agreeing()
		c.change(b)
		if got := of(b.compare(t)); got.Verdict != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func flagged(b *bothSides, flag record.Flag) { b.task.Flags = b.task.Flags.With(flag) }

func TestAReasonForMaxRSSNeedsEvidence(t *testing.T) {
	estimated := func(b *bothSides) {
		b.task.MaxRSSSource, b.task.MaxRSSLowBytes, b.task.MaxRSSHighBytes = record.Estimate, mib(80), mib(150)
	}
	wantVerdicts(t, func(s Step) Figure { return s.MaxRSSBytes }, map[string]verdictCase{
		"within 2%":          {Agree, func(b *bothSides) { b.sacct.MaxRSSBytes = mib(98) }},
		"beyond 2%":          {Unexplained, func(b *bothSides) { b.sacct.MaxRSSBytes = mib(97) }},
		"short":              {ShortTask, func(b *bothSides) { b.sacct.MaxRSSBytes, b.task.End = mib(0), second(29) }},
		"a brief peak":       {Spike, func(b *bothSides) { b.sacct.MaxRSSBytes = mib(10); b.busyFrom(35, 55) }},
		"a peak over a poll": {Unexplained, func(b *bothSides) { b.sacct.MaxRSSBytes = mib(10); b.busyFrom(35, 70) }},
		"no history":         {Unexplained, func(b *bothSides) { b.sacct.MaxRSSBytes = mib(10) }},
		"shared memory": {SharedMemory, func(b *bothSides) {
			b.sacct.MaxRSSBytes, b.task.MaxSharedBytes = mib(40), mib(60)
		}},
		"too little shared": {Unexplained, func(b *bothSides) {
			b.sacct.MaxRSSBytes, b.task.MaxSharedBytes = mib(40), mib(20)
		}},
		"cache": {PageCache, func(b *bothSides) {
			b.sacct.MaxRSSBytes, b.task.MaxChargedBytes = mib(400), mib(400)
		}},
		"too little cache": {Unexplained, func(b *bothSides) {
			b.sacct.MaxRSSBytes, b.task.MaxChargedBytes = mib(400), mib(300)
		}},
		"unknown cache": {Unexplained, func(b *bothSides) {
			b.sacct.MaxRSSBytes, b.task.MaxChargedBytes = mib(400), record.Int{}
		}},
		"four processes": {EachProcess, func(b *bothSides) {
			b.sacct.MaxRSSBytes, b.task.MaxProcesses = mib(400), record.Known(4)
		}},
		"too few processes": {Unexplained, func(b *bothSides) {
			b.sacct.MaxRSSBytes, b.task.MaxProcesses = mib(400), record.Known(3)
		}},
		"in an estimate":      {Estimate, func(b *bothSides) { b.sacct.MaxRSSBytes = mib(140); estimated(b) }},
		"low in an estimate":  {Estimate, func(b *bothSides) { b.sacct.MaxRSSBytes = mib(85); estimated(b) }},
		"outside an estimate": {Unexplained, func(b *bothSides) { b.sacct.MaxRSSBytes = mib(160); estimated(b) }},
		"on another node": {SomeTasks, func(b *bothSides) {
			b.sacct.MaxRSSBytes, b.sacct.Nodes, b.sacct.MaxRSSNode = mib(400), record.Known(2), "n2"
		}},
		"on this of two nodes": {Unexplained, func(b *bothSides) {
			b.sacct.MaxRSSBytes, b.sacct.Nodes = mib(400), record.Known(2)
		}},
		"running here": {StillRunning, func(b *bothSides) {
			b.task.State, b.task.End = record.Running, record.Time{}
		}},
		"running there": {StillRunning, func(b *bothSides) { b.sacct.End = record.Time{} }},
		"unknown here":  {NoAcctdFigure, func(b *bothSides) { b.task.MaxRSSBytes = record.Int{} }},
		"unknown there": {NoSacctFigure, func(b *bothSides) { b.sacct.MaxRSSBytes = record.Int{} }},
	})
}

func TestAReasonForCPUTimeNeedsEvidence(t *testing.T) {
	wantVerdicts(t, func(s Step) Figure { return s.CPUUS }, map[string]verdictCase{
		"less": {Unexplained, func(b *bothSides) { b.sacct.CPUUS = record.Known(50e6) }},
		"leftovers": {Leftovers, func(b *bothSides) {
			b.sacct.CPUUS = record.Known(50e6)
			flagged(b, record.Leftovers)
		}},
		"more": {Unexplained, func(b *bothSides) {
			b.sacct.CPUUS = record.Known(99e6)
			flagged(b, record.Leftovers)
		}},
		"a minimum": {Minimum, func(b *bothSides) {
			b.sacct.CPUUS = record.Known(99e6)
			flagged(b, record.CPUPartial)
		}},
		"more tasks": {SomeTasks, func(b *bothSides) {
			b.sacct.CPUUS, b.sacct.Tasks = record.Known(180e6), record.Known(2)
		}},
		"under a second": {Rounding, func(b *bothSides) {
			b.sacct.CPUUS, b.task.CPUUserUS = record.Known(2e6), record.Known(2.9e6)
		}},
		"a part not known": {NoAcctdFigure, func(b *bothSides) {
			b.task.CPUUserUS, b.task.CPUSystemUS = record.Int{}, record.Int{}
		}},
	})
}

func TestAReasonForIONeedsEvidence(t *testing.T) {
	wantVerdicts(t, func(s Step) Figure { return s.WriteBytes }, map[string]verdictCase{
		"written late":  {LastPoll, func(b *bothSides) { b.sacct.WriteBytes = mib(0); b.busyFrom(80, 80) }},
		"written early": {Unexplained, func(b *bothSides) { b.sacct.WriteBytes = mib(0); b.busyFrom(60, 60) }},
		"more":          {Unexplained, func(b *bothSides) { b.sacct.WriteBytes = mib(20) }},
		"a minimum":     {Minimum, func(b *bothSides) { b.sacct.WriteBytes = mib(20); flagged(b, record.IOPartial) }},
		"no history":    {Unexplained, func(b *bothSides) { b.sacct.WriteBytes = mib(0) }},
	})
}

func TestOtherAttemptsAndClustersAreNotCompared(t *testing.T) {
	b := agreeing()
	requeued, elsewhere := b.sacct, b.sacct
	requeued.Start, requeued.End, requeued.MaxRSSBytes = second(-40), second(-10), mib(1)
	elsewhere.Cluster, elsewhere.MaxRSSBytes = "other", mib(2)
	b.others = []SacctStep{requeued, elsewhere}
	if got := b.compare(t).MaxRSSBytes; got.Sacct != mib(100) {
		t.Errorf("beside an earlier attempt: %+v", got)
	}
	b.others, b.sacct.Start, b.sacct.End = nil, second(-4000), second(-3000)
	if got := b.compare(t).MaxRSSBytes; got.Verdict != NoSacctFigure {
		t.Errorf("with only an old job of this id: %+v", got)
	}
}
