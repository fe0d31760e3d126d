package main

import (
	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/output/listing"
)

func newRanks(g *globals) *cobra.Command {
	return asListing(g, &cobra.Command{
		Use:   "ranks [-j JOB[.STEP]] [--json | --csv]",
		Short: "List what each rank used",
		Long: `List what each rank used: those that a launcher such as mpirun or torchrun started inside a task,
and else the task itself. LAUNCH tells the launches of a job apart, and -j takes it in place of a step.

In the table, "-" is unknown and "~" marks an estimate. --json and --csv have every figure.`,
		Example: `  acctd ranks -j 42
  acctd ranks -j 42.ompi-3fa1c2d9   # one launch, on all its nodes
  acctd ranks -j 42 --json | jq 'select(.oom_kills > 0).rank'`,
	}, selection.Ranks, listing.Ranks)
}
