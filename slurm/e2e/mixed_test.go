//go:build slurm

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/record"
)

// ending is a way for a step of two tasks to end.
type ending struct {
	name    string
	perWave int // jobs
	steps   int // of each job and attempt
	command string
	states  []record.State // of its tasks, by attempt
	slurm   string         // the job's state in sacct
}

const blockedRank = `sh -c '` + announceAndBlock + `'`

func endings() []ending {
	return []ending{
		{"short", 2, 8, "true", []record.State{record.Completed}, "COMPLETED"},
		{"failed", 1, 6, "workload exit=3", []record.State{record.Failed}, "FAILED"},
		{"orphans", 1, 8, `sh -c 'setsid sh -c "trap : TERM; sleep 900" >/dev/null 2>&1 &'`,
			[]record.State{record.Completed}, "COMPLETED"},
		{"oom", 2, 3, "--mem=20 workload anon=200", []record.State{record.OutOfMemory}, ""},
		{"cancelled", 4, 1, blockedRank, []record.State{record.Cancelled}, "CANCELLED"},
		{"step cancelled", 2, 1, blockedRank, []record.State{record.Cancelled}, "FAILED"},
		{"timeout", 4, 1, blockedRank, []record.State{record.Timeout}, "TIMEOUT"},
		{"requeued", 2, 1, `sh -c '[ -z "$SLURM_RESTART_COUNT" ] || exit 0; ` + announceAndBlock + `'`,
			[]record.State{record.Requeued, record.Completed}, "COMPLETED"},
	}
}

// wave holds the ids of the jobs that are started together, by the name of their ending. They have 50 steps
// in all. The steps that must be ended from outside block until end is called.
type wave map[string][]string

func (c *cluster) startWave(jobs map[string]ending) wave {
	started := wave{}
	for _, ending := range endings() {
		for range ending.perWave {
			script := strings.Repeat("srun "+ending.command+"\n", ending.steps)
			job := c.submit(script, "-N2", "-n2", "--mem=300", "-t30")
			jobs[job], started[ending.name] = ending, append(started[ending.name], job)
		}
	}
	blocked := slices.Concat(started["cancelled"], started["step cancelled"], started["timeout"], started["requeued"])
	for _, job := range blocked {
		c.awaitBlocked(job, 2)
	}
	return started
}

// end ends the jobs of a wave. It does not wait for those that time out, because Slurm checks time limits
// only every 30 s.
func (w wave) end(c *cluster) {
	for _, job := range w["timeout"] {
		c.do("scontrol", "update", "JobId="+job, "EndTime=now+5")
	}
	for _, job := range w["step cancelled"] {
		c.do("scancel", job+".0")
	}
	c.do("scancel", w["cancelled"]...)
	c.requeue(w["requeued"]...)
	c.awaitEnd(slices.Concat(w["short"], w["failed"], w["orphans"], w["oom"], w["cancelled"], w["step cancelled"])...)
}

func TestMixedSteps(t *testing.T) {
	options := []string{"--dbd", "--nodes", "2", "-o", "cgroup:ConstrainSwapSpace=yes"}
	site{params: longTimeout, options: options}.run(t, func(c *cluster) {
		jobs := map[string]ending{}
		c.serve()
		c.startWave(jobs).end(c)
		acrossOutage := c.startWave(jobs)
		c.stopDaemon(syscall.SIGKILL)
		acrossOutage.end(c)
		c.awaitEnd(acrossOutage["timeout"]...)
		c.startWave(jobs).end(c)
		acrossOutage = c.startWave(jobs)
		spooled := len(c.spooled())
		c.startDaemon()
		acrossOutage.end(c)
		c.awaitEnd(slices.Collect(maps.Keys(jobs))...)
		c.checkNoCgroupLeft()
		c.awaitEmptySpool()

		steps := checkMixedRecords(c, jobs)
		check(c, "the number of steps", steps, 200)
		c.checkWithin("the number of spooled reports", int64(spooled), 100, 1000)
		c.Logf("%d steps of two nodes; %d reports went through the spool", steps, spooled)
		for job, ending := range jobs {
			state, _, _ := strings.Cut(c.sacct(job, "ExitCode")["State"], " ")
			if ending.slurm != "" {
				check(c, "sacct's state of "+ending.name+" job "+job, state, ending.slurm)
			} else {
				check(c, "sacct's state of step "+job+".0", c.sacct(job+".0", "ExitCode")["State"], "OUT_OF_MEMORY")
			}
		}
	})
}

// killedAs returns the state of a task on a node, given that on the job's first, which alone hears why Slurm kills it.
func killedAs(state record.State, node string) record.State {
	if node != "node1" && (state == record.Timeout || state == record.Requeued) {
		return record.Cancelled
	}
	return state
}

// checkMixedRecords returns the number of steps that it expected.
func checkMixedRecords(c *cluster, jobs map[string]ending) (steps int) {
	got, runs := map[string][]record.State{}, map[string]string{}
	name := func(job string, attempt int, step string, place any) string {
		return fmt.Sprintf("%s job %s, attempt %d, step %s, %v", jobs[job].name, job, attempt, step, place)
	}
	for _, task := range list[record.Task](c, "tasks") {
		key := name(task.Job, task.Attempt, task.Step, task.Rank)
		got[key] = append(got[key], task.State)
		if run, seen := runs[task.Job]; seen {
			check(c, "the run of "+key, task.Run, run)
		}
		runs[task.Job] = task.Run
		check(c, "that CPU time and peak are known for "+key, task.CPUUS().Known() && task.MaxRSSBytes.Known(), true)
		if task.Step != "batch" { // a helper of srun can outlive a script
			check(c, "leftovers of "+key, task.Flags.Has(record.Leftovers), jobs[task.Job].name == "orphans")
		}
	}
	for _, step := range list[record.Step](c, "steps") {
		if step.Step != "batch" {
			key := name(step.Job, step.Attempt, step.Step, step.Node)
			got[key] = append(got[key], step.State)
		}
	}
	expect := func(key string, want record.State) {
		states := got[key]
		if len(states) != 1 || want != "" && states[0] != want {
			c.Errorf("%s has the records %v, want one %s", key, states, want)
		}
		delete(got, key)
	}
	for job, ending := range jobs {
		for i, state := range ending.states {
			expect(name(job, i+1, "batch", 0), "")
			for step := range ending.steps {
				for rank, node := range []string{"node1", "node2"} {
					expect(name(job, i+1, fmt.Sprint(step), rank), killedAs(state, node))
					expect(name(job, i+1, fmt.Sprint(step), node), killedAs(state, node))
				}
				steps++
			}
		}
	}
	check(c, "the records that nothing explains", fmt.Sprint(got), "map[]")
	return steps
}
