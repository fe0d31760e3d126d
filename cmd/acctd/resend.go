package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/maintain"
	"github.com/acctd/acctd/record"
)

func newResend(g *globals) *cobra.Command {
	var span maintain.Span
	cmd := &cobra.Command{
		Use:   "resend --since DATE [--until DATE] [--sink NAME]",
		Short: "Send a span of time to the sinks again",
		Long: `Send the sinks again what this node's store holds of a span of time, as after a server has lost data.

A database gets the records and histories, and keeps any better record that it has. InfluxDB gets each
task's history, which has at most 512 samples, and no totals of steps. A sink in Slurm's format is sent
to only if --sink names it: its points are differences, so send it only a span that it has lost.`,
		Example: `  acctd resend --since 2026-01-01
  acctd resend --since 2026-01-01T06:00 --until 2026-01-01T09:00 --sink graphs`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			parse := func(text string) (record.Time, error) {
				date, err := parseDate(text)
				return record.At(date), err
			}
			err := cmp.Or(parseFlag(cmd, "since", &span.Since, parse), parseFlag(cmd, "until", &span.Until, parse))
			switch {
			case err != nil:
				return err
			case !span.Since.Known():
				return errors.New("say what to send with --since DATE, such as --since 2026-01-01")
			case span.Until.Max(span.Since) != span.Until && span.Until.Known():
				return errors.New("--until is before --since")
			}
			counts, err := maintain.Resend(cmd.Context(), &g.Locator, span, func(name string) {
				warn(cmd.ErrOrStderr(), "sink "+name+" is left out, since it takes differences; name it with --sink")
			})
			for _, count := range counts {
				fmt.Fprintf(cmd.OutOrStdout(), "%s: %s sent: %d\n", count.Name, count.Unit, count.Sent)
				if count.Refused > 0 {
					err = errors.Join(err, fmt.Errorf("sink %s refused %d of them", count.Name, count.Refused))
				}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.String("since", "", "a `DATE` such as 2026-01-01 or 2026-01-01T06:00, in local time unless it has a zone")
	flags.String("until", "", "the `DATE` at which the span ends; now by default")
	flags.StringArrayVar(&span.Sinks, "sink", nil, "`name` of a sink, as 'acctd status' shows it; may be repeated")
	return cmd
}
