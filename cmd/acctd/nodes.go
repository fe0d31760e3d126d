package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/internal/output/overview"
)

func newNodes(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nodes [--json | --csv]",
		Short: "Show each node's last contact, version, level of peaks, backlog and losses",
		Long: `Show what each node's daemon last told the cluster's database. It exits 1 if a node is stopped, silent or unwell.
Operators also see the nodes whose tasks were the slow ones in job after job.`,
		Example: `  acctd nodes
  acctd nodes --json | jq -r 'select(.state != "ok").node'`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var source readFlags
	source.addDatabaseFlag(cmd)
	list := cmd.Flags().String("node", "", "select these `nodes`, such as n[01-04],gpu1")
	chosenFormat := addFormatFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var selected selection.Selection
		format, err := chosenFormat()
		if err := cmp.Or(err, selected.SelectNodes(*list)); err != nil {
			return err
		}
		return source.withRecords(cmd, g, func(records *locate.Records) error {
			if records.Cluster == nil {
				return errors.New("only the cluster's database knows the nodes" + records.Hint())
			}
			all, err := records.Cluster.Nodes(cmd.Context(), nodes.Request{WithPaces: true})
			if err != nil {
				return err
			}
			all = slices.DeleteFunc(all, func(n nodes.Node) bool { return !selected.HasNode(n.Node) })
			if err := overview.Nodes(cmd.OutOrStdout(), format, all, time.Now()); err != nil {
				return err
			}
			return verdictOn(all)
		})
	}
	return cmd
}

func verdictOn(all []nodes.Node) error {
	var bad []string
	for i := range all {
		if all[i].State != nodes.Well {
			bad = append(bad, all[i].Node)
		}
	}
	switch {
	case len(all) == 0:
		return errors.New("no such node has sent a heartbeat; a daemon does so to each SQL sink")
	case len(bad) > 0:
		return fmt.Errorf("stopped, silent or unwell: %s; run 'acctd status' there", listing.Text(hostlist.Fold(bad)))
	}
	return nil
}
