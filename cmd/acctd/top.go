package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/internal/output/top"
	"github.com/acctd/acctd/record"
)

func newTop(g *globals) *cobra.Command {
	var table top.Table
	selection := readFlags{duplicates: true}
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch the running jobs and ranks of this node",
		Long: `Watch the running jobs and ranks of this node, as the daemon sees them.

The keys r, m and c sort by rank, memory and CPU, and q quits. If the output is not a terminal, the
table is printed once, and CPU% is the average since each task began.`,
		Example: "  acctd top\n  acctd top -j 42 --sort rss | head",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			every := time.Second
			if err := parseFlag(cmd, "interval", &every, parseInterval); err != nil {
				return err
			}
			if !table.Order.Valid() {
				return fmt.Errorf("--sort: %.40q is not one of rank, rss, cpu", table.Order)
			}
			query, err := selection.query()
			if err != nil {
				return err
			}
			daemon, err := g.daemon()
			if err != nil {
				return err
			}
			look := func(ctx context.Context) (steps []gather.LiveStep, _ error) {
				ctx, cancel := context.WithTimeout(ctx, askLimit)
				defer cancel()
				for live, err := range daemon.Live(ctx) {
					if err != nil {
						return nil, suggestServe(err)
					}
					steps = append(steps, live)
				}
				return selectLive(steps, query), nil
			}
			if out := cmd.OutOrStdout(); listing.IsTerminal(out) && os.Getenv("TERM") != "dumb" {
				return table.Show(cmd.Context(), os.Stdin, out.(*os.File), every, look)
			}
			return table.Print(cmd.Context(), cmd.OutOrStdout(), look)
		},
	}
	cmd.Flags().StringArrayVarP(&selection.jobs, "job", "j", nil, "show only `JOB[.STEP]`; a list with commas selects several")
	cmd.Flags().StringVar((*string)(&table.Order), "sort", string(top.ByRank), "`order` of each step's ranks: rank, rss or cpu")
	cmd.Flags().String("interval", "1s", "`time` between redraws")
	return cmd
}

// selectLive keeps the steps that a listing would.
func selectLive(steps []gather.LiveStep, query record.Query) []gather.LiveStep {
	runs := schema.Runs{}
	for i := range steps {
		runs.Add(steps[i].Step.JobKey, steps[i].Step.Start, steps[i].Step.JobRaw)
	}
	plan := schema.NewPlan(query, runs)
	return slices.DeleteFunc(steps, func(live gather.LiveStep) bool { return !plan.Selects(&live.Step.StepKey) })
}
