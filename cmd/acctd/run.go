package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather"
)

func newRun(g *globals) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a job and record what each rank used",
		Long: `Run a job and record what each rank used.

Each rank runs in a cgroup of its own and sees ACCTD_JOB, ACCTD_STEP, ACCTD_RANK, ACCTD_NTASKS and
ACCTD_ATTEMPT. Standard input goes to rank 0, and the summary to standard error. The exit status is
the highest of the ranks (128+N for signal N), 125 if acctd itself fails, and 126 or 127 if the
command cannot start.`,
		Example: `  acctd run -n 4 -- ./solve input.dat
  acctd run -n 16 --mem 8G --time 2:00:00 --job 42 -- ./solve
  acctd run --requeue-exit 75 --max-requeues 3 -- ./flaky
  acctd run -- mpirun -n 16 acctd exec -- ./app`,
		Annotations:           map[string]string{failureStatus: ""},
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			job, err := f.job(cmd, args)
			if err == nil {
				err = job.Check()
			}
			if err != nil {
				return exitError{gather.StartStatus(err), err}
			}
			signals, stop := notifyForTasks()
			defer stop()
			job.Signals = signals
			result, handed, err := handOff(cmd.Context(), g, &f, job, cmd.ErrOrStderr())
			if !handed {
				result, err = runHere(cmd.Context(), g, &f, job, cmd.ErrOrStderr())
			}
			if err != nil {
				return exitError{gather.StartStatus(err), err}
			}
			if result.Status != 0 {
				return exitError{status: result.Status}
			}
			return nil
		},
	}
	f.register(cmd)
	return cmd
}

// notifyForTasks catches the signals that a launcher passes on. One that was ignored at the start,
// as under nohup, stays ignored, for the tasks too.
func notifyForTasks() (signals chan os.Signal, stop func()) {
	passedOn := []os.Signal{
		syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGTSTP, syscall.SIGCONT,
	}
	signals = make(chan os.Signal, 16)
	signal.Notify(signals, slices.DeleteFunc(passedOn, signal.Ignored)...)
	// A closed standard error must not kill us between a task's end and its record.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	return signals, func() { signal.Stop(signals) }
}

// runHere runs a job with a gatherer of its own.
func runHere(ctx context.Context, g *globals, f *runFlags, job gather.Job, stderr io.Writer) (gather.Result, error) {
	records, gatherer, err := g.openGatherer(ctx, stderr, gather.Options{Interval: job.Interval, Peak: f.peak, Tasks: job.Tasks, Dedicated: true})
	if err != nil {
		return gather.Result{}, err
	}
	defer records.Close()
	defer g.deliverBeside(ctx, records, stderr)()

	// What an earlier run left is finished beside the job, and never before it.
	recovery, stopRecovery := context.WithCancel(ctx)
	defer stopRecovery()
	var background errgroup.Group
	background.Go(func() error {
		if _, err := gatherer.Recover(recovery); err != nil && recovery.Err() == nil {
			warn(stderr, err.Error())
		}
		return nil
	})

	socket, stopServing := serveRanks(ctx, gatherer, records, stderr)
	job.Begun = announceStep(socket, stderr)
	result, err := gatherer.Run(ctx, job)
	stopServing()
	defer time.AfterFunc(recoveryPatience, stopRecovery).Stop()
	if err != nil {
		stopRecovery()
	}
	_ = background.Wait()
	err = errors.Join(err, gatherer.Close())
	if !f.quiet && err == nil {
		summarize(ctx, stderr, records, result)
	}
	return result, err
}

// recoveryPatience is how long a finished run waits for the recovery of an earlier one.
const recoveryPatience = 20 * time.Second
