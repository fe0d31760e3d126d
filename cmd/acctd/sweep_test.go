package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// storeArray stores members 1 and up of array 900. Each has about 1 GiB for 10 minutes, unless change says otherwise.
func (s stateDir) storeArray(members int, change func(index int, step *record.Step)) {
	var batch store.Batch
	for index := 1; index <= members; index++ {
		step := analysistest.SlurmStep(record.BatchStep, fmt.Sprint("n", index%4), float64(index), float64(index+600+index%7))
		step.Job, step.JobRaw, step.UID = fmt.Sprint("900_", index), fmt.Sprint(1000+index), uint32(os.Getuid())
		step.Name, step.JobName, step.Account, step.User = "batch", "align", "bio", "someone"
		step.MemLimitBytes, step.CPUUserUS, step.NeededCPUs = record.Known(8*units.GiB), record.Known(590e6), record.Known(1)
		step.Peak = analysistest.ExactPeak(units.GiB + int64(index%10)*units.MiB)
		change(index, &step)
		step.MaxNeededBytes, step.ID = step.MaxRSSBytes, step.StepID(step.Start)
		task := record.Task{StepKey: step.StepKey, Rank: record.Known(0), Request: step.Request, Outcome: step.Outcome, Usage: step.Usage}
		task.ID = task.TaskID(task.Rank, task.Start)
		batch.Steps, batch.Tasks = append(batch.Steps, step), append(batch.Tasks, task)
		for _, name := range []string{"bash", "align"} {
			within := record.Reference(task.ID)
			batch.Programs = append(batch.Programs, record.Program{
				ID: within.ProgramID(name), StepKey: step.StepKey, Within: within, Name: name, Start: step.Start, End: step.End,
			})
		}
		batch.Polls = append(batch.Polls, record.Poll{StepKey: step.StepKey, Tasks: []record.TaskSample{
			{ID: task.ID, Rank: task.Rank, Final: true, Sample: record.Sample{At: step.End, RSSBytes: step.MaxRSSBytes}},
		}})
	}
	records, err := store.Open(s.Context(), s.dir, "n1")
	if err != nil {
		s.Fatal(err)
	}
	defer records.Close()
	if _, err := records.Commit(s.Context(), batch); err != nil {
		s.Fatal(err)
	}
}

func oneLargeOneFailed(index int, step *record.Step) {
	switch index {
	case 37:
		step.Peak = analysistest.ExactPeak(4 * units.GiB)
	case 8, 9, 10:
		step.State, step.ExitCode = record.Failed, record.Known(1)
	case 20:
		step.Account, step.User, step.JobName = "physics", "another", "other"
	}
}

func TestAnArrayGetsOneScreen(t *testing.T) {
	s := newStateDir(t)
	s.storeArray(50, oneLargeOneFailed)
	text := s.run("report -j 900")
	t.Log("\n" + text)
	if lines := strings.Count(text, "\n"); lines > 40 {
		t.Errorf("%d lines", lines)
	}
	for _, want := range []string{
		`47 COMPLETED, 3 FAILED`, `! FAILED: 900_\[8-10\]`, `! 900_37 needed 4.0 GiB, 4.0 times the median`,
		`Next time +--mem 1152M --cpus-per-task 1 --time 00:18:00\n +That is for all but 900_37, which should ask for --mem 4608M`,
	} {
		wantMatch(t, "the report", text, want)
	}
	s.expect("report", text) // the last job is one of its members
	wantMatch(t, "one member", s.run("report -j 900_37"), `\AJob 900_37 .*\n(.*\n)* +Next time +--mem 4608M`)
	wantMatch(t, "by name", s.run("report --name align"), `\AJobs of one name \(align\): FAILED, 49 jobs`)
	wantMatch(t, "by state", s.run("report -j 900 --state F"), `\AArray 900 .* 3 jobs`)
	wantMatch(t, "the page", s.run("report -j 900 --html -"), `(?s)Memory needed of each job.*class="odd-member" d="M.*900_37`)

	var line struct {
		Job, State string
		Jobs       int
		Advice     adviceKeys
		Sweep      struct{ Split struct{ Few []string } }
	}
	if err := json.Unmarshal([]byte(s.run("report -j 900 --json")), &line); err != nil || line.Job != "900" || line.Jobs != 50 ||
		line.Advice.MemBytes != 4608*units.MiB || !slices.Equal(line.Sweep.Split.Few, []string{"900_37"}) {
		t.Errorf("got %+v, %v", line, err)
	}
}

func TestASweepFitsOneScreenWhateverHappened(t *testing.T) {
	s := newStateDir(t)
	states := []record.State{
		record.Failed, record.OutOfMemory, record.Timeout, record.Cancelled, record.NodeFail, record.Unknown, record.Running,
	}
	s.storeArray(400, func(index int, step *record.Step) {
		if index%2 == 0 {
			step.State = states[index/2%len(states)]
		}
		if index%25 == 1 {
			step.Peak, step.End = analysistest.ExactPeak(int64(index)*units.GiB), analysistest.Second(float64(index*100))
		}
	})
	if text := s.run("report -j 900"); strings.Count(text, "\n") > 40 {
		t.Errorf("over 40 lines:\n%s", text)
	}
}

func TestEveryListingTakesTheSelectionFlags(t *testing.T) {
	s := newStateDir(t)
	s.storeArray(50, oneLargeOneFailed)
	at := func(second float64) string { return analysistest.Second(second).String() }
	for flags, jobs := range map[string]int{
		"--user another": 1, fmt.Sprint("--user ", os.Getuid()): 50, "--user 4000000": 0, "--account PHYSICS": 1, "--name other": 1, "--name a*i*n": 49,
		"--node n[1-2]": 26, "--state f,OOM": 3, "--state failed --node n1": 1, "--since " + at(651): 3,
	} {
		for command, rowsPerJob := range map[string]int{"tasks": 1, "ranks": 1, "steps": 1, "jobs": 1, "programs": 2, "history": 1} {
			if got := strings.Count(s.run(command+" --json "+flags), "\n"); got != jobs*rowsPerJob {
				t.Errorf("%s %s: %d rows, want %d", command, flags, got, jobs*rowsPerJob)
			}
		}
		if jobs > 0 {
			wantMatch(t, flags, s.run("outliers "+flags), fmt.Sprintf(`Outliers in 0 of %d step`, jobs))
		}
	}
	wantMatch(t, "--until", s.run("jobs --csv --until "+at(2)), `\Acluster.*\n.*900_1,.*\n.*900_2,.*\n\z`)
	for flags, want := range map[string]string{
		"--state fine": "not a job state", "--since soon": "not a time", "--node n[1": "not a list", "--name=": "--name is empty",
		"--since now --until now-1day": "after --until",
	} {
		if _, stderr, status := s.try("", "tasks "+flags); status != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d: %s", flags, status, stderr)
		}
	}
}

// BenchmarkSweep runs the real program on an array of 1,000 and on one of 10,000.
func BenchmarkSweep(b *testing.B) {
	var took [2]time.Duration
	var stores [2]stateDir
	for i, members := range []int{1000, 10_000} {
		stores[i] = newStateDir(b)
		stores[i].storeArray(members, oneLargeOneFailed)
	}
	testenv.Acctd(b)
	for b.Loop() {
		for i, s := range stores {
			began := time.Now()
			runCounted(b, s.args("report -j 900 --json"), 1)
			took[i] += time.Since(began)
		}
	}
	b.ReportMetric(took[1].Seconds()/float64(b.N), "s/10000")
	b.ReportMetric(float64(took[1])/float64(took[0]), "x-for-10x")
}
