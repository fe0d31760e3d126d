package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/doctor"
	"github.com/acctd/acctd/internal/output/listing"
)

func newDoctor(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say how well this host can measure, why, and how to do better",
		Long: `Say how well this host can measure, why, and how to do better.

The exit status is 1 if something is broken. A lower level of measurement is not.`,
		Example: "  acctd doctor\n  acctd doctor --config /etc/acctd/acctd.toml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			results, err := doctor.Examine(cmd.Context(), &g.Locator)
			if err != nil {
				return err
			}
			broken := false
			for result := range results {
				printResults(cmd.OutOrStdout(), result)
				broken = broken || result.Broken
			}
			if broken {
				return exitError{status: 1}
			}
			return nil
		},
	}
}

// printResults prints a line for each result, and below it the fix, if there is one.
func printResults(w io.Writer, results ...doctor.Result) {
	for _, result := range results {
		verdict := "ok"
		if result.Broken {
			verdict = "FAIL"
		} else if result.Fix != "" {
			verdict = "note"
		}
		fmt.Fprintf(w, "%-4s  %-12s %s\n", verdict, listing.Text(result.Subject), listing.Text(result.Detail))
		if result.Fix != "" {
			fmt.Fprintf(w, "%-18s fix: %s\n", "", listing.Text(result.Fix))
		}
	}
}
