package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/maintain"
	"github.com/acctd/acctd/store"
)

func newPrune(g *globals) *cobra.Command {
	var date, url string
	cmd := &cobra.Command{
		Use:   "prune --before DATE",
		Short: "Delete old records",
		Long: `Delete the finished records that ended before a date, with their histories, from this node's
store or from the cluster's database. A record that a sink has yet to take stays in the store.`,
		Example: `  acctd prune --before 2026-01-01
  acctd prune --before 2026-01-01T06:00:00Z --db postgres://owner@db/acct`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			before, err := parseBefore(date)
			if err != nil {
				return err
			}
			var pruned store.Pruned
			// An empty --db, as from an unset variable in a script, must not prune the node's store.
			if cmd.Flags().Changed("db") {
				pruned, err = maintain.PruneDatabase(cmd.Context(), url, before)
			} else {
				pruned, err = maintain.PruneStore(cmd.Context(), &g.Locator, before)
			}
			if err == nil || pruned != (store.Pruned{}) {
				fmt.Fprintf(cmd.OutOrStdout(), "Deleted %d task and %d step records.\n", pruned.Tasks, pruned.Steps)
			}
			if pruned.Undelivered > 0 {
				fmt.Fprintf(cmd.OutOrStdout(),
					"Kept %d that a sink does not have yet; see 'acctd status' and 'acctd flush'.\n",
					pruned.Undelivered)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&date, "before", "",
		"a `DATE` such as 2026-01-01 or 2026-01-01T06:00, in local time unless it has a zone")
	cmd.Flags().StringVar(&url, "db", "", "prune the cluster's database at `URL` (postgres:// or mysql://)")
	return cmd
}

func parseBefore(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, errors.New("say what to delete with --before DATE, such as --before 2026-01-01")
	}
	before, err := parseDate(text)
	if err != nil {
		return before, fmt.Errorf("--before: %w", err)
	}
	return before, nil
}

func parseDate(text string) (time.Time, error) {
	plain := strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	layouts := []string{
		time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", time.RFC3339,
	}
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, plain, time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a date; write 2026-01-31 or 2026-01-31T06:00", text)
}
