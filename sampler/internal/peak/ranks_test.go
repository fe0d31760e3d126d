package peak

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/base/launchers"
	"github.com/acctd/acctd/internal/dev/testenv"
)

var roomy = Limits{Ranks: 1000, Programs: 100, UserThreads: 1000, UserRanks: 1000, UserPrograms: 1000}

func watch(tb testing.TB, tracker *Tracker, id uint64, limits Limits) {
	tb.Helper()
	if err := tracker.Watch(id, 0, limits); err != nil {
		tb.Fatalf("%v; the kernel said: %+v", err, tracker.refusal)
	}
}

// runScript runs a shell script as a watched task, with the workload as $0, and waits until its figures are final.
func runScript(t *testing.T, tracker *Tracker, limits Limits, script string) (id uint64) {
	t.Helper()
	task := testenv.NewCgroup(t)
	id = register(t, tracker, task)
	watch(t, tracker, id, limits)
	cmd := task.Command("/bin/sh", "-c", script, testenv.Workload(t))
	cmd.Dir, cmd.Stderr = t.TempDir(), os.Stderr
	if err := cmd.Run(); err != nil {
		t.Fatal(err)
	}
	testenv.Await(t, "the last thread to be freed", func() bool {
		state, _ := tracker.Task(id)
		return state.Threads == 0
	})
	return id
}

func TestEachHookFindsRanks(t *testing.T) {
	o := private(t)
	for _, o.Hook = range availableHooks(t) {
		tracker := open(t, o)
		id := runScript(t, tracker, roomy, `export SECRET=x PMIX_NAMESPACE=n
			PMIX_RANK=0 $0 anon=8 crowd=2,4 join burn=30 file=2 exit=3 &
			PMIX_RANK=1 sh -c '$0 anon=4; $0 anon=24; kill $$' $0
			RANK=5 $0 anon=1; wait`)
		if task, _ := tracker.Task(id); task.Ranks != 2 || task.Missed {
			t.Fatalf("%s: the task is %+v", o.Hook, task)
		}
		for number := range uint64(2) {
			key := RankKey{id, number + 1}
			rank, _ := tracker.Rank(key)
			origin, _ := tracker.Origin(key)
			which := origin.Variables["PMIX_RANK"]
			if !maps.Equal(origin.Variables, launchers.Environment{"PMIX_RANK": which, "PMIX_NAMESPACE": "n"}) {
				t.Errorf("%s: the variables are %v", o.Hook, origin.Variables)
			}
			right := rank.Status.Signal() == 15 && testenv.NearPeak(rank.Memory.Peak, 24*mib)
			if which == "0" {
				right = rank.Status.ExitStatus() == 3 && testenv.NearPeak(rank.Memory.Peak, 16*mib) &&
					rank.Used.CPU >= 30*time.Millisecond && rank.Used.WriteBytes >= 2*mib
			}
			left := max(rank.Memory.Total, -rank.Memory.Total)
			if !right || left > mib/4 || rank.Name != "workload" || rank.End <= rank.Start || rank.Live != 0 {
				t.Errorf("%s: rank %s is %+v", o.Hook, which, rank)
			}
		}
	}
}

func TestManyExecsAddNothingToTheirParent(t *testing.T) {
	tracker, runs := open(t, private(t)), int64(2000)
	if testing.Short() {
		runs = 50
	}
	id := runScript(t, tracker, roomy, fmt.Sprintf(`i=0; while [ $((i+=1)) -le %d ]; do /bin/true; done; $0 anon=16`, runs))
	programs := map[string]Program{}
	for _, program := range tracker.Programs(id) {
		programs[program.Name] = program
	}
	large := programs["workload"]
	if programs["true"].Runs != runs || programs["true"].CPU == 0 || programs["sh"].Peak > mib ||
		!testenv.NearPeak(large.Peak, 16*mib) || !testenv.NearPeak(large.AtTaskPeak, 16*mib) {
		t.Errorf("got %+v", programs)
	}
}

// Without the hook on freed threads, each new process soon gets the address of one that still has its entry.
func TestANewThreadDoesNotInheritAnEntry(t *testing.T) {
	tracker, task := open(t, private(t)), testenv.NewCgroup(t)
	if err := tracker.processLinks[slices.Index(processPrograms(), bpfProgOnFree)].Close(); err != nil {
		t.Fatal(err)
	}
	id := register(t, tracker, task)
	watch(t, tracker, id, roomy)
	const script = `i=0; while [ $((i+=1)) -le 150 ]; do PMIX_RANK=0 /bin/true; done`
	if err := task.Command("/bin/sh", "-c", script).Run(); err != nil {
		t.Fatal(err)
	}
	if state, _ := tracker.Task(id); state.Ranks != 150 || state.Missed {
		t.Errorf("the task is %+v", state)
	}
}

func TestLimitsMarkTheTaskAndNothingLeaks(t *testing.T) {
	tracker := open(t, private(t))
	for name, lower := range map[string]func(*Limits){
		"ranks":           func(l *Limits) { l.Ranks = 2 },
		"programs":        func(l *Limits) { l.Programs = 1 },
		"user's threads":  func(l *Limits) { l.UserThreads = 1 },
		"user's ranks":    func(l *Limits) { l.UserRanks = 2 },
		"user's programs": func(l *Limits) { l.UserPrograms = 1 },
		"none":            func(*Limits) {},
	} {
		limits := roomy
		lower(&limits)
		id := runScript(t, tracker, limits, `for i in 0 1 2; do PMIX_RANK=$i $0; done; true`)
		task, _ := tracker.Task(id)
		if task.Missed != (name != "none") || task.Ranks > uint64(min(int64(limits.Ranks), limits.UserRanks)) {
			t.Errorf("at the limit of %s: %+v", name, task)
		}
		tracker.ForgetRank(RankKey{id, 1}, 0)
		tracker.Forget(id)
		if _, watched := tracker.Task(id); watched || tracker.header.Shares[0] != (bpfShare{}) {
			t.Errorf("after the limit of %s, the user holds %+v", name, tracker.header.Shares[0])
		}
	}
}

func TestCgroupsAreTrackedWithoutThePrograms(t *testing.T) {
	o := private(t)
	o.NoProcesses = true
	open(t, o)
	tracker, task := open(t, o), testenv.NewCgroup(t)
	id := register(t, tracker, task)
	run(t, task, "anon=8")
	wantPeak(t, tracker, id, 8*mib)
	if tracker.FindsRanks() || tracker.Watch(id, 0, roomy) == nil || attached(t, o) != 1 {
		t.Error("it claims to find ranks, or was loaded twice")
	}
}
