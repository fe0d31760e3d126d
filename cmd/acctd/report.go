package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/output/report"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func newReport(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report -j JOB [--html FILE]",
		Short: "Show how a job went and what to request next time",
		Long: `Show a job's CPU and memory efficiency, the spread across its ranks, its outliers, OOM kills and
steady growth, and the --mem and --cpus-per-task to request next time.`,
		Example: `  acctd report -j 42
  acctd report -j 42 --html job42.html   # one page with charts, which works offline`,
		Args:              selectsByFlag,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	read := addReadFlags(cmd)
	page := cmd.Flags().String("html", "", "write a self-contained page to `FILE` instead; - is standard output")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		query, err := read.query()
		if err != nil {
			return err
		}
		if len(query.Jobs) == 0 {
			return errors.New("name a job with -j JOB; 'acctd jobs' lists them")
		}
		if *page == "" && cmd.Flags().Changed("html") {
			return errors.New("--html needs the name of a file")
		}
		return read.withReader(cmd, g, func(reader store.Reader) error {
			jobs, err := report.Read(ctx, reader, query, record.At(time.Now()))
			if err != nil {
				return err
			}
			if len(jobs) == 0 {
				asked := strings.Join(read.jobs, ",")
				return fmt.Errorf("no records of job %s; 'acctd jobs' lists what there is", asked)
			}
			switch *page {
			case "":
				return report.Text(cmd.OutOrStdout(), jobs)
			case "-":
				return report.HTML(ctx, cmd.OutOrStdout(), reader, jobs)
			default:
				return report.HTMLFile(ctx, *page, reader, jobs)
			}
		})
	}
	return cmd
}
