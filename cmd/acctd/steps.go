package main

import (
	"context"
	"iter"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func newSteps(g *globals) *cobra.Command {
	return asListing(g, &cobra.Command{
		Use:   "steps [-j JOB[.STEP]] [--json | --csv]",
		Short: "List what each step used on each node",
		Long: `List what each step used, one row per step and node.

MAXRSS is the most that the step's tasks held at one instant, which is what --mem must cover.
In the table, "-" is unknown and "~" marks an estimate.`,
		Example: `  acctd steps -j 42
  acctd steps -j 42.0 --json | jq .max_rss_bytes`,
	}, func(ctx context.Context, r store.Reader, q record.Query) iter.Seq2[record.Step, error] {
		return r.Steps(ctx, q)
	}, listing.Steps)
}
