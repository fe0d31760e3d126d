package record

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func at(ms int64) Time { return AtUnixMilli(Known(ms)) }

func exact(bytes int64) Peak { return Peak{Known(bytes), Known(bytes), Known(bytes), Exact} }

func TestUnknownIsNullAndRoundTrips(t *testing.T) {
	task := Task{Rank: Known(0), Outcome: Outcome{State: Unknown, Start: At(time.Date(2026, 12, 25, 6, 20, 37, 120e6, time.FixedZone("", 3600)))}}
	text, err := json.Marshal(task)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`"rank":0`, `"exit_code":null`, `"max_rss_source":null`, `"end":null`, `"flags":[]`, `"start":"2026-12-25T05:20:37.120Z"`} {
		if !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %s", text, want)
		}
	}
	var again Task
	if err := json.Unmarshal(text, &again); err != nil || !reflect.DeepEqual(again, task) {
		t.Errorf("got %+v, %v", again, err)
	}
}

// Sinks and imports upsert on ids, so their derivation can never change.
func TestIDsAreStable(t *testing.T) {
	key := StepKey{JobKey{"local", "42", "20261225-1", 1, 1000, OriginRun}, "0", "n1"}
	if got := key.TaskID(Known(3), at(1798176037120)); got != "ff16c2f29677f19168bd8c96904de6cd" {
		t.Errorf("the task id is %s", got)
	}
	if got := key.StepID(at(1798176037120)); got != "52b4246c9d77f54ee00454964122152d" {
		t.Errorf("the step id is %s", got)
	}
	if key.TaskID(Known(0), at(1)) == key.TaskID(Int{}, at(1)) {
		t.Error("a launcher has the id of rank 0")
	}
}

func TestCheckID(t *testing.T) {
	for _, id := range []string{"123_4", "123+1", "batch", "a.b-c", strings.Repeat("x", 64)} {
		if err := CheckID("job id", id); err != nil {
			t.Error(err)
		}
	}
	for _, id := range []string{"", "a/b", "..", "a..b", "a b", "é", "a\n", "a~2", strings.Repeat("x", 65)} {
		if CheckID("job id", id) == nil {
			t.Errorf("%q was accepted", id)
		}
	}
}

func TestStatePrecedence(t *testing.T) {
	order := []State{Completed, Failed, OutOfMemory, Timeout, Cancelled}
	for i, low := range order {
		for _, high := range order[i:] {
			if low.Over(high) != high || high.Over(low) != high {
				t.Errorf("%s does not win over %s", high, low)
			}
		}
	}
}

func TestCPUTimeOfAHugeJobIsExact(t *testing.T) {
	const week = 7 * 24 * 3600 * 1_000_000
	tasks := make([]Task, 1000) // of 100 cores each
	for i := range tasks {
		tasks[i].CPUUserUS, tasks[i].CPUSystemUS = Known(100*week), Known(1)
	}
	job := SumSteps([]Step{SumTasks(tasks)})
	text, _ := json.Marshal(job)
	if job.CPUUS() != Known(100_000*week+1000) || !strings.Contains(string(text), `"cpu_user_us":60480000000000000,`) {
		t.Errorf("got %s", text)
	}
}

func TestJobPeak(t *testing.T) {
	step := func(start, end, peak int64, cgroup string, jobPeak int64) Step {
		s := Step{Outcome: Outcome{State: Completed, Start: at(start), End: at(end)}, Usage: Usage{Peak: exact(peak)}}
		if cgroup != "" {
			s.JobPeak = JobPeak{cgroup, Known(jobPeak), Known(jobPeak), Known(jobPeak), Exact, Int{}}
		}
		return s
	}
	for name, c := range map[string]struct {
		steps []Step
		want  Peak
	}{
		"in a row":          {[]Step{step(0, 10, 100, "", 0), step(10, 20, 70, "", 0)}, exact(100)},
		"measured together": {[]Step{step(0, 10, 100, "a", 120), step(5, 20, 70, "a", 130)}, exact(130)},
		"measured apart":    {[]Step{step(0, 10, 100, "a", 100), step(5, 20, 70, "b", 70)}, Peak{Known(170), Known(100), Known(170), Estimate}},
	} {
		if got := SumSteps(c.steps).Peak; got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestSumOfTasksBoundsTheirSimultaneousPeak(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tasks := make([]Task, rapid.IntRange(1, 8).Draw(t, "tasks"))
		var held [40]int64
		var truth int64
		for i := range tasks {
			start, length, bytes := rapid.Int64Range(0, 19).Draw(t, "start"), rapid.Int64Range(1, 20).Draw(t, "length"), rapid.Int64Range(1, 99).Draw(t, "bytes")
			tasks[i].Start, tasks[i].End, tasks[i].Peak = at(start), at(start+length), exact(bytes)
			peakAt := start + rapid.Int64Range(0, length-1).Draw(t, "peak")
			held[peakAt] += bytes
			truth = max(truth, held[peakAt])
		}
		if got := SumTasks(tasks); got.MaxRSSLowBytes.Or(1e9) > truth || got.MaxRSSHighBytes.Or(0) < truth {
			t.Fatalf("%+v does not bound %d", got.Peak, truth)
		}
	})
}

func TestUnknownPartMakesTheSumUnknown(t *testing.T) {
	known := Task{Usage: Usage{ReadBytes: Known(5), Peak: exact(9)}}
	got := SumTasks([]Task{known, {}})
	if got.ReadBytes.Known() || got.MaxRSSHighBytes.Known() || got.MaxRSSLowBytes != Known(9) {
		t.Errorf("got %+v", got.Usage)
	}
}

func TestSharedMemoryLeftByAStepRaisesTheJobsUpperBound(t *testing.T) {
	step := func(second, bytes int64, cgroup string, flags ...Flag) Step {
		var s Step
		start := Known(second * 1000)
		s.Outcome = Outcome{State: Completed, Start: AtUnixMilli(start), End: AtUnixMilli(start.Add(Known(1)))}
		s.Flags = flags
		s.Peak = Peak{Known(bytes), Known(bytes), Known(bytes), Exact}
		s.MaxSharedBytes = Known(bytes)
		s.JobPeak = JobPeak{cgroup, Known(bytes), Known(bytes), Known(bytes), Exact, Int{}}
		return s
	}
	for name, c := range map[string]struct {
		steps      []Step
		peak, high int64
		source     Source
	}{
		"nothing left":      {[]Step{step(1, 300, "a"), step(2, 200, "b")}, 300, 300, Exact},
		"left at the end":   {[]Step{step(1, 300, "a"), step(2, 200, "b", SharedLeft)}, 300, 300, Exact},
		"left for the next": {[]Step{step(1, 300, "a", SharedLeft), step(2, 200, "b")}, 300, 500, Estimate},
		"left twice, without job cgroups": {
			[]Step{step(1, 300, "", SharedLeft), step(2, 200, "", SharedLeft), step(3, 50, "")}, 300, 550, Estimate,
		},
		"counted by the job's cgroup": {[]Step{step(1, 300, "a", SharedLeft), step(2, 500, "a")}, 500, 500, Exact},
	} {
		if got := SumSteps(c.steps).Peak; got != (Peak{Known(c.peak), Known(c.peak), Known(c.high), c.source}) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
