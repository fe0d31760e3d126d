package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/exec"
	"github.com/acctd/acctd/record"
)

func newExec(g *globals) *cobra.Command {
	var rank exec.Rank
	var number int64
	cmd := &cobra.Command{
		Use:   "exec [flags] -- COMMAND [ARG...]",
		Short: "Put one rank of any launcher under accounting",
		Long: `Put one rank of any launcher under accounting.

The rank, job and step come from the variables of Open MPI, MPICH, PMI, Slurm, torchrun, Flux or
PBS, or from the flags. The records go to the 'acctd run' around the launcher, or else to the node's
daemon. With neither, the command still runs, after a warning.

It ends as the command did. The exit status is 125 for a bad flag, and 126 or 127 if the command
cannot start.`,
		Example: `  mpirun -n 16 acctd exec -- ./app
  acctd run -- mpirun -n 16 acctd exec -- ./app       # needs no daemon
  torchrun --nproc-per-node 4 --no-python acctd exec -- python train.py
  for i in 0 1 2 3; do acctd exec --job sweep --rank $i -- ./app $i & done; wait`,
		Annotations:           map[string]string{passesStatusOn: ""},
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("there is no command to run; for example: mpirun -n 16 acctd exec -- ./app")
			}
			// An empty value is more likely an unset variable than a wish for the default.
			for _, name := range []string{"job", "run", "step"} {
				if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
					return fmt.Errorf("--%s is empty", name)
				}
			}
			if cmd.Flag("rank").Changed {
				rank.Given.Rank = record.Known(number)
			}
			if err := rank.Check(); err != nil {
				return err
			}
			rank.Command = args
			rank.Daemon = g.Client
			rank.SkipRun = cmd.Flag("socket").Changed
			rank.Warn = func(err error) { warn(cmd.ErrOrStderr(), err.Error()) }
			status, err := rank.Run(cmd.Context())
			if status != 0 || err != nil {
				return exitError{status, err}
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // Flags after the program's name are the program's, even without "--".
	flags.StringVar(&rank.Given.Job, "job", "", "job `id`; by default the scheduler's, or one made from the launch")
	flags.StringVar(&rank.Given.Step, "step", "", "step `id`; by default 0, or inside a job one made from the launch")
	flags.Int64Var(&number, "rank", 0, "global `rank`; by default the launcher's")
	flags.StringVar(&rank.Given.Run, "run", "",
		"`id` of this use of the job id; give the same one to launches that belong together")
	flags.StringVar(&rank.Name, "name", "", "`name` of the step; by default the program's")
	return cmd
}
