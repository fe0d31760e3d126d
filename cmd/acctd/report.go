package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/output/report"
	"github.com/acctd/acctd/record"
)

func newReport(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [-j JOB] [--json | --brief | --html FILE] [--wait TIME]",
		Short: "Show how a job went and what to request next time",
		Long: `Show a job's CPU and memory efficiency, the spread across its ranks, its outliers, OOM kills and
steady growth, and the memory, CPUs and time to request next time.

Without -j it shows your last job. An array gets one report, and so do all your jobs of a --name.`,
		Example: `  acctd report                           # your last job
  acctd report -j 900                    # a job, or all members of an array
  acctd report --name align --json | jq .advice
  acctd report -j 42 --html job42.html   # one page with charts, which works offline`,
		Args:              selectsByFlag,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	read := addSelectionFlags(cmd)
	page := cmd.Flags().String("html", "", "write a self-contained page to `FILE` instead; - is standard output")
	asJSON := cmd.Flags().Bool("json", false, "write one line of JSON for each job or sweep")
	brief := cmd.Flags().Bool("brief", false, "write only a few lines, as for the end of a job's output")
	wait := cmd.Flags().Duration("wait", 0, "wait up to this `time`, such as 10s, for the job to end and all its records to arrive")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		selected, err := read.selection(cmd)
		switch {
		case err != nil:
			return err
		case *page == "" && cmd.Flags().Changed("html"):
			return errors.New("--html needs the name of a file")
		case *page != "" && (*asJSON || *brief), *asJSON && *brief:
			return errors.New("give only one of --json, --brief and --html")
		}
		if len(selected.Jobs) == 0 && !cmd.Flags().Changed("user") {
			selected.UIDs = []uint32{uint32(os.Getuid())}
		}
		return read.withRecords(cmd, g, func(reader *locate.Records) error {
			reports, settled, err := awaitReports(ctx, reader, selected, *wait)
			switch {
			case err != nil:
			case len(reports) == 0 && len(selected.Jobs) > 0:
				err = fmt.Errorf("no records of job %s; 'acctd jobs' lists what there is%s", strings.Join(read.jobs, ","), reader.Hint())
			case len(reports) == 0:
				err = errors.New("no job of yours was found; -j or --user selects others" + reader.Hint())
			case *asJSON:
				err = report.JSON(cmd.OutOrStdout(), reports)
			case *brief:
				err = report.Brief(cmd.OutOrStdout(), reports)
			case *page == "":
				err = report.Text(cmd.OutOrStdout(), reports)
			default:
				var html bytes.Buffer
				if err = report.HTML(ctx, &html, reader, reports); err == nil {
					err = writePage(cmd, *page, html.Bytes())
				}
			}
			if err == nil && *wait > 0 && !settled {
				return exitError{status: statusIncomplete}
			}
			return err
		})
	}
	return cmd
}

// awaitReports reads ever less often, until the jobs have ended and are whole or the time is up.
func awaitReports(
	ctx context.Context, records *locate.Records, selected *selection.Selection, wait time.Duration,
) (_ []report.Report, settled bool, _ error) {
	var heartbeats report.Heartbeats
	if records.Cluster != nil {
		heartbeats = records.Cluster.Nodes
	}
	deadline := time.Now().Add(wait)
	for pause := 200 * time.Millisecond; ; pause = min(pause*3/2, 10*time.Second) {
		reports, err := report.Read(ctx, records, selected, record.At(time.Now()))
		settled = len(reports) > 0 && report.CheckWhole(ctx, reports, heartbeats)
		if err != nil || settled || !time.Now().Before(deadline) {
			return reports, settled, err
		}
		select {
		case <-ctx.Done():
			return nil, false, ctx.Err()
		case <-time.After(min(pause, time.Until(deadline))):
		}
	}
}

// writePage takes a page that is whole, so that a failure leaves an older file as it was.
func writePage(cmd *cobra.Command, path string, html []byte) error {
	if path == "-" {
		_, err := cmd.OutOrStdout().Write(html)
		return err
	}
	if err := os.WriteFile(path, html, 0o666); err != nil {
		return fmt.Errorf("cannot write the page: %w", err)
	}
	return nil
}
