package report

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

func TestOneScreen(t *testing.T) {
	request := limit(2048)
	request.User, request.CPUs = "ada", record.Known(16)
	const want = `Job 42 (solve): COMPLETED, 00:10:00 elapsed, 2 nodes, 1 step, user ada, ` +
		`started 2027-01-15 08:00:00 UTC

  CPU        50% of 32 CPUs
             CPU time: 02:40:00.
             Busy on average: 16.0 CPUs.
  Memory     54% of 2.0 GiB
             Simultaneous peak: 1.1 GiB on n1.
             Largest task: 400 MiB, rank 3.
  Next time  --mem 1280M --cpus-per-task 1 --time 00:18:00
             Per node: the 1.1 GiB seen on n1, with headroom.
             Memory was still growing; a longer run needs more.
             The busiest task, rank 0, kept 1.0 CPUs busy on average.

Step 0 (solve): COMPLETED, 00:10:00 elapsed, 16 ranks on 2 nodes
                      MIN     MEDIAN        MAX  MAX/MEDIAN  LARGEST
  memory          100 MiB    100 MiB    400 MiB         4.0  rank 3 on n1
  CPU time       00:10:00   00:10:00   00:10:00        1.00
  elapsed time   00:10:00   00:10:00   00:10:00        1.00
  ! rank 3 on n1 held 4.0 times the median memory (400 MiB against 100 MiB), from 00:05:00
  The memory of rank 3 on n1 grew steadily, by 1.0 MiB a second.
  At that rate the node would have reached its limit of 2.0 GiB about 00:15:48 after the end.
  The ranks used about equal CPU time.
  That says nothing of their work: an MPI rank that waits also spins, and their time in MPI is unknown.
`
	if got := textOf(t, testStep{ranks: 16, perNode: 8, request: request, memory: leak}); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestReportSays(t *testing.T) {
	bounded := func(high record.Int, source record.Source) func(*record.Step) {
		return func(row *record.Step) { row.MaxRSSHighBytes, row.MaxRSSSource = high, source }
	}
	var manySteps []testStep
	for i := range 40 {
		manySteps = append(manySteps, testStep{step: fmt.Sprint(i), start: 600 * float64(i), polls: 1})
	}
	manySteps[33].memory = leak
	for _, c := range []struct {
		name      string
		steps     []testStep
		says, not []string
	}{
		{"steps in a row are not added, and one task is not the job", []testStep{{}, {step: "1", start: 600}},
			[]string{"Simultaneous peak: 800 MiB on n1", "Largest task: 100 MiB", "--mem 896M", "100% of 8 CPUs"}, nil},
		{"ranks that peak in turn are not added", []testStep{{memory: func(rank int, s float64) float64 {
			return 10 + 90*max(1-math.Abs(s-50*float64(rank+1)), 0)
		}}},
			[]string{"Simultaneous peak: 170 MiB", "Largest task: 100 MiB"}, nil},
		{"nodes are not added", []testStep{{ranks: 32, perNode: 8}}, []string{"--mem 896M"}, nil},
		{"spinning ranks", []testStep{{}},
			[]string{"equal CPU time", "says nothing of their work", "not compared: bytes read and bytes written.", "No outliers in memory, CPU time or elapsed time."},
			[]string{"balanced", "equal work"}},
		{"unequal ranks", []testStep{{cpus: func(rank int, _ float64) float64 { return 1 + 2.5*float64(rank/7) }}},
			[]string{"rank 7 on n1 used 3.5 times", "--cpus-per-task 4"}, []string{"equal CPU time"}},
		{"a gross difference among few ranks", []testStep{{ranks: 3, memory: func(rank int, _ float64) float64 {
			return 100 + 400*float64(rank/2)
		}}},
			[]string{"5.0  rank 2 on n1", "! rank 2 on n1 held 5.0 times"}, nil},
		{"a small one", []testStep{{ranks: 3, memory: func(rank int, _ float64) float64 { return 100 + 60*float64(rank/2) }}},
			[]string{"1.6  rank 2 on n1", "only a gross difference is found"}, []string{"!"}},
		{"the victim was growing", []testStep{{request: limit(1100), memory: leak, task: killRank(3)}}, []string{
			"rank 3 on n1 was OOM-killed at 00:10:00", "under a limit of 1.1 GiB", "rank 3 from 100 MiB to 400 MiB",
			"true need is higher", "--mem 1664M",
		}, []string{"itself was not"}},
		{"another was growing", []testStep{{request: limit(1100), memory: leak, task: killRank(5)}},
			[]string{"killed a process of rank 5", "rank 3 from 100 MiB to 400 MiB", "Rank 5 itself was not growing"},
			nil},
		{"swapping", []testStep{{row: func(row *record.Step) {
			row.Flags = record.Flags{record.Swapped}
		}}}, []string{"swapped, so the true need is higher"}, nil},
		{"a young step's rows are fresh", []testStep{{start: 540, task: stillRunning}},
			[]string{"may be 00:00:35 behind"}, nil},
		{"an old step's rows are not", []testStep{{start: -7200, task: stillRunning}},
			[]string{"may be 00:10:05 behind"}, nil},
		{"a finished job lacks nothing", []testStep{{}}, nil, []string{"behind", "minimum"}},
		{"an end that nobody saw", []testStep{{task: func(task *record.Task) {
			task.Outcome = record.Outcome{State: record.Unknown, Start: task.Start}
			task.Flags = record.Flags{record.EndUnseen}
		}}},
			[]string{"CPU        01:20:00\n             " + minimumNote, "on n1.\n             " + minimumNote,
				"only a minimum: the 800 MiB seen"}, []string{"elapsed,", "behind"}},
		{"CPU time that nobody waited for", []testStep{{task: flagged(record.CPUPartial)}},
			[]string{minimumNote, "That is only a minimum", "Per node: the 800 MiB"}, nil},
		{"children that work on after the main process", []testStep{{task: func(task *record.Task) {
			task.End, task.Flags = analysistest.Second(100), record.Flags{record.Leftovers}
			task.CPUStallUS = record.Known(300e6)
		}}},
			[]string{"100% of 8 CPUs", "--cpus-per-task 1", "waited for a CPU 50%"}, nil},
		{"the same while other ranks run", []testStep{{task: func(task *record.Task) {
			if task.Rank == record.Known(2) {
				task.End = analysistest.Second(100)
			}
		}}},
			[]string{"--cpus-per-task 1"}, nil},
		{"children that only sleep on", []testStep{{
			cpus: func(_ int, s float64) float64 { return map[bool]float64{true: 4, false: 0.01}[s <= 100] },
			task: func(task *record.Task) {
				task.End, task.Flags = analysistest.Second(100), record.Flags{record.Leftovers}
			},
		}},
			[]string{"--cpus-per-task 4"}, nil},
		{"a wait that no poll saw", []testStep{{polls: 1, task: func(task *record.Task) {
			task.End, task.CPUStallUS = analysistest.Second(100), record.Known(600e6)
		}}},
			[]string{"--cpus-per-task 1", "waited for a CPU 100%"}, nil},
		{"shared memory for the next step", []testStep{{row: func(row *record.Step) {
			row.Flags, row.MaxSharedBytes = record.Flags{record.SharedLeft}, record.Known(700*units.MiB)
		}}, {step: "1", start: 600}},
			[]string{"~800 MiB", "left shared memory behind", "could be 1.5 GiB"}, nil},
		{"no upper bound", []testStep{{row: bounded(record.Int{}, record.Procfs)}},
			[]string{"only a minimum", "~800 MiB"}, nil},
		{"a peak without a source is an estimate", []testStep{{row: bounded(record.Int{}, "")}},
			[]string{"only a minimum", "~800 MiB"}, nil},
		{"a wide bound", []testStep{{row: bounded(record.Known(2*units.GiB), record.Estimate)}},
			[]string{"--mem 896M", "could be 2.0 GiB; --mem 2304M is certain"}, nil},
		{"growth in a running job", []testStep{{request: limit(1400), memory: leak, task: stillRunning}},
			[]string{"is growing steadily", "will reach its limit of 1.4 GiB in about 00:05:00", "still running"}, nil},
		{"the exit is not the end of growth", []testStep{{memory: func(rank int, s float64) float64 {
			return min(leak(rank, s), 0.1+1e6*(600-s))
		}}},
			[]string{"rank 3 on n1 grew steadily, by 1.0 MiB a second"}, nil},
		{"a jump is not growth", []testStep{{memory: func(_ int, s float64) float64 {
			return 100 + 100*math.Floor(s/450)
		}}}, nil, []string{"steadily"}},
		{"a sawtooth is not growth", []testStep{{memory: func(_ int, s float64) float64 {
			return 100 + math.Mod(s, 70)
		}}}, nil, []string{"steadily"}},
		{"a requeue", []testStep{{request: limit(1100), memory: leak, task: killRank(3)}, {attempt: 2, start: 700}},
			[]string{"This is attempt 2. Attempt 1: OUT_OF_MEMORY", "Simultaneous peak: 800 MiB", "in attempt 1",
				"true need is higher"}, nil},
		{"two origins are not added", []testStep{{origin: record.OriginSlurm}, {origin: record.OriginExec}},
			[]string{"origin slurm", "origin exec", "--mem 896M"}, []string{"1.6 GiB", "16 ranks"}},
		{"unknown is not 0", []testStep{withoutFigures()},
			[]string{"CPU        unknown", "Memory     unknown", "Next time  --time 00:18:00\n"},
			[]string{"0 B", "0%", "--mem 1"}},
		{"a launcher alone", []testStep{{ranks: 1, task: func(task *record.Task) { task.Rank = record.Int{} }}},
			[]string{"no ranks", "--mem 124M"}, nil},
		{"many steps", manySteps, []string{"Step 33", "34 more steps"}, []string{"Step 32"}},
		{"names stay text", []testStep{{request: record.Request{Name: "a\x1b[2J\nb", User: "\u202eu"}}},
			[]string{`a\x1b[2J\nb`}, []string{"\x1b", "\u202e"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			text := textOf(t, c.steps...)
			for _, phrase := range c.says {
				if !strings.Contains(text, phrase) {
					t.Errorf("does not say %q", phrase)
				}
			}
			for _, phrase := range c.not {
				if strings.Contains(text, phrase) {
					t.Errorf("says %q", phrase)
				}
			}
			if t.Failed() || strings.Count(text, "\n") > 50 {
				t.Errorf("the report:\n%s", text)
			}
		})
	}
}

func TestMemFlagReadsBackAsTheAdvice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		advised := rapid.Int64Range(1, 1<<27).Draw(t, "MiB") * units.MiB
		if got, err := units.ParseSize(strings.TrimPrefix(memFlag(advised), "--mem ")); err != nil || got != advised {
			t.Fatalf("%s reads as %d (%v)", memFlag(advised), got, err)
		}
	})
}

func TestJSONEndsWithTheSentence(t *testing.T) {
	var line strings.Builder
	err := OutliersJSON(t.Context(), &line, stored(t, testStep{memory: leak}), &selection.Selection{}, record.Time{})
	const want = `"direction":"high","value":419430400,"median":104857600,"cause":null,` +
		`"text":"rank 3 on n1 held 4.0 times the median memory (400 MiB against 100 MiB), from 00:05:00"}` + "\n"
	if err != nil || !strings.HasSuffix(line.String(), want) {
		t.Errorf("got %s (%v)", &line, err)
	}
}
