package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/output/report"
	"github.com/acctd/acctd/record"
)

func newOutliers(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "outliers [-j JOB[.STEP]] [--json]",
		Short: "Name the ranks and nodes that differ from the rest, and since when",
		Long: `Compare the ranks of each step, running or finished, on memory, CPU time, bytes read and written,
elapsed time and OOM kills. Times count from the start of the step.`,
		Example: `  acctd outliers -j 42        # every step of job 42
  acctd outliers -j 42.0      # one step
  acctd outliers --json       # one line per finding, for all jobs`,
		Args:              selectsByFlag,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	read := addSelectionFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "write one line of JSON per finding")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		selected, err := read.selection(cmd)
		if err != nil {
			return err
		}
		return read.withRecords(cmd, g, func(reader *locate.Records) error {
			if *asJSON {
				return report.OutliersJSON(cmd.Context(), cmd.OutOrStdout(), reader, selected, record.At(time.Now()))
			}
			steps, err := report.Outliers(cmd.Context(), cmd.OutOrStdout(), reader, selected, record.At(time.Now()))
			if err == nil && steps == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "acctd: no steps found")
			}
			return err
		})
	}
	return cmd
}
