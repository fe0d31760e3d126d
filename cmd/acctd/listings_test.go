package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// stateDir runs commands on a state directory of its own.
type stateDir struct {
	testing.TB
	dir, config string
}

func newStateDir(tb testing.TB) stateDir {
	s := stateDir{TB: tb, dir: tb.TempDir()}
	s.config = s.file("")
	return s
}

func (s stateDir) file(text string) string {
	path := filepath.Join(s.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		s.Fatal(err)
	}
	return path
}

func (s stateDir) args(line string) []string {
	words := strings.Fields(line)
	return slices.Concat(words[:1], []string{"--state-dir", s.dir, "--config", s.config}, words[1:])
}

func (s stateDir) try(stdin, line string) (stdout, stderr string, status int) {
	var out, errs strings.Builder
	status = execute(s.Context(), append([]string{"acctd"}, s.args(line)...), strings.NewReader(stdin), &out, &errs)
	return out.String(), errs.String(), status
}

func (s stateDir) run(line string) string {
	s.Helper()
	stdout, stderr, status := s.try("", line)
	if status != 0 {
		s.Fatalf("%s: status %d: %s", line, status, stderr)
	}
	return stdout
}

func (s stateDir) expect(line, want string) {
	s.Helper()
	if got := s.run(line); got != want {
		s.Errorf("%s: got\n%s\nwant\n%s", line, got, want)
	}
}

func (s stateDir) load(text string, added, present int) {
	s.Helper()
	s.expect("import "+s.file(text), fmt.Sprintf("tasks imported: %d, already present: %d\n", added, present))
}

// rankLine is a task of 1 MiB and 1 s of CPU time, which starts a second earlier for each rank.
func rankLine(job string, rank int) string {
	return fmt.Sprintf(`{"job":%q,"step":"0","rank":%d,"node":"n1",`+
		`"start":"2026-12-25T05:00:0%dZ","end":"2026-12-25T05:00:10Z",`+
		`"name":"a|b\n=c","exit_code":0,"cpu_user_us":1000000,"cpu_system_us":0,`+
		`"max_rss_bytes":1048576,"max_rss_source":"exact"}`+"\n", job, rank, 9-rank)
}

func TestPipesAndNewlinesRoundTrip(t *testing.T) {
	first := newStateDir(t)
	first.load(rankLine("1", 0)+rankLine("1", 1), 2, 0)
	want := first.run("tasks --json")
	if strings.Count(want, `"name":"a|b\n=c"`) != 2 {
		t.Fatalf("the name is lost in %s", want)
	}
	for _, format := range []string{"--json", "--csv"} {
		second, exported := newStateDir(t), first.run("tasks "+format)
		if _, stderr, status := second.try(exported, "import -"); status != 0 {
			t.Fatal(stderr)
		}
		second.expect("tasks --json", want)
		second.load(exported, 0, 2)
		second.expect("steps --json", first.run("steps --json"))
	}
}

func TestArrayAndHeterogeneousIDsStayDistinct(t *testing.T) {
	s := newStateDir(t)
	s.load(rankLine("123_4", 0)+rankLine("123+1", 0)+rankLine("123_41", 0)+rankLine("1234", 0), 4, 0)
	for _, command := range []string{"tasks", "steps", "jobs"} {
		for selector, want := range map[string]int{"123_4": 1, "123+1.0": 1, "1234": 1, "123": 3, "123_5": 0} {
			if got := s.run(command + " --json -j " + selector); strings.Count(got, "\n") != want {
				t.Errorf("%s -j %s: got %s, want %d rows", command, selector, got, want)
			}
		}
	}
	s.expect("acct -nPX -j 123 -o JobID", "123+1\n123_4\n123_41\n")
}

func TestRanksInSeparateImportsMakeOneStep(t *testing.T) {
	s := newStateDir(t)
	s.load(rankLine("1", 0), 1, 0)
	s.run("import " + s.file(rankLine("1", 2)) + " " + s.file(rankLine("1", 1)+rankLine("1", 0)))
	const note = "~ is an estimate; --json has its bounds\n"
	s.expect("steps", `JOB  STEP  NAME     NODE  TASKS  STATE      EXIT  ELAPSED    CPU    MAXRSS  READ  WRITE  FLAGS
1    0     a|b\n=c  n1        3  COMPLETED     0    3.00s  3.00s  ~3.0 MiB     -      -
`+note)
	s.expect("jobs", `JOB  NAME     NODE  TASKS  STATE      EXIT  ELAPSED    CPU    MAXRSS  READ  WRITE  FLAGS
1    a|b\n=c  n1        3  COMPLETED     0    3.00s  3.00s  ~3.0 MiB     -      -
`+note)
	s.expect("acct -nP -j 1 -o JobID,NTasks,MaxRSS,TotalCPU", "1|||00:00:03\n1.0|3|1M|00:00:03\n")
}

func TestSumThatOverflowsIsUnknown(t *testing.T) {
	s := newStateDir(t)
	s.load(strings.ReplaceAll(rankLine("1", 0)+rankLine("1", 1), "1000000", "9000000000000000000"), 2, 0)
	s.expect("acct -nP -j 1.0 -o NTasks,TotalCPU,AveCPU", "2||\n")
}

func TestImportIsAllOrNothing(t *testing.T) {
	s := newStateDir(t)
	good, bad := s.file(rankLine("1", 0)), s.file(rankLine("1", 1)+rankLine("a/b", 0))
	for last, want := range map[string]string{
		bad: bad + ": line 2: job", "-": "standard input: line 1", "/no/such": "/no/such: no such file",
		s.dir: "is a directory",
	} {
		stdout, stderr, status := s.try("{", "import "+good+" "+last)
		if status != 1 || stdout != "" || !strings.Contains(stderr, want) || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: status %d, %q, %q", last, status, stdout, stderr)
		}
		s.expect("tasks --json", "")
		s.expect("steps --json", "")
	}
}

func TestImportFinishesARunningTask(t *testing.T) {
	s, running := newStateDir(t), strings.Replace(rankLine("1", 0), `"exit_code":0`, `"state":"RUNNING"`, 1)
	s.load(running, 1, 0)
	s.load(rankLine("1", 0), 1, 0)
	s.load(running+strings.Replace(rankLine("1", 0), `"exit_code":0`, `"exit_code":1`, 1), 0, 2)
	s.expect("acct -nP -j 1 -o State", "COMPLETED\nCOMPLETED\n")
}

func TestImportDoesNotRepeatAnotherNodesStep(t *testing.T) {
	s, now := newStateDir(t), time.Now()
	key := record.StepKey{
		JobKey: record.JobKey{Cluster: "local", Job: "1", Run: "r", Attempt: 1, Origin: record.OriginRun},
		Step:   "0", Node: "far",
	}
	task := record.Task{
		StepKey: key, Rank: record.Known(0), Outcome: record.Outcome{State: record.Completed, Start: record.At(now)},
	}
	task.ID = task.TaskID(task.Rank, task.Start)
	step := record.SumTasks([]record.Task{task})
	step.ID = step.StepID(record.At(now.Add(-time.Second))) // a measured step starts before its tasks
	far, err := store.Open(t.Context(), s.dir, key.Node)
	if err != nil {
		t.Fatal(err)
	}
	defer far.Close()
	_, err = far.Commit(t.Context(), store.Batch{Tasks: []record.Task{task}, Steps: []record.Step{step}})
	if err != nil {
		t.Fatal(err)
	}
	want := s.run("steps --json")
	s.load(s.run("tasks --csv"), 0, 1)
	s.expect("steps --json", want)
}

func TestListingUsageErrors(t *testing.T) {
	s := newStateDir(t)
	for line, want := range map[string]string{
		"tasks --json --csv": "not both", "jobs 42": "-j", "steps -j a/b": "job id", "import": "name a file",
		"acct -o Nope": "Invalid field",
	} {
		if stdout, stderr, status := s.try("", line); status != 1 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d, %q, %q", line, status, stdout, stderr)
		}
	}
	stdout, stderr, status := s.try("", "tasks -j 1")
	if status != 0 || stdout != "" || !strings.HasPrefix(stderr, "acctd: no tasks found; this host has only its own records") {
		t.Errorf("no match: status %d, %q, %q", status, stdout, stderr)
	}
}

func TestLinkNamedSacct(t *testing.T) {
	s, link := newStateDir(t), filepath.Join(t.TempDir(), "sacct")
	s.load(rankLine("1", 0), 1, 0)
	if err := os.Symlink(testenv.Acctd(t), link); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(link, "-nPX", "--jobs=1")
	cmd.Env = []string{
		"ACCTD_STATE_DIR=" + s.dir, "ACCTD_CONFIG=" + s.config, "SACCT_FORMAT=JobID,End", "SLURM_TIME_FORMAT=%s",
	}
	if got, err := cmd.CombinedOutput(); err != nil || string(got) != "1|1798174810\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestCompletion(t *testing.T) {
	s := newStateDir(t)
	s.load(rankLine("41", 0)+rankLine("42", 0)+rankLine("5", 0), 3, 0)
	for line, want := range map[string]string{
		"tasks -j 4": "41 42", "steps -j 42.": "42.0", "acct -j 41,5": "41,5", "acct -s ca": "CANCELLED",
		"acct --format JobID,maxrss": "JobID,MaxRSS JobID,MaxRSSNode JobID,MaxRSSTask",
	} {
		s.expect("__complete "+line, strings.ReplaceAll(want, " ", "\n")+"\n:4\n")
	}
}
