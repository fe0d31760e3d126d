package main

import (
	"context"
	"fmt"
	"iter"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/output/top"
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
			source := func(ctx context.Context) ([]top.Step, error) {
				ctx, cancel := context.WithTimeout(ctx, locate.AskTimeout)
				defer cancel()
				steps, err := topSteps(daemon.Live(ctx))
				if err != nil {
					return nil, suggestServe(err)
				}
				return top.Select(steps, query), nil
			}
			return table.Show(cmd.Context(), os.Stdin, cmd.OutOrStdout(), every, source)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&selection.jobs, "job", "j", nil,
		"show only `JOB[.STEP]`; a list with commas selects several")
	flags.StringVar((*string)(&table.Order), "sort", string(top.ByRank),
		"`order` of each step's ranks: rank, rss or cpu")
	flags.String("interval", "1s", "`time` between redraws")
	return cmd
}

// topSteps collects the daemon's answer as the records that package top takes.
func topSteps(answer iter.Seq2[gather.LiveStep, error]) ([]top.Step, error) {
	var steps []top.Step
	for live, err := range answer {
		if err != nil {
			return nil, err
		}
		step := top.Step{Step: live.Step, Now: live.Now}
		for _, task := range live.Tasks {
			if len(task.Ranks) == 0 {
				step.Tasks = append(step.Tasks, top.Task{Task: task.Task, Now: task.Now})
			}
			for _, rank := range task.Ranks {
				step.Tasks = append(step.Tasks, top.Task{Task: rank.Rank.Task, Now: rank.Now})
			}
		}
		steps = append(steps, step)
	}
	return steps, nil
}
