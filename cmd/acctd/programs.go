package main

import (
	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/output/listing"
)

func newPrograms(g *globals) *cobra.Command {
	return asListing(g, &cobra.Command{
		Use:   "programs [-j JOB[.STEP]] [--json | --csv]",
		Short: "List what each program of a script or pipeline used",
		Long: `List what each program used, one row per name and task. The rows appear when the task has ended.

MAXRSS is the peak of the program's largest run, and CPU is the time of all its runs.`,
		Example: `  acctd programs -j 42
  acctd programs -j 42 --json | jq -s 'max_by(.max_rss_bytes).name'`,
	}, selection.Programs, listing.Programs)
}
