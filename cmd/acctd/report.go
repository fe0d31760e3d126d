package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/output/report"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func newReport(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [-j JOB] [--json | --html FILE]",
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
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		selected, err := read.selection(cmd)
		switch {
		case err != nil:
			return err
		case *page == "" && cmd.Flags().Changed("html"):
			return errors.New("--html needs the name of a file")
		case *page != "" && *asJSON:
			return errors.New("give --json or --html, not both")
		}
		if len(selected.Jobs) == 0 && !cmd.Flags().Changed("user") {
			selected.UIDs = []uint32{uint32(os.Getuid())}
		}
		return read.withReader(cmd, g, func(reader store.Reader) error {
			reports, err := report.Read(ctx, reader, selected, record.At(time.Now()))
			switch {
			case err != nil:
				return err
			case len(reports) == 0 && len(selected.Jobs) > 0:
				return fmt.Errorf("no records of job %s; 'acctd jobs' lists what there is", strings.Join(read.jobs, ","))
			case len(reports) == 0:
				return errors.New("no job of yours was found; 'acctd jobs' lists what there is, and -j or --user selects others")
			case *asJSON:
				return report.JSON(cmd.OutOrStdout(), reports)
			case *page == "":
				return report.Text(cmd.OutOrStdout(), reports)
			case *page == "-":
				return report.HTML(ctx, cmd.OutOrStdout(), reader, reports)
			default:
				return report.HTMLFile(ctx, *page, reader, reports)
			}
		})
	}
	return cmd
}
