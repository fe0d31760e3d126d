package main

import (
	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/output/listing"
)

func newSteps(g *globals) *cobra.Command {
	return asListing(g, &cobra.Command{
		Use:   "steps [-j JOB[.STEP]] [--json | --csv]",
		Short: "List what each step used on each node",
		Long: `List what each step used, one row per step and node.

MAXRSS is the most that the step's tasks held at one instant. --mem must cover more: see acctd report.
In the table, "-" is unknown and "~" marks an estimate.`,
		Example: `  acctd steps -j 42
  acctd steps -j 42.0 --json | jq .max_rss_bytes`,
	}, selection.Steps, listing.Steps)
}
