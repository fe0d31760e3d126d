package advice

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/outlier"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

func TestAdviceCoversThePeakAndLittleMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		peak := rapid.Int64Range(0, 1<<46).Draw(t, "peak")
		advised := withHeadroom(peak)
		if advised%units.MiB != 0 || advised < peak+peak/10 || advised > peak+peak/4+16*units.MiB {
			t.Fatalf("advised %d", advised)
		}
	})
}

func TestMemoryHasItsBasisAndCaveat(t *testing.T) {
	growing := []diagnosis.Step{{Growth: &diagnosis.Growth{}}}
	for name, c := range map[string]struct {
		change func(node *record.Job)
		steps  []diagnosis.Step
		mib    int64
		basis  Basis
		caveat Caveat
	}{
		"exact":     {func(*record.Job) {}, nil, 896, KnownPeak, NoCaveat},
		"growing":   {func(*record.Job) {}, growing, 896, KnownPeak, StillGrowing},
		"running":   {func(n *record.Job) { n.State = record.Running }, growing, 896, KnownPeak, StillRunning},
		"timed out": {func(n *record.Job) { n.State = record.Timeout }, nil, 896, KnownPeak, Incomplete},
		"killed":    {func(n *record.Job) { n.OOMKills = record.Known(1) }, growing, 1536, OOMKilled, NoCaveat},
		"swapped":   {func(n *record.Job) { n.Flags = record.Flags{record.Swapped} }, nil, 1536, Swapped, NoCaveat},
		"end unseen": {
			func(n *record.Job) { n.Flags = record.Flags{record.EndUnseen} }, nil, 896, NoUpperBound, NoCaveat,
		},
		"cgroup lost": {
			func(n *record.Job) { n.Flags = record.Flags{record.CgroupLost} }, nil, 896, NoUpperBound, NoCaveat,
		},
		"imported without a source": {
			func(n *record.Job) { n.Peak = record.Peak{MaxRSSBytes: n.MaxRSSBytes} }, nil, 896, NoUpperBound, NoCaveat,
		},
	} {
		var node record.Job
		node.State = record.Completed
		node.Peak = analysistest.ExactPeak(800 * units.MiB)
		node.MemLimitBytes = record.Known(units.GiB)
		c.change(&node)
		job := &jobview.Job{Last: jobview.Attempt{Outcome: node.Outcome, Nodes: []record.Job{node}}}
		got := For(job, c.steps).Memory
		if got.Bytes != c.mib*units.MiB || got.Basis != c.basis || got.Caveat != c.caveat {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// busyStep returns a step of one rank that kept some CPUs busy, and waited for one half of its time.
func busyStep(seconds, cpus float64) *jobview.Step {
	task := analysistest.Healthy(1, 1)[0]
	task.End = analysistest.Second(seconds)
	task.CPUUserUS = record.Known(int64(cpus * seconds * 1e6))
	task.CPUStallUS = record.Known(int64(seconds * 1e6 / 2))
	step := &jobview.Step{Step: new(outlier.Step), Outcome: task.Outcome}
	step.Tasks = step.Step
	step.Add(&task)
	return step
}

func TestABriefStepDecidesTheCPUsOnlyIfItWouldSlowTheJob(t *testing.T) {
	for briefSeconds, want := range map[float64]int{4: 1, 59: 2} {
		steps := []*jobview.Step{busyStep(600, 1), busyStep(60, 2.1), busyStep(briefSeconds, 16)}
		got := For(&jobview.Job{Last: jobview.Attempt{Outcome: steps[0].Outcome, Steps: steps}}, nil).CPUs
		if got.PerTask != []int64{1, 2, 16}[want] || got.Busiest.Step != steps[want] || got.WaitedPercent != record.Known(50) {
			t.Errorf("with %v s on 16 CPUs: got %+v, want the CPUs of step %d", briefSeconds, got, want)
		}
	}
}

// oneStep returns a job that had 8 CPUs, 8 GiB and an hour, and used one CPU and 800 MiB for ten minutes.
func oneStep(change func(*record.Step)) *jobview.Job {
	row := analysistest.SlurmStep(record.BatchStep, "n1", 0, 600)
	row.CPUs, row.MemLimitBytes, row.TimeLimitMS = record.Known(8), record.Known(8*units.GiB), record.Known(3600_000)
	row.Peak, row.CPUUserUS, row.NeededCPUs = analysistest.ExactPeak(800*units.MiB), record.Known(600e6), record.Known(1)
	row.MaxNeededBytes = row.MaxRSSBytes
	change(&row)
	job := jobview.Of(jobview.Rows{row}, analysistest.Second(600))
	job.Last.Steps[0].Add(&record.Task{StepKey: row.StepKey, Rank: record.Known(0), Outcome: row.Outcome, Usage: row.Usage})
	return job
}

func TestRequest(t *testing.T) {
	type request struct{ mib, mibPerCPU, cpus, minutes int64 }
	for name, c := range map[string]struct {
		change func(*record.Step)
		want   request
	}{
		"plain":        {func(*record.Step) {}, request{896, 0, 1, 18}},
		"mapped files": {func(s *record.Step) { s.MaxNeededBytes = record.Known(2 * units.GiB) }, request{2304, 0, 1, 18}},
		"mapped files that did not fit": {func(s *record.Step) {
			s.MaxNeededBytes, s.MaxMappedBytes, s.MajorFaults = record.Known(8*units.GiB), record.Known(7*units.GiB), record.Known(1e6)
		}, request{12288, 0, 1, 18}},
		"only an average of CPUs": {func(s *record.Step) { s.NeededCPUs = record.Int{} }, request{896, 0, 8, 18}},
		"and few threads":         {func(s *record.Step) { s.NeededCPUs, s.MaxThreads = record.Int{}, record.Known(2) }, request{896, 0, 2, 18}},
		"per CPU":                 {func(s *record.Step) { s.JobMemPerCPUBytes, s.NeededCPUs = record.Known(units.GiB), record.Known(2) }, request{896, 448, 2, 18}},
		"Java":                    {func(s *record.Step) { s.Name = "java" }, request{3200, 0, 1, 18}},
		"Java in less":            {func(s *record.Step) { s.Name, s.MemLimitBytes = "java", record.Known(2*units.GiB) }, request{2048, 0, 1, 18}},
		"near the time limit":     {func(s *record.Step) { s.TimeLimitMS = record.Known(660_000) }, request{896, 0, 1, 11}},
		"timed out":               {func(s *record.Step) { s.State, s.TimeLimitMS = record.Timeout, record.Known(600_000) }, request{896, 0, 1, 20}},
		"failed":                  {func(s *record.Step) { s.State = record.Failed }, request{896, 0, 1, 60}},
	} {
		job := oneStep(c.change)
		r := Cover(Advised{job, For(job, nil)})
		if got := (request{r.MemBytes.Or(0) >> 20, r.MemPerCPUBytes.Or(0) >> 20, r.CPUsPerTask.Or(0), r.TimeMS.Or(0) / 60_000}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

// The headroom for 800 MiB is 96 MiB.
func TestWritesThatExceedTheHeadroomAreNamed(t *testing.T) {
	for written, want := range map[record.Int]int64{{}: 0, record.Known(96 * units.MiB): 0, record.Known(97 * units.MiB): 97 * units.MiB} {
		var node record.Job
		node.State, node.Peak, node.WriteBytes = record.Completed, analysistest.ExactPeak(800*units.MiB), written
		got := For(&jobview.Job{Last: jobview.Attempt{Outcome: node.Outcome, Nodes: []record.Job{node}}}, nil).Memory
		if got.WrittenBytes != want || got.Bytes != 896*units.MiB {
			t.Errorf("after writing %v bytes: %d are named, and %d advised", written, got.WrittenBytes, got.Bytes)
		}
	}
}
