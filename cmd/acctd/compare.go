package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/comparison"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/node/sitesacct"
	"github.com/acctd/acctd/internal/output/compare"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

func newCompare(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compare [-j JOB[.STEP]] [--json]",
		Short: "Set acctd's figures beside sacct's, and say why they differ",
		Long: `Run Slurm's sacct, and set its MaxRSS, CPU time and bytes read and written beside acctd's, for each
step that Slurm ran. Without -j it covers the recent steps that acctd has records of, and ends with a summary.`,
		Example: `  acctd compare                 # the last 24 hours
  acctd compare -j 42           # every step of job 42
  acctd compare --since 2026-01-31 --json | jq 'select(.max_rss_bytes.verdict == "unexplained")'`,
		Args:              selectsByFlag,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	read := addReadFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "write one line of JSON per step")
	cmd.Flags().String("since", "", "without -j, cover the steps that ran since `DATE`; by default the last 24 hours")
	cmd.Flags().String("slurm-interval", "30s", "the `time` between Slurm's polls, as in JobAcctGatherFrequency")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		query, err := read.query()
		since, interval := time.Now().Add(-24*time.Hour), 30*time.Second
		err = cmp.Or(err,
			parseFlag(cmd, "since", &since, parseDate), parseFlag(cmd, "slurm-interval", &interval, parseInterval))
		if err != nil {
			return err
		}
		write, asked := compare.Tables, "of job "+strings.Join(read.jobs, ",")
		switch {
		case len(query.Jobs) == 0:
			query.Since = record.At(since)
			write, asked = compare.Survey, "since "+since.Format(time.DateTime)
		case cmd.Flag("since").Changed:
			return errors.New("give either -j or --since")
		}
		if *asJSON {
			write = compare.JSON
		}
		sacct, err := sitesacct.Find(cmd.Context())
		if err != nil {
			return err
		}
		return read.withRecords(cmd, g, func(reader *locate.Records) error {
			comparer := comparison.Comparer{Records: reader, Sacct: sacct.Steps, Interval: interval}
			found := false
			err := write(cmd.OutOrStdout(), listing.NoteAny(comparer.Steps(cmd.Context(), query), &found))
			if err == nil && !found {
				return fmt.Errorf("no records from Slurm %s; read them on a node that ran the job, or with --db", asked)
			}
			return err
		})
	}
	return cmd
}
