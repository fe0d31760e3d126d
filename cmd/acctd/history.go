package main

import (
	"context"
	"iter"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/store"
)

func newHistory(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history -j JOB[.STEP] [--ranks] [--json | --csv]",
		Short: "List the samples of each task over time",
		Long: `List the stored samples, one row for each task and poll. Counters and peaks run from the task's start,
and a long history is thinned. --since and --until select samples too.`,
		Example: `  acctd history -j 42 --csv > 42.csv   # for a notebook
  acctd history -j 42 --ranks --json   # the ranks that mpirun started`,
	}
	ofRanks := cmd.Flags().Bool("ranks", false, "list the ranks that were found inside tasks, in place of the tasks")
	return asListing(g, cmd, func(ctx context.Context, r store.Reader, s *selection.Selection) iter.Seq2[selection.Sample, error] {
		s.FoundRanks = *ofRanks
		return selection.Samples(ctx, r, s)
	}, listing.Samples)
}
