package main

import (
	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/output/listing"
)

func newGPUs(g *globals) *cobra.Command {
	return asListing(g, &cobra.Command{
		Use:   "gpus [-j JOB[.STEP]] [--json | --csv]",
		Short: "List which rank used which GPU",
		Long: `List one row for each rank and each GPU that it used. The figures are those of the rank on all its GPUs.

In the table, "-" is unknown and "~" marks a sampled peak.`,
		Example: "  acctd gpus -j 42",
	}, selection.GPUs, listing.GPUs)
}
