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

// kind is a way for a step of two tasks to end.
type kind struct {
	name    string
	perWave int // jobs
	steps   int // of each job and attempt
	command string
	states  []record.State // of its tasks, by attempt
	slurm   string         // the job's state in sacct
}

const held = `sh -c '` + hold + `'`

func kinds() []kind {
	return []kind{
		{"short", 2, 8, "true", []record.State{record.Completed}, "COMPLETED"},
		{"failed", 1, 6, "workload exit=3", []record.State{record.Failed}, "FAILED"},
		{"orphans", 1, 8, `sh -c 'setsid sh -c "trap : TERM; sleep 900" >/dev/null 2>&1 &'`, []record.State{record.Completed}, "COMPLETED"},
		{"oom", 2, 3, "--mem=20 workload anon=200", []record.State{record.OutOfMemory}, ""},
		{"cancelled", 4, 1, held, []record.State{record.Cancelled}, "CANCELLED"},
		{"step cancelled", 2, 1, held, []record.State{record.Cancelled}, "FAILED"},
		{"timeout", 4, 1, held, []record.State{record.Timeout}, "TIMEOUT"},
		{"requeued", 2, 1, `sh -c '[ -z "$SLURM_RESTART_COUNT" ] || exit 0; ` + hold + `'`, []record.State{record.Requeued, record.Completed}, "COMPLETED"},
	}
}

// wave is 50 steps. Those that must be ended from outside wait for it.
type wave map[string][]string

func (c *cluster) startWave(jobs map[string]kind) wave {
	started := wave{}
	for _, kind := range kinds() {
		for range kind.perWave {
			job := c.submit(strings.Repeat("srun "+kind.command+"\n", kind.steps), "-N2", "-n2", "--mem=300", "-t30")
			jobs[job], started[kind.name] = kind, append(started[kind.name], job)
		}
	}
	for _, job := range slices.Concat(started["cancelled"], started["step cancelled"], started["timeout"], started["requeued"]) {
		c.awaitHeld(job, 2)
	}
	return started
}

// end ends a wave, except that Slurm notices time limits only every 30 s.
func (w wave) end(c *cluster) {
	for _, job := range w["timeout"] {
		c.do("scontrol", "update", "JobId="+job, "EndTime=now+1")
	}
	for _, job := range w["step cancelled"] {
		c.do("scancel", job+".0")
	}
	c.do("scancel", w["cancelled"]...)
	c.requeue(w["requeued"]...)
	c.awaitEnd(slices.Concat(w["short"], w["failed"], w["orphans"], w["oom"], w["cancelled"], w["step cancelled"])...)
}

func TestMixedSteps(t *testing.T) {
	site{params: patient, options: []string{"--dbd", "--nodes", "2", "-o", "cgroup:ConstrainSwapSpace=yes"}}.run(t, func(c *cluster) {
		jobs := map[string]kind{}
		c.serve()
		c.startWave(jobs).end(c)
		crossing := c.startWave(jobs)
		c.stopDaemon(syscall.SIGKILL)
		crossing.end(c)
		c.awaitEnd(crossing["timeout"]...)
		c.startWave(jobs).end(c)
		crossing = c.startWave(jobs)
		spooled := len(c.spooled())
		c.startDaemon()
		crossing.end(c)
		c.awaitEnd(slices.Collect(maps.Keys(jobs))...)
		c.checkNoCgroupLeft()
		c.awaitEmptySpool()

		steps := checkMixedRecords(c, jobs)
		check(c, "the number of steps", steps, 200)
		c.checkWithin("the number of spooled reports", int64(spooled), 100, 1000)
		c.Logf("%d steps of two nodes; %d reports went through the spool", steps, spooled)
		for job, kind := range jobs {
			if state, _, _ := strings.Cut(c.sacct(job, "ExitCode")["State"], " "); kind.slurm != "" {
				check(c, "sacct's state of "+kind.name+" job "+job, state, kind.slurm)
			} else {
				check(c, "sacct's state of step "+job+".0", c.sacct(job+".0", "ExitCode")["State"], "OUT_OF_MEMORY")
			}
		}
	})
}

// checkMixedRecords returns the number of steps that it expected.
func checkMixedRecords(c *cluster, jobs map[string]kind) (steps int) {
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
		if states := got[key]; len(states) != 1 || want != "" && states[0] != want {
			c.Errorf("%s has the records %v, want one %s", key, states, want)
		}
		delete(got, key)
	}
	for job, kind := range jobs {
		for i, state := range kind.states {
			expect(name(job, i+1, "batch", 0), "")
			for step := range kind.steps {
				for _, place := range []string{"0", "1", "node1", "node2"} {
					expect(name(job, i+1, fmt.Sprint(step), place), state)
				}
				steps++
			}
		}
	}
	check(c, "the records that nothing explains", fmt.Sprint(got), "map[]")
	return steps
}
