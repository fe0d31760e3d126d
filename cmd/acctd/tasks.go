package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/store"
)

func newTasks(g *globals) *cobra.Command {
	return asListing(g, &cobra.Command{
		Use:   "tasks [-j JOB[.STEP]] [--json | --csv]",
		Short: "List what each task used",
		Long: `List what each task used, one row per task and attempt. For the ranks inside a task, see acctd ranks.

In the table, "-" is unknown and "~" marks an estimate. --json and --csv have every figure.`,
		Example: `  acctd tasks                        # all that you may read
  acctd tasks -j 42.0                # step 0 of job 42
  acctd tasks -j 42 --csv > 42.csv   # for a spreadsheet, or for acctd import
  acctd tasks -j 42 --json | jq 'select(.oom_kills > 0).rank'`,
	}, selection.Tasks, listing.Tasks)
}

// selectsByFlag refuses arguments, which are usually a job id that lacks its -j.
func selectsByFlag(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes no argument %.70q; select a job with -j", cmd.Name(), args[0])
	}
	return nil
}

// asListing gives a command the flags and the work that all listings share.
func asListing[T any](
	g *globals, cmd *cobra.Command,
	read func(context.Context, store.Reader, *selection.Selection) iter.Seq2[T, error],
	write func(io.Writer, listing.Format, iter.Seq2[T, error]) error,
) *cobra.Command {
	flags := addSelectionFlags(cmd)
	chosenFormat := addFormatFlags(cmd)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Args = selectsByFlag
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		format, formatErr := chosenFormat()
		selected, err := flags.selection(cmd)
		if err := cmp.Or(formatErr, err); err != nil {
			return err
		}
		return flags.withRecords(cmd, g, func(reader *locate.Records) error {
			found := false
			err := write(cmd.OutOrStdout(), format, listing.NoteAny(read(cmd.Context(), reader, selected), &found))
			if !found && format == listing.Table {
				fmt.Fprintf(cmd.ErrOrStderr(), "acctd: no %s found%s\n", cmd.Name(), hintFor(selected, reader))
			}
			return err
		})
	}
	return cmd
}

// addFormatFlags returns a function that tells the format, once the flags have been parsed.
func addFormatFlags(cmd *cobra.Command) func() (listing.Format, error) {
	asJSON := cmd.Flags().Bool("json", false, "write JSON Lines")
	asCSV := cmd.Flags().Bool("csv", false, "write CSV")
	return func() (listing.Format, error) {
		switch {
		case *asJSON && *asCSV:
			return 0, fmt.Errorf("give --json or --csv, not both; see '%s --help'", cmd.CommandPath())
		case *asJSON:
			return listing.JSON, nil
		case *asCSV:
			return listing.CSV, nil
		}
		return listing.Table, nil
	}
}

// hintFor is for a job that was asked for by its id, and may have run on other nodes.
func hintFor(selected *selection.Selection, records *locate.Records) string {
	if len(selected.Jobs) == 0 {
		return ""
	}
	return records.Hint()
}
