//go:build slurm

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func TestAcctAgreesWithSacct(t *testing.T) { agreement(t, 1, "PrologFlags=Contain") }

// Without an extern step, no step outlives the script to hear how the job has ended.
func TestAcctAgreesWithSacctWithoutExtern(t *testing.T) { agreement(t, 2, "PrologFlags=") }

func agreement(t *testing.T, seed uint64, prologFlags string) {
	site{params: longTimeout, options: []string{
		"--dbd", "--nodes", "3", "-o", prologFlags, "-o", "PreemptType=preempt/partition_prio", "-o", "PreemptMode=CANCEL",
	}}.run(t, func(c *cluster) {
		c.serve()
		m := mix{cluster: c, random: rand.New(rand.NewPCG(seed, 0))}
		m.run()
		c.await("the queue to empty", func() bool { return c.do("squeue", "-h") == "" })
		c.await("the final records", func() bool {
			return !slices.ContainsFunc(list[record.Step](c, "steps"), func(s record.Step) bool { return !s.State.Final() })
		})
		c.compareWithSacct()
	})
}

// mix runs 100 jobs of random shapes, which end in all the ways that Slurm has.
type mix struct {
	*cluster
	random *rand.Rand
}

func (m mix) pick(choices ...string) string { return choices[m.random.IntN(len(choices))] }

// shape returns the options of a job that needs little of the cluster.
func (m mix) shape() []string {
	nodes := 1 + m.random.IntN(3)
	return strings.Fields(fmt.Sprintf("-N%d -n%d -c%d %s %s", nodes, nodes+m.random.IntN(3), 1+m.random.IntN(2),
		m.pick("", "--mem=100", "--mem=200M", "--mem-per-cpu=30"), m.pick("", "-t20", "-t1-2:00")))
}

// steps returns a script of up to three short steps.
func (m mix) steps() (script string) {
	for range m.random.IntN(4) {
		script += "srun " + m.pick("", "-N1 -n1", "-N1 -n1 -c1 --exact") + " " +
			m.pick("true", "true", "sleep 1", "workload exit=3") + "\n"
	}
	return script
}

// blocked starts jobs whose first attempts wait until they are let go or killed.
func (m mix) blocked(count int, options ...string) (jobs []string) {
	const wait = `sh -c '[ -z "$SLURM_RESTART_COUNT" ] || exit 0; touch blocked.$SLURM_JOB_ID.0; exec flock -s gate true'`
	for range count {
		shape := options
		if shape == nil {
			shape = m.shape()
		}
		jobs = append(jobs, m.submit(m.pick("srun ", "srun ", "")+wait+"\n"+m.pick("", "true"), shape...))
	}
	for _, job := range jobs {
		m.awaitBlocked(job, 1)
	}
	return jobs
}

func (m mix) run() {
	gate := m.command("flock", "-o", "gate", "sh", "-c", "touch blocked.gate.0; exec cat")
	opener, err := gate.StdinPipe()
	must(m, err)
	must(m, gate.Start())
	m.awaitBlocked("gate", 1)

	m.preempt()
	for _, job := range m.blocked(6) {
		m.do("scontrol", "update", "JobId="+job, "EndTime=now+5")
	}
	m.do("scancel", m.blocked(8)...)
	m.requeue(m.blocked(6)...)
	suspended := strings.Join(m.blocked(6), ",")
	m.do("scontrol", "suspend", suspended)
	resumeAt := time.Now().Add(6 * time.Second)
	for _, job := range m.blocked(2) {
		m.do("scontrol", "update", "JobId="+job, "TimeLimit=77")
	}
	m.endByThemselves()
	time.Sleep(time.Until(resumeAt))
	check(m.cluster, "the suspended jobs", m.do(testenv.Acctd(m), "acct", "-nXP", "-s", "S", "-o", "State"),
		strings.TrimSpace(strings.Repeat("SUSPENDED\n", 6)))
	m.do("scontrol", "resume", suspended)
	m.await("the time limits", func() bool { return len(strings.Fields(m.do("squeue", "-h", "-t", "TO", "-o", "%A"))) == 6 })
	must(m, opener.Close())
	must(m, gate.Wait())
}

// preempt has one job take a node from six.
func (m mix) preempt() {
	for _, partition := range []string{"cancel PreemptMode=CANCEL", "requeue PreemptMode=REQUEUE", "urgent PriorityTier=9"} {
		m.do("scontrol", strings.Fields("create Nodes=ALL PartitionName="+partition)...)
	}
	m.blocked(3, "-p", "cancel", "-N2", "-w", "node1,node2")
	requeued := m.blocked(3, "-p", "requeue", "-t20", "-N2", "-w", "node2,node3")
	m.finish("true", "-p", "urgent", "-w", "node2", "-c64", "--mem=100")
	for _, job := range requeued {
		m.do("scontrol", "update", "JobId="+job, "StartTime=now+2")
	}
}

// endByThemselves runs 65 jobs, a few at a time, since hundreds of steps that start at once starve a small machine.
func (m mix) endByThemselves() {
	var jobs []string
	for i := range 37 {
		jobs = append(jobs, m.submit(m.steps()+m.pick("", "true", "true", "exit 7", "kill -USR1 $$")+"\n", m.shape()...))
		m.awaitEnd(jobs[:max(i-3, 0)]...)
	}
	for range 4 {
		m.finish(m.steps()+"exit $SLURM_ARRAY_TASK_ID", append(m.shape(), "--array=0,1,12")...)
	}
	for range 5 {
		script := m.pick("srun --het-group=0,1 true", "srun --het-group=1 -N1 -n1 sleep 1\nsrun --het-group=0 workload exit=2")
		m.submit(script, "-N1", m.pick("-c1", "-c2"), "--mem=100", "-t9", ":", m.pick("-N1", "-N2"), "-c2", "--mem=200", "-t9")
	}
	for range 3 {
		_ = m.command("srun", append(m.shape(), "workload", m.pick("exit=0", "exit=5"))...).Run()
		_ = m.command("salloc", append(m.shape(), "srun", "workload", m.pick("exit=0", "exit=5"))...).Run()
	}
}

const agreedFields = "JobID,State,ExitCode,AllocCPUS,NNodes,ReqMem,Timelimit,QOS,Group,ElapsedRaw"

// attempts returns the rows of sacct or acct. An id has a mark for each earlier attempt.
func (c *cluster) attempts(command ...string) map[string][]string {
	rows, attempts := map[string][]string{}, map[string]int{}
	for line := range strings.Lines(c.do(command[0], append(command[1:], "-nPD", "-S", "now-1hour", "-o", agreedFields)...)) {
		fields := strings.Split(strings.TrimSpace(line), "|")
		fields[1], _, _ = strings.Cut(fields[1], " by ") // only Slurm's database knows who cancelled
		if fields[6] == "Partition_Limit" {              // a requeue resets the limit in sacct's row of the attempt that it ends
			fields[6] = "UNLIMITED"
		}
		job, _, isStep := strings.Cut(fields[0], ".")
		if !isStep {
			attempts[job]++
		}
		rows[fields[0]+strings.Repeat("'", attempts[job]-1)] = fields
	}
	return rows
}

// launchSeconds is for how long Slurm may take to start a step and to hear of its end. sacct counts that time, and
// no node can. With ACCTD_TEST_IDLE set, on a machine that does nothing else, the 2 s of rounding must cover it.
func launchSeconds() int64 {
	if os.Getenv("ACCTD_TEST_IDLE") != "" {
		return 0
	}
	return 20
}

func (c *cluster) compareWithSacct() {
	var theirs map[string][]string
	ours, jobs, worst := c.attempts(testenv.Acctd(c), "acct"), 0, int64(0)
	c.await("sacct to have the end of all that acct has", func() bool {
		time.Sleep(time.Second)
		theirs = c.attempts("sacct")
		return !slices.ContainsFunc(slices.Collect(maps.Keys(ours)), func(id string) bool {
			return theirs[id] == nil || theirs[id][1] == "RUNNING" || theirs[id][1] == "PENDING" || theirs[id][2] == ""
		})
	})
	for _, id := range slices.Sorted(maps.Keys(theirs)) {
		want, got := theirs[id], ours[id]
		if !strings.ContainsAny(id, ".'") {
			jobs++
		}
		if got == nil && strings.HasSuffix(id, ".extern'") && c.release() < 2302 {
			continue // sacct lists an extern step that Slurm does not start again so soon after a requeue
		}
		last := len(want) - 1
		if got == nil || !slices.Equal(got[:last], want[:last]) {
			c.Errorf("sacct has %s, and acct has %s", strings.Join(want, "|"), strings.Join(got, "|"))
			continue
		}
		short := number(want[last]) - number(got[last])
		worst = max(worst, short, -short)
		if strings.Contains(id, ".") && want[1] == "CANCELLED" {
			short = min(short, max(short-3, 0)) // Slurm ends such a step after trying for seconds to reach its dead srun
		}
		if short < -2 || short > 2+launchSeconds() {
			c.Errorf("%s took %s s in sacct, and %s in acct", id, want[last], got[last])
		}
	}
	check(c, "the number of jobs", jobs, 100)
	c.Logf("compared %d jobs in %d rows; Elapsed differs by at most %d s", jobs, len(theirs), worst)
}
