package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/maintain"
)

func newFlush(g *globals) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "flush",
		Short: "Finish what a killed acctd left, and deliver the backlog",
		Long: `Finish what a killed acctd left, and deliver the backlog.

Tasks that have ended get their records, and their cgroups are removed. Tasks that still run, live
runs and other nodes are left alone. The exit status is 0 only if every record and sample reached its sinks.`,
		Example: "  acctd flush\n  acctd flush --timeout 5m",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if timeout <= 0 {
				return fmt.Errorf("--timeout: %v is not above zero", timeout)
			}
			tooSlow := fmt.Errorf("not finished within %v; raise --timeout", timeout)
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), timeout, tooSlow)
			defer cancel()
			stderr := cmd.ErrOrStderr()
			return maintain.Flush(ctx, &g.Locator, warningLog(stderr), func(r gather.Recovery) {
				if r.Finished+r.Running > 0 {
					fmt.Fprintf(stderr, "acctd: tasks finished: %d; still running: %d\n", r.Finished, r.Running)
				}
			})
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long to try")
	return cmd
}
