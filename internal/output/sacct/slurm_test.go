package sacct

import (
	"testing"

	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func TestAJobHasSlurmsAllocation(t *testing.T) {
	script, step := analysistest.SlurmStep("batch", "n1", 1, 100), analysistest.SlurmStep("0", "n2", 2, 50)
	script.JobAllocation = record.JobAllocation{
		GID: record.Known(7), Group: "lab", QOS: "high", JobNodes: record.Known(3), JobNodeList: "n[1-3]",
		JobCPUs: record.Known(48), JobMemBytes: record.Known(3 << 30), JobGPUs: record.Known(2),
		Submit: analysistest.Second(-20), Eligible: analysistest.Second(-10), JobStart: analysistest.Second(0),
	}
	script.SuspendedMS, script.JobState = record.Known(30_000), "PREEMPTED"
	check(t, analysistest.Stored(t, script, step), sampleEnvironment(), []lineCase{
		{"sacct -j 42 -o State,NodeList,AllocTRES,GID,Group,QOS,ElapsedRaw", "PREEMPTED|n[1-3]|cpu=48,gres/gpu=2,mem=3G,node=3|7|lab|high|70 " +
			"COMPLETED|n1|cpu=1,node=1||||70 COMPLETED|n2|cpu=1,node=1||||48"},
		{"sacct -X -j 42 -o Submit,Eligible,Suspended", "2027-01-15T07:59:40|2027-01-15T07:59:50|00:00:30"},
		{"sacct -X -j 42 -N n3 -s PR -o JobID", "42"},
	})
}

func TestSlurmsReuseOfAnIDMakesAnotherJob(t *testing.T) {
	var steps []record.Step
	for i, start := range []float64{0, 3600} {
		script, step := analysistest.SlurmStep("batch", "n1", start, start+10), analysistest.SlurmStep("0", "n1", start+1, start+9)
		script.Submit, step.MaxRSSBytes = analysistest.Second(start-5), record.Known(int64(2-i)<<20)
		steps = append(steps, script, step)
	}
	records := analysistest.Stored(t, steps...)
	check(t, records, sampleEnvironment(), []lineCase{
		{"sacct -j 42 -o JobID,ElapsedRaw,MaxRSS", "42|10| 42.batch|10| 42.0|8|1M"},
		{"sacct -D -j 42.0 -o MaxRSS", "2M 1M"},
	})
	for duplicates, want := range map[bool]int{false: 1, true: 2} {
		jobs := 0
		for job, err := range store.Jobs(t.Context(), records, record.Query{Jobs: []record.Selector{"42"}, Duplicates: duplicates}) {
			if jobs++; err != nil || job.ElapsedMS() != record.Known(10_000) || !duplicates && job.Start != analysistest.Second(3600) {
				t.Errorf("got %+v, %v", job.Outcome, err)
			}
		}
		if jobs != want {
			t.Errorf("with duplicates %v: got %d jobs, want %d", duplicates, jobs, want)
		}
	}
}
