package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

var bisect = flag.Bool("bisect", false, "find the smallest limit of each program, and do not just try the one that decides")

// realProgram is a line for a shell, in which $P is testdata/programs and $W the workload.
type realProgram struct {
	name, needs, line string
	prepare           string   // makes its input
	system            []string // its large files outside the working directory, to drop from the cache
	excuse            string   // in the caveat that says why less may do
}

var realPrograms = []realProgram{
	{name: "sort", needs: "sort", line: "LC_ALL=C exec sort --parallel=1 -o sorted words words words words"},
	{name: "xz", needs: "xz", line: "exec xz -6 -T1 -c part >packed", prepare: "head -c 1M words >part"},
	{name: "tar and gzip", needs: "gzip", line: "tar c words | gzip -1 >packed"},
	{name: "awk", needs: "awk", line: "exec awk '{ seen[$0]++ }' part", prepare: "head -c 8M words >part"},
	{name: "perl", needs: "perl", line: `exec perl -ne '$seen{$_}++' part`, prepare: "head -c 8M words >part"},
	{name: "make", needs: "make", line: "exec make -s -j4 -f $P/compile.mk SOURCE=$P/../workload/workload.c", system: []string{"/usr/lib/gcc"}},
	{name: "python", needs: "/usr/bin/python3", line: "exec /usr/bin/python3 $P/pool.py", system: []string{"/usr/lib/python3*"}},
	{name: "java", needs: "java", line: "exec java $P/Keep.java", system: []string{"/usr/lib/jvm"}, excuse: "-Xmx"},
	{
		name: "node", needs: "node", excuse: "--max-old-space-size",
		line: `exec node -e 'const all = []; for (let i = 0; i < 2e6; i++) all.push({i, text: "n" + i})'`,
	},
	{
		name: "sqlite", needs: "sqlite3",
		prepare: `sqlite3 db 'CREATE TABLE t AS SELECT randomblob(1000) b FROM generate_series(1, 120000)'`,
		line: `exec sqlite3 db 'PRAGMA mmap_size=1000000000' 'SELECT sum(unicode(hex(substr(b, 900, 1))))
			FROM generate_series(1, 300000) CROSS JOIN t ON t.rowid = value * 7919 % 120000' >found`,
	},
	{name: "git", needs: "git", line: "exec git -c pack.threads=1 repack -qadf", prepare: "git init -q . && split -n 40 words piece && " +
		"git add piece* && git -c user.name=test -c user.email=test@example.org commit -qm pieces"},
	{
		name: "lammps", needs: "lmp", system: []string{"/usr/lib/*/liblammps*"},
		excuse: "libraries at its start", // their pages count in larger pieces while other programs have them cached
		line:   "exec mpirun.openmpi -n 2 --oversubscribe --mca mpi_yield_when_idle 1 lmp -var cells 30 -var steps 5 -log none -screen none -in $P/melt.lammps",
	},
	{name: "locked file", line: "exec $W lock=200 burn=100", prepare: "head -c 200M /dev/zero >mapped"},
	{name: "mapped database", line: "exec $W map=200 lookups=10", prepare: "head -c 200M /dev/zero >mapped"},
	{name: "lazy free", line: "exec $W" + strings.Repeat(" lazy=50", 10) + " hold=1200", excuse: "MADV_FREE"},
	{name: "page tables", line: "exec $W tables=100"},
}

// trial runs one program again and again.
type trial struct {
	stateDir
	realProgram
	work   string
	runs   int
	cgroup *testenv.Cgroup // to start in, if not the test's own
}

func newTrial(t *testing.T, program realProgram) *trial {
	if program.needs != "" {
		testenv.NeedProgram(t, program.needs)
	}
	work, err := os.MkdirTemp("/var/tmp", "advice") //nolint:usetesting // it must be on a disk
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(work) })
	tr := &trial{stateDir: newStateDir(t), realProgram: program, work: work}
	if strings.Contains(program.line+program.prepare, "words") {
		var words []byte
		for random := rand.New(rand.NewPCG(1, 2)); len(words) < 12<<20; {
			words = fmt.Appendf(words, "%x %d\n", random.Uint32(), random.IntN(1000))
		}
		if err := os.WriteFile(filepath.Join(work, "words"), words, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if output, err := tr.command("sh", "-c", program.prepare).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return tr
}

func (tr *trial) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	if tr.cgroup != nil && name != "sh" {
		cmd = tr.cgroup.Command(name, args...)
	}
	cmd.Dir = tr.work
	cmd.Env = newNewcomer(tr.TB.(*testing.T)).env
	cmd.Env = append(cmd.Env,
		"P="+filepath.Join(testenv.Root(tr), "testdata/programs"), "W="+testenv.Workload(tr))
	return cmd
}

// dropCache has the program's files read from the disk again, but for pages that other processes have mapped.
func (tr *trial) dropCache() {
	roots := []string{tr.work}
	for _, pattern := range tr.system {
		found, _ := filepath.Glob(pattern)
		roots = append(roots, found...)
	}
	for _, root := range roots {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
			if entry == nil || !entry.Type().IsRegular() {
				return nil
			}
			if file, err := os.Open(path); err == nil {
				if root == tr.work {
					_ = file.Sync()
				}
				_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
				_ = file.Close()
			}
			return nil
		})
	}
}

// under runs the program with some flags of acctd run. A warm run finds in the cache what the run before has left.
func (tr *trial) under(cold bool, flags string) (step record.Step) {
	tr.runs++
	if cold {
		tr.dropCache()
	}
	job := fmt.Sprint(strings.ReplaceAll(tr.name, " ", "-"), "-", tr.runs)
	_ = tr.command(testenv.Acctd(tr), append(tr.args("run -q --grace 0 --job "+job+" "+flags), "--", "sh", "-c", tr.line)...).Run()
	if err := json.Unmarshal([]byte(tr.run("steps --json -j "+job)), &step); err != nil {
		tr.Fatal(err)
	}
	return step
}

type adviceKeys struct {
	MemBytes    int64 `json:"mem_bytes"`
	CPUsPerTask int64 `json:"cpus_per_task"`
	TimeMS      int64 `json:"time_ms"`
	Caveats     []string
}

func (s stateDir) advice(job string) adviceKeys {
	var line struct{ Advice adviceKeys }
	if err := json.Unmarshal([]byte(s.run("report --json -j "+job)), &line); err != nil {
		s.Fatal(err)
	}
	return line.Advice
}

// hasNoStorm allows for as many major faults again, and for files that other tests' programs had kept in the cache.
func hasNoStorm(run, free record.Step) bool {
	return run.State == record.Completed && run.MajorFaults.Or(0) <= 2*free.MajorFaults.Or(0)+500
}

// cpuRatio allows two ticks of the scheduler.
func cpuRatio(run, free record.Step) float64 {
	return float64(run.CPUUS().Or(0)-20_000) / float64(free.CPUUS().Or(0))
}

// wantToRunWell compares with a run that has no limit. A limit can only add CPU time, and other work on the host
// adds it to either run, so one pair within the bound settles it. Every run must complete.
func (tr *trial) wantToRunWell(cold bool, free record.Step, flags string) (ratio float64) {
	for range 8 {
		run := tr.under(cold, flags)
		if !hasNoStorm(run, free) {
			tr.Fatalf("with %s: %s, with %s major faults against %s", flags, run.State, run.MajorFaults, free.MajorFaults)
		}
		if cpuRatio(run, free) <= 1.2 {
			return float64(run.CPUUS().Or(0)) / float64(free.CPUUS().Or(0))
		}
		ratio, free = cpuRatio(run, free), tr.under(cold, "")
	}
	tr.Errorf("with %s it took %.2f times the CPU time", flags, ratio)
	return ratio
}

// wantNotTimid fails if the program runs well in a limit of which the advice is more than 130% plus 32 MiB.
func (tr *trial) wantNotTimid(free record.Step, advice adviceKeys) (smallest string) {
	if slices.ContainsFunc(advice.Caveats, func(caveat string) bool { return tr.excuse != "" && strings.Contains(caveat, tr.excuse) }) {
		return "excused"
	}
	runsWell := func(mib int64) bool {
		run := tr.under(true, fmt.Sprintf("--mem %dM --time %dms", mib, 3*free.ElapsedMS().Or(0)+1000))
		return hasNoStorm(run, free) && cpuRatio(run, free) <= 1.2
	}
	high := advice.MemBytes / units.MiB
	low := (high - 32) * 10 / 13
	if low > 1 && runsWell(low-1) {
		tr.Errorf("it is advised %d MiB, and runs well in %d MiB", high, low-1)
	}
	if !*bisect {
		return fmt.Sprintf("at least %d MiB", max(low, 0))
	}
	for low = 0; high-low > max(high/50, 1); {
		if middle := (low + high) / 2; runsWell(middle) {
			high = middle
		} else {
			low = middle
		}
	}
	return fmt.Sprintf("%d MiB", high)
}

func TestRealProgramsRunWellUnderTheirAdvice(t *testing.T) {
	testenv.NewCgroup(t) // without a memory cgroup, --mem limits nothing, and with one it leaves no swap
	testenv.NeedTracker(t)
	for _, program := range realPrograms {
		t.Run(program.name, func(t *testing.T) {
			tr := newTrial(t, program)
			cold := tr.under(true, "")
			warm := tr.under(false, "")
			if cold.State != record.Completed || warm.State != record.Completed {
				t.Fatalf("without a limit: %s and %s", cold.State, warm.State)
			}
			// A warm cache must not lower the advice, so the lower of the two is tried on both.
			advice, other := tr.advice(cold.Job), tr.advice(warm.Job)
			if other.MemBytes < advice.MemBytes {
				advice, other = other, advice
			}
			flags := fmt.Sprintf("--mem %dB --time %dms", advice.MemBytes, advice.TimeMS)
			warmRatio, coldRatio := tr.wantToRunWell(false, warm, flags), tr.wantToRunWell(true, cold, flags)
			t.Logf("needed %s cold and %s warm; advised %s; CPU time %.2f cold and %.2f warm; smallest limit %s",
				units.Size(cold.MaxNeededBytes.Or(0)), units.Size(warm.MaxNeededBytes.Or(0)), units.Size(advice.MemBytes),
				coldRatio, warmRatio, tr.wantNotTimid(cold, other))
		})
	}
}

func TestCPUAdviceCoversBursts(t *testing.T) {
	testenv.NeedProgram(t, "taskset")
	for name, c := range map[string]struct {
		line string
		cpus int64
	}{
		"two threads after a long sleep": {"$W hold=3000 threads=2,1500", 2},
		"four threads on one CPU":        {"taskset -c 0 $W threads=4,600", 4},
		"three processes":                {"$W burn=1500 & $W burn=1500 & $W burn=1500; wait", 3},
		"one thread among sleepers":      {"$W sleepers=16 burn=2200", 1},
		"programs in turn":               {"for i in 1 2 3 4 5 6 7 8; do $W burn=300; done", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, realProgram{name: name, line: "{ " + c.line + "; }"})
			if step := tr.under(false, ""); tr.advice(step.Job).CPUsPerTask != c.cpus {
				t.Errorf("want %d CPUs:\n%s", c.cpus, tr.run("report -j "+step.Job))
			}
		})
	}
}

func TestNeededMemoryIsASimultaneousPeak(t *testing.T) {
	testenv.NewCgroup(t)
	testenv.NeedTracker(t)
	for name, c := range map[string]struct {
		ranks      int
		line       string
		task, step int64 // MiB
	}{
		"a file and a heap at once":  {1, "$W map=100 anon=60", 160, 160},
		"in turn":                    {1, "$W map=100 hold=1100 free anon=80", 100, 100},
		"in two programs":            {1, "$W map=100; $W anon=80", 100, 100},
		"a spike beside a file":      {1, "$W map=100 hold=2500 & sleep 1.3; $W anon=60; wait", 160, 160},
		"files that are only passed": {1, "cat mapped >/dev/null; $W anon=20 file=100 scratch=100", 20, 20},
		"ranks share a file":         {4, "$W map=100 anon=10 hold=2500", 110, 140},
		"ranks divide a file":        {4, "$W part=25 hold=2500", 25, 100},
		"pipes":                      {1, "$W pipes=60 hold=2500", 60, 60},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, realProgram{name: name, line: c.line, prepare: "head -c 100M /dev/zero >mapped"})
			for _, cold := range []bool{false, true} {
				step := tr.under(cold, fmt.Sprint("-n ", c.ranks))
				var task record.Task
				if err := json.NewDecoder(strings.NewReader(tr.run("tasks --json -j " + step.Job))).Decode(&task); err != nil {
					t.Fatal(err)
				}
				near := func(got record.Int, mib int64) bool { return got.Or(0)>>20 >= mib-1 && got.Or(0)>>20 <= mib+10 }
				if !near(task.MaxNeededBytes, c.task) || !near(step.MaxNeededBytes, c.step) {
					t.Errorf("cold %v: the task needed %s and the step %s, want %d and %d MiB",
						cold, task.MaxNeededBytes, step.MaxNeededBytes, c.task, c.step)
				}
			}
		})
	}
}
