package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/output/sacct"
)

func newAcct(g *globals) *cobra.Command {
	var options sacct.Options
	var source readFlags
	cmd := &cobra.Command{
		Use:   "acct",
		Short: "List jobs and steps with sacct's flags and fields",
		Long: `List jobs and steps as Slurm's sacct does. A link to acctd named sacct runs this command.

Without -j or -S it covers today. A field that acctd does not record prints empty.
SACCT_FORMAT and SLURM_TIME_FORMAT apply.`,
		Example: `  acctd acct -j 42 -o JobID,State,Elapsed,MaxRSS,MaxRSSTask,MaxRSSNode
  acctd acct -X -s F,OOM -S now-7days -E now    # last week's failures
  acctd acct -nP --units=G -o JobID,ReqMem,MaxRSS`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cmd.OutOrStdout()
			if options.HelpFormat {
				return sacct.HelpFormat(out)
			}
			if options.Version {
				_, err := fmt.Fprintln(out, "acctd", version())
				return err
			}
			report, err := sacct.New(&options, sacct.Environment{
				Now: time.Now(), UID: uint32(os.Getuid()), Getenv: os.Getenv,
				Warn: func(err error) { fmt.Fprintln(cmd.ErrOrStderr(), "acctd:", err) },
			})
			if err != nil {
				return err
			}
			return source.withRecords(cmd, g, func(reader *locate.Records) error {
				return report.Write(cmd.Context(), out, reader)
			})
		},
	}
	source.addDatabaseFlag(cmd)
	options.AddFlags(cmd.Flags())
	return cmd
}
