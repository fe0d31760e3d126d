package gather

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/base/users"
	"github.com/acctd/acctd/record"
)

// MaxTasks is the most tasks that one launch may start on a node.
const MaxTasks = 16384

const maxNameBytes = 1024

// Job is a step to launch. Only Command is required.
type Job struct {
	Command []string
	Env     []string // this process's by default
	Dir     string
	// Stdin goes to rank 0, and the other ranks read nothing. All three are this process's by default.
	Stdin, Stdout, Stderr *os.File

	Tasks     int // 1 by default
	FirstRank int // the global rank of the first of them
	// Launcher says that the one task only starts ranks, as mpirun does. Its own rank is null.
	Launcher bool

	ID   string // see [NewJobID] for the default
	Run  string // see [StepSpec] for the default
	Step string // "0" by default
	Name string // the program's by default

	MemLimitBytes int64         // for the memory plus swap of all tasks; 0 is no limit
	TimeLimit     time.Duration // for each attempt; 0 is no limit
	Interval      time.Duration // the gatherer's by default
	// Grace is the time from the signal that ends the job to SIGKILL, 5 s by default. What is left after
	// the last task has ended gets as long, or by default the gatherer's [Options.Grace].
	Grace time.Duration

	// TaskProlog and TaskEpilog are programs that run before and after each task, inside the step.
	// As in Slurm, a prolog's lines "export NAME=value" and "unset NAME" change its task's
	// environment, and a task whose prolog fails is not started.
	TaskProlog, TaskEpilog string

	// If the highest exit code is in RequeueExit, all ranks run again, at most MaxRequeues times.
	// If it is in RequeueExitHold, the step ends as SPECIAL_EXIT.
	RequeueExit, RequeueExitHold []int
	MaxRequeues                  int

	// Signals are passed on to the tasks. SIGINT, SIGTERM, SIGHUP and SIGQUIT cancel the job, as the
	// end of the context does, and a second one kills it.
	Signals <-chan os.Signal
	// Relay is for a program that stands in for the job, as acctd run does. With it the tasks stay in this
	// process's group, as the commands of a shell script do. Without it each has a group of its own.
	Relay Relay
	// Begun is called before each attempt's first task starts, and returns variables to add for the tasks.
	Begun func(StepInfo) (env []string)
}

// Check returns the error that would keep the job from starting, and changes nothing.
// See [StartStatus] for the status to exit with.
func (j Job) Check() error {
	_, err := j.plan()
	return err
}

// plan is a job with its defaults filled in and its programs found.
type plan struct {
	Job
	path           string
	prolog, epilog string
}

func (j Job) plan() (*plan, error) {
	if len(j.Command) == 0 {
		return nil, errors.New("there is no command to run")
	}
	p := &plan{Job: j}
	p.Tasks = cmp.Or(j.Tasks, 1)
	p.Step = cmp.Or(j.Step, "0")
	p.Name = cmp.Or(j.Name, filepath.Base(j.Command[0]))
	p.Stdin = cmp.Or(j.Stdin, os.Stdin)
	p.Stdout = cmp.Or(j.Stdout, os.Stdout)
	p.Stderr = cmp.Or(j.Stderr, os.Stderr)
	if j.ID == "" {
		p.ID = NewJobID()
		p.Run = cmp.Or(j.Run, firstRun())
	}
	if j.Relay == nil {
		p.Relay = noRelay{}
	}
	if j.Env == nil {
		p.Env = os.Environ()
	}
	if err := p.checkValues(); err != nil {
		return nil, err
	}
	var err error
	if p.prolog, err = p.findHook("task prolog", j.TaskProlog); err != nil {
		return nil, err
	}
	if p.epilog, err = p.findHook("task epilog", j.TaskEpilog); err != nil {
		return nil, err
	}
	p.path, err = p.find(j.Command[0])
	return p, err
}

func (p *plan) grace() time.Duration { return cmp.Or(p.Grace, defaultGrace) }

func (p *plan) checkValues() error {
	switch {
	case p.Tasks < 1 || p.Tasks > MaxTasks:
		return fmt.Errorf("%d tasks is outside the limit of 1 to %d on a node", p.Tasks, MaxTasks)
	case p.FirstRank < 0 || p.FirstRank > math.MaxInt32-p.Tasks:
		return fmt.Errorf("the first rank, %d, puts ranks outside 0 to %d", p.FirstRank, math.MaxInt32-1)
	case len(p.Name) > maxNameBytes:
		return fmt.Errorf("the name has %d bytes, and the limit is %d", len(p.Name), maxNameBytes)
	case p.MemLimitBytes < 0 || (p.MemLimitBytes > 0 && p.MemLimitBytes < 1<<20):
		return fmt.Errorf("a memory limit of %d bytes is below the least, 1M", p.MemLimitBytes)
	case p.TimeLimit < 0 || p.Grace < 0 || p.MaxRequeues < 0:
		return errors.New("the time limit, the grace and the number of requeues cannot be negative")
	}
	return cmp.Or(
		record.CheckID("job id", p.ID), record.CheckID("step id", p.Step),
		record.CheckID("run id", cmp.Or(p.Run, "1")),
		units.CheckInterval(cmp.Or(p.Interval, MinInterval)), checkDescriptors(p.Tasks),
	)
}

// find looks a program up as the task would, from its own directory.
func (p *plan) find(program string) (string, error) {
	if p.Dir != "" && !filepath.IsAbs(program) && filepath.Base(program) != program {
		absolute, err := filepath.Abs(filepath.Join(p.Dir, program))
		if err != nil {
			return "", err
		}
		program = absolute
	}
	return launch.LookPath(program)
}

func (p *plan) findHook(kind, program string) (string, error) {
	if program == "" {
		return "", nil
	}
	path, err := p.find(program)
	if err != nil {
		// The error is not wrapped, so that [StartStatus] does not take it for a failure of the command.
		return "", fmt.Errorf("%s: %s", kind, err.Error())
	}
	return path, nil
}

func (p *plan) stepSpec(attempt int) StepSpec {
	spec := StepSpec{
		FirstRank: p.FirstRank, Tasks: p.Tasks, Interval: p.Interval,
		Owner: ProcessNow(os.Getpid()), KillLeftovers: true, Grace: p.Grace, Limit: true,
	}
	spec.JobKey = record.JobKey{
		Job: p.ID, Run: p.Run, Attempt: attempt, UID: uint32(os.Geteuid()), Origin: record.OriginRun,
	}
	spec.Step, spec.Name = p.Step, p.Name
	spec.User = users.Name(spec.UID)
	if p.MemLimitBytes > 0 {
		spec.MemLimitBytes = record.Known(p.MemLimitBytes)
	}
	if p.TimeLimit > 0 {
		spec.TimeLimitMS = record.Known(p.TimeLimit.Milliseconds())
	}
	return spec
}
