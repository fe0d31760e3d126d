package gather

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// ownCgroupScript defines the shell function "own CONTROLLER", which prints the directory of the shell's own
// cgroup as a runtime finds it, and "limit" and "quota", which print the limits that the runtime reads there.
const ownCgroupScript = `
	own() {
		path=$(grep -E "[:,]$1[:,]" /proc/self/cgroup | cut -d: -f3)
		mount=$(grep -E " - cgroup .*,$1(,|$)" /proc/self/mountinfo | tail -1)
		[ "$path" ] || mount=$(grep ' - cgroup2 ' /proc/self/mountinfo | tail -1)
		[ "$path" ] || path=$(sed -n 's/^0:://p' /proc/self/cgroup)
		set -- $mount
		echo "$5/${path#$4}"
	}
	limit() { dir=$(own memory); cat "$dir/memory.max" "$dir/memory.limit_in_bytes" 2>/dev/null; true; }
	quota() { dir=$(own cpu); echo $(cat "$dir/cpu.max" "$dir/cpu.cfs_quota_us" "$dir/cpu.cfs_period_us" 2>/dev/null); }
`

func writeSetting(t *testing.T, dir, file, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0); err != nil {
		t.Fatal(err)
	}
}

func setMemoryLimit(t *testing.T, c testenv.Cgroup, mebibytes int) {
	t.Helper()
	file := "memory.limit_in_bytes"
	if c.Memory == c.Unified {
		file = "memory.max"
	}
	writeSetting(t, c.Memory, file, fmt.Sprint(mebibytes*oneMiB))
}

// runIn runs acctd run alone in a cgroup, and returns the words that its job printed.
func runIn(t *testing.T, c testenv.Cgroup, args ...string) string {
	t.Helper()
	flags := []string{"run", "-q", "--config", os.DevNull, "--state-dir", t.TempDir(), "--peak", "estimate"}
	cmd := c.Command(testenv.Acctd(t), append(flags, args...)...)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v after the output %q", err, output)
	}
	return strings.Join(strings.Fields(string(output)), " ")
}

func TestEveryLeafShowsTheLimitThatApplies(t *testing.T) {
	outer := testenv.NewCgroup(t)
	setMemoryLimit(t, outer, 400)
	hook := script(t, ownCgroupScript+"limit")
	// The rank of the second exec has another step id, so its step is nested in that of the run.
	job := fmt.Sprintf("%[1]s; %[2]s exec --rank 1 %[1]s; %[2]s exec --step inner --rank 0 %[1]s",
		hook, testenv.Acctd(t))
	for mem, want := range map[string]int{"0": 400, "200": 200, "800": 400} {
		got := runIn(t, outer.Child(t, "mem"+mem), "--mem", mem, "--task-prolog", hook, "--", "sh", "-c", job)
		if all := strings.TrimSpace(strings.Repeat(fmt.Sprint(want*oneMiB, " "), 4)); got != all {
			t.Errorf("with --mem %s the prolog, the task and the ranks see %q, want %q", mem, got, all)
		}
	}
}

func TestRaisedLimitReachesARunningTask(t *testing.T) {
	outer := testenv.NewCgroup(t)
	setMemoryLimit(t, outer, 100)
	got := runIn(t, outer.Child(t, "job"), "--time", "2", "--", "sh", "-c", ownCgroupScript+`
		limit
		for file in $0/memory.max $0/memory.limit_in_bytes; do [ -e $file ] && echo 300M >$file; done
		until [ $(limit) -gt 104857600 ]; do sleep 0.1; done
		limit; $1 anon=150`, outer.Memory, testenv.Workload(t))
	if want := fmt.Sprint(100*oneMiB, 300*oneMiB); got != want {
		t.Errorf("the task sees %q, want %q", got, want)
	}
}

// A leaf's copy can be reached before the step's own limit. The task makes sure of that by lowering it.
func TestKillAtALeafsLimitIsDated(t *testing.T) {
	n := cgroupNode(t, Options{})
	result, _ := n.output(Job{MemLimitBytes: 100 * oneMiB, Command: shell(ownCgroupScript + `
		cd $(own memory)
		for file in memory.max memory.limit_in_bytes memory.memsw.limit_in_bytes; do
			[ -e $file ] && echo 30M >$file
		done
		` + testenv.Workload(t) + " anon=60; sleep 2")})
	task := result.Tasks[0]
	if before := task.End.Time().Sub(task.FirstOOMAt.Time()); task.OOMKills != record.Known(1) || before < time.Second {
		t.Errorf("%v kills, the first dated %v before the end", task.OOMKills, before)
	}
}

func TestCgroupsThatATaskNestedGo(t *testing.T) {
	n := cgroupNode(t, Options{Grace: 5 * time.Minute})
	// The path is longer than the kernel takes in one call, and has a branch at each level. The process that is
	// left at its end can be signalled only by a walk.
	const nest = `
		chdir shift or die;
		mkdir "wide$_" or die for 1..shift;
		for (1..120) { mkdir $_ or die for "a", "a/a", "d" x 40, "z", "z/z"; chdir "d" x 40 }
		$SIG{TERM} = sub { syswrite STDOUT, "warned "; exit };
		if (my $left = fork) { open my $procs, ">", "cgroup.procs" or die; print $procs $left; exit }
		sleep 1 while 1`
	perl := testenv.NeedProgram(t, "perl")
	_, output := n.output(Job{Command: []string{"sh", "-c", ownCgroupScript + `
		for dir in $({ own memory; grep -q ^0:: /proc/self/cgroup && own unified; } | sort -u); do
			"$0" -e "$1" "$dir" "$2" && echo >>count
		done; wc -l <count`, perl, nest, fmt.Sprint(scaled(4200, 50))}})
	count, warnings, _ := strings.Cut(output, "\n")
	if count == "0" || count != fmt.Sprint(strings.Count(warnings, "warned")) {
		t.Errorf("want a number of processes, and a warning for each: %q", output)
	}
}
