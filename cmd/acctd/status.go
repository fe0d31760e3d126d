package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/doctor"
	"github.com/acctd/acctd/internal/node/maintain"
)

func newStatus(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how the daemon and its sinks are doing",
		Long: `Show how the daemon and its sinks are doing.

The exit status is 1 if the daemon does not answer or cannot store records. Without a daemon, the
backlog and the losses of your own store are shown.`,
		Example: "  acctd status\n  acctd status --json | jq .sinks",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := g.DaemonStatus(cmd.Context())
			if client.Absent(err) && !asJSON {
				backlog, losses := maintain.OwnStatus(cmd.Context(), &g.Locator)
				printResults(cmd.OutOrStdout(), append(doctor.DescribeSinks(backlog), doctor.DescribeLosses(losses)...)...)
			}
			if err != nil {
				return suggestServe(err)
			}
			if asJSON {
				err = json.NewEncoder(cmd.OutOrStdout()).Encode(status)
			} else {
				printResults(cmd.OutOrStdout(), doctor.DescribeStatus(status)...)
			}
			if err == nil && status.CommitError != "" {
				return exitError{status: 1}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write one JSON object")
	return cmd
}

// suggestServe adds the remedy to an error that means that no daemon runs.
func suggestServe(err error) error {
	if client.Absent(err) {
		return fmt.Errorf("%w; start it with 'acctd serve', or give its --socket", err)
	}
	return err
}
