package main

import (
	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/output/listing"
)

func newJobs(g *globals) *cobra.Command {
	return asListing(g, &cobra.Command{
		Use:   "jobs [-j JOB] [--json | --csv]",
		Short: "List what each job used on each node",
		Long: `List what each job used, one row per attempt and node.

MAXRSS is the most that the job held at one instant: steps that ran in turn do not add up.
In the table, "-" is unknown and "~" marks an estimate.`,
		Example: `  acctd jobs
  acctd jobs -j 123                # with the members of an array, such as 123_4
  acctd jobs -j 42 --duplicates    # every run that used this id`,
	}, selection.Jobs, listing.Jobs)
}
