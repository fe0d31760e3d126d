package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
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
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), timeout, fmt.Errorf("not finished within %v; raise --timeout", timeout))
			defer cancel()
			options, done := g.standInForDaemon()
			defer done()
			records, gatherer, err := g.openGatherer(ctx, cmd.ErrOrStderr(), options)
			if err != nil {
				return err
			}
			defer records.Close()
			recovery, err := gatherer.Recover(ctx)
			err = errors.Join(err, gatherer.Close())
			if recovery.Finished+recovery.Running > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "acctd: tasks finished: %d; still running: %d\n", recovery.Finished, recovery.Running)
			}
			return errors.Join(err, g.flushSinks(ctx, records, cmd.ErrOrStderr()))
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long to try")
	return cmd
}
