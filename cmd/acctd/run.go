package main

import (
	"syscall"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/relay"
	"github.com/acctd/acctd/internal/node/run"
	"github.com/acctd/acctd/store"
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
  acctd run -- mpirun -n 16 ./solve`,
		Annotations:           map[string]string{passesStatusOn: ""},
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			job, err := f.job(cmd, args)
			if err == nil {
				err = job.Check()
			}
			if err != nil {
				return exitError{gather.StartStatus(err), err}
			}
			ctx, stderr := cmd.Context(), cmd.ErrOrStderr()
			signals := relay.New(ctx)
			defer signals.Close()
			job.Relay = signals
			result, err := run.Runner{
				Locator:   &g.Locator,
				Peak:      f.peak,
				Log:       warningLog(stderr),
				StepBegun: func(step gather.StepInfo) { showNotices(stderr, step) },
				Finished: func(records store.Reader, result gather.Result) {
					if !f.quiet {
						summarize(ctx, stderr, records, result)
					}
				},
			}.Run(ctx, job)
			if err != nil {
				return exitError{gather.StartStatus(err), err}
			}
			if run.Interrupted(result) {
				relay.DieBy(syscall.SIGINT)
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
