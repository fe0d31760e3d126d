package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/internal/output/overview"
	"github.com/acctd/acctd/record"
)

func newUsage(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage --by user|account|partition|name|node|job [--since TIME] [--until TIME] [--sort KEY] [--json | --csv | --html FILE]",
		Short: "Set the hours that jobs were given against those that they used",
		Long: `Add up allocated and used CPU, memory and GPU hours. A job that crosses an edge of the period counts for its
part in it. A job whose use is unknown is counted apart, and never as idle.`,
		Example: `  acctd usage --by user --since 2026-01-01 --until 2026-02-01 --sort waste
  acctd usage --by job --user alice --sort mem_waste | head
  acctd usage --by account --since now-30days --html month.html`,
		Args:              selectsByFlag,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	read, chosenFormat := addSelectionFlags(cmd), addFormatFlags(cmd)
	by := cmd.Flags().String("by", "user", "group the jobs by `KEY`: "+strings.Join(usage.Groupings(), ", "))
	sortKey := cmd.Flags().String("sort", "", "put the largest first, by `KEY`: waste, mem_waste, gpu_waste, or a key of --json")
	page := cmd.Flags().String("html", "", "write a self-contained page to `FILE` instead; - is standard output")
	_ = cmd.RegisterFlagCompletionFunc("by", completeNames(usage.Groupings))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		selected, selectionErr := read.selection(cmd)
		format, formatErr := chosenFormat()
		order, sortErr := overview.Order(*sortKey, usage.By(*by))
		switch err := cmp.Or(selectionErr, formatErr, sortErr); {
		case err != nil:
			return err
		case !slices.Contains(usage.Groupings(), *by):
			return fmt.Errorf("--by: %.40q is not one of %s", *by, strings.Join(usage.Groupings(), ", "))
		case cmd.Flags().Changed("html") && (*page == "" || format != listing.Table):
			return errors.New("--html needs the name of a file, and goes with neither --json nor --csv")
		}
		request := &usage.Request{Selection: *selected, By: usage.By(*by), Overview: *page != ""}
		return read.withRecords(cmd, g, func(records *locate.Records) (err error) {
			var totals *usage.Totals
			if records.Cluster != nil {
				totals, err = records.Cluster.Usage(cmd.Context(), request)
			} else {
				totals, err = usage.Read(cmd.Context(), records, request, record.At(time.Now()))
			}
			if err != nil {
				return err
			}
			if order != nil {
				slices.SortStableFunc(totals.Rows, order)
			}
			if len(totals.Rows) == 0 && format == listing.Table {
				warn(cmd.ErrOrStderr(), "no jobs found"+records.Hint())
			}
			if *page == "" {
				return overview.Usage(cmd.OutOrStdout(), format, request.By, totals)
			}
			var html bytes.Buffer
			if err := overview.Page(cmd.Context(), &html, records, request.By, totals); err != nil {
				return err
			}
			return writePage(cmd, *page, html.Bytes())
		})
	}
	return cmd
}
