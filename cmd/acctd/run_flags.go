package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/node/run"
	"github.com/acctd/acctd/record"
)

// runFlags are the flags of acctd run. Those that need no parsing are set directly in the job.
type runFlags struct {
	gather.Job
	mem, time, interval string
	grace               string
	requeue, hold       string
	peak                gather.PeakMode
	quiet               bool
}

func (f *runFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SetInterspersed(false) // Flags after the program's name are the program's, even without "--".
	flags.IntVarP(&f.Tasks, "ntasks", "n", 1,
		fmt.Sprintf("`number` of ranks on this node, at most %d", gather.MaxTasks))
	flags.IntVar(&f.FirstRank, "first-rank", 0, "global `rank` of the first of them")
	flags.StringVar(&f.ID, "job", "", "job `id`; by default one that is unique across nodes")
	flags.StringVar(&f.Run, "run", "", "`id` of this use of the job id; give all nodes of a job the same one")
	flags.StringVar(&f.Step, "step", "0", "step `id`")
	flags.StringVar(&f.Name, "name", "", "`name` of the step; by default the program's")
	flags.StringVar(&f.mem, "mem", "", "cap on the memory plus swap of all ranks; a bare `size` is MiB")
	flags.StringVar(&f.time, "time", "", "time `limit`: minutes, MM:SS, HH:MM:SS, D-HH:MM:SS, or a span such as 90s")
	flags.StringVar(&f.grace, "grace", "5s",
		"`time` from the signal that ends the job to SIGKILL; a bare number is seconds")
	flags.StringVar(&f.interval, "interval", "1s", "`time` between polls")
	flags.StringVar((*string)(&f.peak), "peak", string(gather.PeakAuto),
		"peak memory `mode`: auto, exact (or refuse to start) or estimate")
	flags.StringVar(&f.TaskProlog, "task-prolog", "", "`program` to run before each rank")
	flags.StringVar(&f.TaskEpilog, "task-epilog", "", "`program` to run after each rank")
	flags.StringVar(&f.requeue, "requeue-exit", "",
		"run all ranks again if the highest exit code is in this `list`, such as 1-9,18")
	flags.StringVar(&f.hold, "requeue-exit-hold", "",
		"end as SPECIAL_EXIT if the highest exit code is in this `list`")
	flags.IntVar(&f.MaxRequeues, "max-requeues", 5, "most `times` to run again")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "print no summary")
}

// job returns the job that the flags and arguments describe.
func (f *runFlags) job(cmd *cobra.Command, args []string) (gather.Job, error) {
	job := f.Job
	if len(args) == 0 {
		return job, errors.New("there is no command to run; for example: acctd run -n 4 -- ./solve")
	}
	if job.Tasks < 1 {
		return job, fmt.Errorf("-n: %d tasks is outside the limit of 1 to %d on a node", job.Tasks, gather.MaxTasks)
	}
	job.Command = args
	job.Launcher = job.Tasks == 1 && run.IsLauncher(args)
	// An empty value is more likely an unset variable than a wish for the default.
	for _, name := range []string{"job", "run", "step"} {
		if flag := cmd.Flag(name); flag.Changed {
			if err := record.CheckID(name+" id", flag.Value.String()); err != nil {
				return job, err
			}
		}
	}
	return job, cmp.Or(
		parseFlag(cmd, "mem", &job.MemLimitBytes, units.ParseSize),
		parseFlag(cmd, "time", &job.TimeLimit, units.ParseLimit),
		parseFlag(cmd, "grace", &job.Grace, parseGrace),
		parseFlag(cmd, "interval", &job.Interval, parseInterval),
		parseFlag(cmd, "requeue-exit", &job.RequeueExit, units.ParseExitList),
		parseFlag(cmd, "requeue-exit-hold", &job.RequeueExitHold, units.ParseExitList),
		f.peak.Check(),
	)
}

// parseGrace takes a bare number as seconds, as Slurm's KillWait does.
func parseGrace(text string) (time.Duration, error) {
	grace, err := time.ParseDuration(text)
	if err != nil {
		grace, err = time.ParseDuration(text + "s")
	}
	if err != nil || grace < 0 || grace > 24*time.Hour {
		return 0, fmt.Errorf("%.40q is not a time from 0 to 24h, such as 30 or 2m", text)
	}
	return max(grace, time.Millisecond), nil // in a job, 0 stands for the default
}
