//go:build guest

package daemon_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestGuestV2OpenMPIInsideRun(t *testing.T) {
	n := newNode(t)
	n.cgroup = new(testenv.NewCgroup(t))
	n.run("exec acctd run -- " + mpirun(t, 16) + oneHeavyRank)
	tasks := n.tasks("")
	if len(tasks) == 0 || tasks[0].Rank.Known() {
		t.Fatalf("want the launcher first, with no rank: %+v", tasks)
	}
	wantOneHeavyRank(t, tasks[1:], record.Exact)
	want(t, "cgroups left", n.run("find "+n.cgroup.Unified+" -mindepth 1 -type d"), "")
}

func TestGuestV2OpenMPIInAPopulatedCgroup(t *testing.T) {
	n := newNode(t, "peak = 'estimate'").start()
	n.cgroup = new(testenv.NewCgroup(t))
	n.run(mpirun(t, 16) + oneHeavyRank)
	n.wantNothingLeft()
	tasks := n.tasks("")
	wantOneHeavyRank(t, tasks, record.Procfs)
	want(t, "flagged as not moved", tasks[11].Flags.Has(record.NotMoved), true)
}

// The daemon's start is the slow part in a guest, so these share one.
func TestGuestV2Daemon(t *testing.T) {
	n := newNode(t, "interval = '100ms'")
	must(t, os.Mkdir(n.dir+"/state", 0o700))
	must(t, syscall.Mount("tmpfs", n.dir+"/state", "tmpfs", 0, "size=4m"))
	t.Cleanup(func() { _ = syscall.Unmount(n.dir+"/state", syscall.MNT_DETACH) })
	must(t, syscall.Mount("bpf", "/sys/fs/bpf", "bpf", 0, ""))
	t.Cleanup(func() { _ = syscall.Unmount("/sys/fs/bpf", syscall.MNT_DETACH) })
	n.start()

	fill := func() { n.try("cat /dev/zero >state/filler") }
	free := func() { n.run("rm state/filler") }
	t.Log("a full disk")
	n.wantToSurviveAFullDisk(fill, free)

	t.Log("a daemon that is killed on a full disk")
	n.wantToSurviveAKillOnAFullDisk(fill, free)

	t.Log("a task that ends while the daemon is down, with the tracker pinned")
	rank := n.hold("exec acctd exec --job pinned -- " + twoPhases)
	n.stop(syscall.SIGKILL)
	rank.finish()
	wantTwoPhases(t, n.start().onlyTask("pinned"), record.Exact)

	t.Log("a user's run in a delegated cgroup, whose memory controller is taken away")
	scope := testenv.NewCgroup(t)
	n.run(fmt.Sprintf("chown -R %d %s", ann, scope.Unified))
	n.cgroup = &scope
	job := n.hold("exec " + as(t, ann) +
		`acctd run -q --job j -- sh -c 'workload anon=64 burn=200; echo; read x; true'`)
	n.cgroup = nil
	n.awaitPeak()
	n.run(fmt.Sprintf(`find %s -depth -name cgroup.subtree_control | awk '{print length, $0}' | sort -rn |
		while read _ file; do echo -memory >$file; done`, scope.Unified))
	job.finish()
	wantEarlierFigures(t, n.onlyTask("j"))
}

func (n *node) wantToSurviveAKillOnAFullDisk(fill, free func()) {
	// Its ranks come after the disk has filled, and are too many for the room left in its journal's page.
	const ranks = 10
	early := n.hold(fmt.Sprintf(`exec acctd run -q --job begun -- sh -c '
		echo; read x; for i in $(seq %d); do acctd exec --rank $i -- workload anon=8; done
		: >ran; until [ -e go ]; do sleep 1; done'`, ranks))
	fill()
	late := n.hold(`exec acctd exec --job begun-when-full -- sh -c 'workload anon=16; echo; read x; exit 3'`)
	_, err := early.stdin.Write([]byte("\n"))
	must(n, err)
	n.run("until [ -e ran ]; do sleep 0.2; done")
	n.stop(syscall.SIGKILL)
	late.finish()
	free()
	n.start().run(": >go")
	early.finish()

	task := n.onlyTask("begun-when-full")
	wantPeak(n, task, 16, record.Exact)
	want(n, "the ending", ending(task.Outcome), "FAILED 3")
	n.idle()
	want(n, "the records of the step that had begun", len(n.tasks("-j begun")), ranks+1)
	n.wantNothingLeft()
}

func TestGuestV2Ranks(t *testing.T) {
	n := newNode(t)
	n.cgroup = new(testenv.NewCgroup(t))
	n.wantKnownPeaksAsRanks()
}

// Each rank's pages go to swap while the other runs.
func TestGuestV2RanksThatSwap(t *testing.T) {
	n := newNode(t)
	n.run("fallocate -l 256M swap && chmod 600 swap && mkswap swap && swapon swap")
	t.Cleanup(func() { n.run("swapoff swap") })
	scope := testenv.NewCgroup(t)
	n.cgroup = &scope
	n.run("echo 64M >" + scope.Unified + "/memory.high")
	n.run(`exec acctd run -q --job j -- sh -c '
		PMI_RANK=0 workload anon=40 hold=5000 & sleep 2; PMI_RANK=1 workload anon=48; wait'`)
	n.cgroup = nil
	for _, rank := range n.foundRanks("j", 2) {
		want(t, "source and flag", fmt.Sprint(rank.MaxRSSSource, " ", rank.Flags.Has(record.Swapped)), "estimate true")
	}
}

func TestGuestV2AQuotaIsNamed(t *testing.T) {
	n := newNode(t)
	scope := testenv.NewCgroup(t)
	n.run(fmt.Sprintf(`dir=/sys/fs/cgroup; for below in $(echo %s | cut -d/ -f5- | tr / ' '); do
		echo +cpu >$dir/cgroup.subtree_control; dir=$dir/$below; done; echo 30000 100000 >$dir/cpu.max`, scope.Unified))
	n.cgroup = &scope
	n.run("exec acctd run -q --job j --interval 200ms -- workload burn=1500")
	n.cgroup = nil
	findings := n.findings("-j j")
	want(t, "findings, and throttled ranks", fmt.Sprint(len(findings), ranksWith("throttled", findings)), "1 [0]")
}
