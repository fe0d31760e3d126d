// Package launcher works out which rank of which launch a process is, from the variables that its
// launcher set and from its ancestors. It is for acctd exec, which also needs ids for the job and the step.
package launcher

import (
	"cmp"
	"fmt"
	"math"

	"github.com/acctd/acctd/internal/base/launchers"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// Given holds the ids that the user gave by flag. Each overrides the one that would be worked out.
type Given struct {
	Job, Run, Step string
	Rank           record.Int
}

// Check returns an error unless all that was given is valid.
func (g Given) Check() error {
	for _, id := range [...]struct{ kind, text string }{{"job id", g.Job}, {"run", g.Run}, {"step id", g.Step}} {
		if err := record.CheckID(id.kind, id.text); id.text != "" && err != nil {
			return err
		}
	}
	rank := g.Rank.Or(0)
	if rank < 0 || rank > math.MaxInt32 {
		return fmt.Errorf("rank %d must be from 0 to %d", rank, math.MaxInt32)
	}
	return nil
}

// Rank is a process's place in a launch.
type Rank struct {
	wire.Launch
	Rank     int64
	Size     record.Int // the ranks on all nodes, if the launcher tells
	Launcher int        // the pid of the process on this node whose exit ends the step
}

// launch is what the environment and the ancestors tell about a launch, before any id is chosen.
type launch struct {
	launchers.Kind
	rank    int64
	process *process // the launcher's process on this node
	// token is equal for the launch's ranks on all nodes, and differs between launches.
	token string
	// tokenMayRepeat is set if an earlier launch may have had the same token.
	tokenMayRepeat bool
	// reusedLauncher is set if the launcher, such as a shell script, may go on to start other launches. The
	// collector can tell that a new launch has begun only when a rank number comes a second time.
	reusedLauncher bool
}

// Identify returns the place of the process pid, whose environment is environ. procRoot is /proc.
func Identify(given Given, environ []string, procRoot string, pid int) Rank {
	env := launchers.Parse(environ)
	l := findLaunch(given, env, newWrapperProcess(procRoot, pid, env))
	id := Rank{Rank: given.Rank.Or(l.rank), Launcher: l.process.pid}
	if size, ok := env.Number(l.Size); ok {
		id.Size = record.Known(size)
	}
	job, inJob := findJob(env)
	if inJob && cmp.Or(given.Job, job.Job) == job.Job {
		id.Launch = l.asStepOf(job, env)
	} else {
		id.Launch = l.asOwnJob(given, env)
	}
	id.Job, id.Step = cmp.Or(given.Job, id.Job), cmp.Or(given.Step, id.Step)
	if given.Run != "" {
		id.Run = given.Run
		id.Reused = false
		if l.reusedLauncher {
			id.OnRepeat = wire.NewStep
		}
	}
	return id
}

// asStepOf returns the ids of a launch inside a scheduler's job. The scheduler counts the attempts, so each
// launch, and each restart by the launcher, is a step of that job.
func (l launch) asStepOf(job wire.Launch, env launchers.Environment) wire.Launch {
	job.Step = l.LaunchName(env, l.token)
	slurmStep := slurmStepName(env[l.Step])
	if record.CheckID("", slurmStep) == nil && job.Run == slurmRun(env) {
		job.Step = slurmStep
	}
	if l.reusedLauncher {
		job.OnRepeat = wire.NewStep
	}
	return job
}

// asOwnJob returns the ids of a launch that is a job by itself. Each restart by the launcher is an attempt.
func (l launch) asOwnJob(given Given, env launchers.Environment) wire.Launch {
	sum := launchers.Digest(l.Name, l.token)
	restarts, _ := env.Number(l.Restarts)
	job := wire.Launch{
		Job: l.Name + "-" + sum[:10], Run: sum[:16], Attempt: int(restarts) + 1, Step: "0", Reused: l.tokenMayRepeat,
	}
	if l.reusedLauncher {
		job.OnRepeat = wire.NewRun
	}
	if l.process.depth == 0 && given.Job != "" {
		// Commands without a launcher that name the same job may be its steps. Only the collector sees
		// them all, so it chooses the run.
		job.Run = ""
	}
	return job
}

// findLaunch returns the launch of which self is a rank. Without a known launcher, ranks that the user has
// numbered belong to the script that started them, and any other command is a launch by itself.
func findLaunch(given Given, env launchers.Environment, self *process) launch {
	found, ok := innermostLaunch(env, self)
	switch {
	case ok:
		found.process = found.process.pastSubshells()
		found.token, found.tokenMayRepeat = found.SharedToken(env, found.process.contact)
	case given.Rank.Known():
		script := self.firstAncestor(func(p *process) bool { return !p.wraps(self) && !p.isSubshell() })
		found = launch{Kind: launchers.Kind{Name: "exec"}, process: script}
	default:
		found = launch{Kind: launchers.Kind{Name: "exec"}, process: self}
	}

	// A task of acctd run may run several programs in turn, and they are all the same rank.
	taskOfRun := found.Name == launchers.Run && !given.Rank.Known()
	found.reusedLauncher = found.process != self && !taskOfRun && !found.EndsWithLaunch(env, found.token)

	// If no other node has to arrive at the same token, the launcher's process makes it unique.
	if found.AllOnThisNode(env) || found.token == "" {
		found.token += found.process.identity()
		found.tokenMayRepeat = false
	} else if found.Name == launchers.Hydra {
		found.process = pastLocalProxy(found.process)
	}
	return found
}

// innermostLaunch chooses the nearest of the launchers whose variables are set. A rank also inherits the
// variables of the launchers around its own, as with mpirun inside a batch job or torchrun under srun.
func innermostLaunch(env launchers.Environment, self *process) (found launch, ok bool) {
	for _, k := range launchers.Kinds() {
		rank, isSet := k.RankIn(env)
		if !isSet {
			continue
		}
		starter := self.firstAncestor(func(p *process) bool { return !sameRank(k, env, p.environ()) })
		if found.process == nil || starter.depth < found.process.depth {
			found = launch{Kind: k, rank: rank, process: starter}
		}
	}
	return found, found.process != nil
}
