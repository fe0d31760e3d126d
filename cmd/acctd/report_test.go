package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// runWorkload runs the real `acctd run` in a new directory, and returns that and the summary.
func (s stateDir) runWorkload(flags string, workload ...string) (dir, summary string, err error) {
	args := slices.Concat(s.args("run "+flags), []string{"--", testenv.Workload(s)}, workload)
	cmd := exec.Command(testenv.Acctd(s), args...)
	cmd.Dir, cmd.Env = s.TempDir(), append(os.Environ(), "ACCTD_SOCKET="+filepath.Join(s.dir, "none.sock"))
	output, err := cmd.CombinedOutput()
	return cmd.Dir, string(output), err
}

func TestALeakingRankIsNamedWithItsTime(t *testing.T) {
	const interval = 500 * time.Millisecond
	s := newStateDir(t)
	// The empty file bears the time at which the leak began.
	workload := strings.Fields("anon=20 hold=4000 rank=11 file=0" + strings.Repeat(" rank=11 anon=2 hold=100", 40))
	dir, summary, err := s.runWorkload(fmt.Sprintf("--job leak -n 16 --interval %s", interval), workload...)
	finding := regexp.MustCompile(`! rank 11 on \S+ held \S+ times the median memory .*, from 00:00:`)
	if err != nil || !finding.MatchString(summary) {
		t.Fatalf("%v\n%s", err, summary)
	}
	files, _ := filepath.Glob(filepath.Join(dir, "*.dat"))
	if len(files) != 1 {
		t.Fatalf("got the files %q", files)
	}
	began, err := os.Stat(files[0])
	if err != nil {
		t.Fatal(err)
	}
	named := 0
	for line := range strings.Lines(s.run("outliers --json -j leak")) {
		var f struct {
			Metric, Kind string
			Ranks        []int
			Since        record.Time
		}
		if err := json.Unmarshal([]byte(line), &f); err != nil {
			t.Fatal(err)
		}
		if f.Metric != "max_rss" {
			continue // on a busy host the leaking rank may also be slow
		}
		named++
		off := f.Since.Time().Sub(began.ModTime())
		t.Logf("the time is off by %.2f intervals", off.Seconds()/interval.Seconds())
		if f.Kind != "rank" || !slices.Equal(f.Ranks, []int{11}) || off.Abs() > 2*interval {
			t.Errorf("the leak began at %s, but got %s", record.At(began.ModTime()), line)
		}
	}
	if text := s.run("report -j leak"); named != 1 || !strings.Contains(text, "The memory of rank 11") {
		t.Errorf("%d findings on memory, and the report:\n%s", named, text)
	}
}

var advicePattern = regexp.MustCompile(`Next time +--mem (\S+)`)

func TestEachWorkloadCompletesWithTheAdvisedMemory(t *testing.T) {
	testenv.NewCgroup(t) // without a memory cgroup, --mem limits nothing
	testenv.NeedTracker(t)
	for _, c := range testenv.PeakCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			s := newStateDir(t)
			first, again := "first-"+c.Name, "again-"+c.Name
			if _, summary, err := s.runWorkload("--job "+first, c.Args...); err != nil {
				t.Fatalf("%v\n%s", err, summary)
			}
			text := s.run("report -j " + first)
			match := advicePattern.FindStringSubmatch(text)
			if match == nil {
				t.Fatalf("no advice in:\n%s", text)
			}
			advised, err := units.ParseSize(match[1])
			t.Logf("truth %s, advice %s", units.Size(c.Bytes), match[1])
			// No limit below the peak can do, so this also bounds the advice by the smallest limit.
			if err != nil || advised > c.Bytes+c.Bytes/4+16*units.MiB {
				t.Errorf("too much (%v):\n%s", err, text)
			}
			_, summary, err := s.runWorkload("--job "+again+" --mem "+match[1], c.Args...)
			if err != nil || !strings.Contains(summary, "step 0: COMPLETED") ||
				!strings.Contains(s.run("report -j "+again), "% of "+units.Size(advised)) {
				t.Errorf("with --mem %s: %v\n%s", match[1], err, summary)
			}
		})
	}
}

func TestReportTellsOfARealOOMKill(t *testing.T) {
	testenv.NewCgroup(t)
	s := newStateDir(t)
	grow := strings.Repeat(" rank=2 anon=4 hold=50", 50)
	workload := strings.Fields("anon=10 hold=500" + grow)
	if _, summary, err := s.runWorkload("--job grower -n 4 --mem 160M --interval 100ms", workload...); err == nil {
		t.Fatalf("nothing was killed:\n%s", summary)
	}
	text := s.run("report -j grower")
	for _, want := range []string{
		`rank 2 on \S+ was OOM-killed at 00:00:`, "under a limit of 160 MiB", "Growing before the kill: rank 2 from",
		"true need is higher", "--mem 240M",
	} {
		if !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestReportsReadTheSameFromTheDatabase(t *testing.T) {
	_, address := testenv.StartPostgreSQL(t).NewDatabase(t)
	s := newStateDir(t)
	s.config = s.file(fmt.Sprintf("node = \"n1\"\n[[sink]]\ntype = \"sql\"\nurl = %q\n", address))
	records, err := store.Open(t.Context(), s.dir, "n1")
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for _, node := range []int{1, 2, 3, slowNode, leakingRank / 8} {
		if _, err := records.Commit(t.Context(), nodeOfLargeStep(random, node, 8, record.Completed)); err != nil {
			t.Fatal(err)
		}
	}
	if err := records.Close(); err != nil {
		t.Fatal(err)
	}
	s.run("flush")
	for _, line := range []string{"outliers --json -j 42", "report -j 42", "report -j 42 --html -"} {
		local := s.run(line)
		if !strings.Contains(local, "node n417") || !strings.Contains(local, "from 00:05:00") {
			t.Errorf("%s misses the node or the leak:\n%s", line, local)
		}
		s.expect(line+" --db "+address, local)
	}
}
