// Package launcher works out which rank of which launch a process is, from the variables that its
// launcher set and from its ancestors. The ranks of one launch reach the same answer on every node
// without talking to each other.
package launcher

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// Given is what the user said. It overrides what would be found.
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
	if rank := g.Rank.Or(0); rank < 0 || rank > math.MaxInt32 {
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

// launch is what is known before any id is chosen.
type launch struct {
	kind
	rank    int64
	process *process
	token   string // equal on all nodes, and different for each launch
	weak    bool   // an earlier launch may have had the same token
	lasting bool   // the launcher may go on to other launches, which only a repeated rank gives away
}

// Identify returns the place of the process pid, whose environment is environ. procRoot is /proc.
func Identify(given Given, environ []string, procRoot string, pid int) Rank {
	env := parseEnviron(environ)
	l := findLaunch(given, env, readFamily(procRoot, pid, env))
	id := Rank{Rank: given.Rank.Or(l.rank), Launcher: l.process.pid}
	if size, told := env.number(l.size); told {
		id.Size = record.Known(size)
	}
	sum := digest(l.name, l.token)
	restarts, _ := env.number(l.restarts)
	if job, inJob := findJob(env); inJob && cmp.Or(given.Job, job.Job) == job.Job {
		// The scheduler owns the attempt, so each launch and each restart is a step of its job.
		id.Launch = job
		id.Step = l.name + "-" + digest(sum, strconv.FormatInt(restarts, 10))[:8]
		if step := env[l.step]; record.CheckID("", step) == nil && job.Run == slurmRun(env) {
			id.Step = step
		}
		if l.lasting {
			id.OnRepeat = wire.NewStep
		}
	} else {
		id.Launch = wire.Launch{Job: l.name + "-" + sum[:10], Run: sum[:16], Attempt: int(restarts) + 1, Step: "0", Reused: l.weak}
		if l.lasting {
			id.OnRepeat = wire.NewRun
		}
		if l.process.depth == 0 && given.Job != "" {
			id.Run = "" // lone commands may be the steps of one job, which only the daemon can tell
		}
	}
	id.Job, id.Step = cmp.Or(given.Job, id.Job), cmp.Or(given.Step, id.Step)
	if given.Run != "" {
		id.Run, id.Reused = given.Run, false
		if l.lasting {
			id.OnRepeat = wire.NewStep
		}
	}
	return id
}

// findLaunch chooses the innermost launcher, since a rank also inherits the variables of those
// around it: mpirun inside a batch job, or torchrun under srun.
func findLaunch(given Given, env environment, self *process) launch {
	var found launch
	for _, k := range kinds() {
		rank, ok := env.number(k.rank)
		if !ok || (k.marker != "" && env[k.marker] == "") {
			continue
		}
		starter := self.firstAncestor(func(p *process) bool { return !k.sameRank(env, p.environ()) })
		if found.process == nil || starter.depth < found.process.depth {
			found = launch{kind: k, rank: rank, process: starter}
		}
	}
	switch {
	case found.process != nil:
		found.process = found.process.pastSubshells()
		found.token, found.weak = found.sharedToken(env, found.process)
	case given.Rank.Known():
		found = launch{kind: kind{name: "exec"}, process: self.firstAncestor(func(p *process) bool { return !p.wraps(self) && !p.isSubshell() })}
	default:
		found = launch{kind: kind{name: "exec"}, process: self}
	}
	byScript := found.name == torch && env["TORCHELASTIC_RUN_ID"] == "" // torchrun always sets it
	ofRun := found.name == run && !given.Rank.Known()                   // one task may run several programs in turn
	found.lasting = found.process != self && !ofRun && (found.token == "" || found.name == pbs || byScript)
	if allHere := env[found.size] != "" && env[found.size] == env[found.localSize]; allHere || found.token == "" {
		found.token, found.weak = found.token+found.process.identity(), false
	}
	return found
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:])
}

// environment holds variables by name.
type environment map[string]string

func parseEnviron(environ []string) environment {
	env := make(environment, len(environ))
	for _, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); name != "" {
			env[name] = value
		}
	}
	return env
}

func (e environment) number(name string) (int64, bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(e[name]), 10, 30)
	if err != nil {
		return 0, false
	}
	return int64(n), true
}

// join returns those of the named variables that are set.
func (e environment) join(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		if value := e[name]; value != "" {
			text.WriteString(name + "=" + value + "\x00")
		}
	}
	return text.String()
}
