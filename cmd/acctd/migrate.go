package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/sinks/sqldb"
)

func newMigrate(*globals) *cobra.Command {
	var url string
	cmd := &cobra.Command{
		Use:   "migrate --db URL",
		Short: "Make the tables of the cluster's database, or bring them up to date",
		Long: `Make the tables of the cluster's database, or bring them up to date.

Nodes do this themselves if their user may create tables. Where it may not, run this as the
database's owner: once at the start, and again before upgrading the nodes. Then run the script for
the roles again, so that they cover the new tables.`,
		Example: "  acctd migrate --db postgres://owner@db/acct",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if url == "" {
				return errors.New("give the database with --db URL; a node's own store migrates itself")
			}
			if err := sqldb.Migrate(cmd.Context(), url); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "The tables are up to date.")
			return err
		},
	}
	cmd.Flags().StringVar(&url, "db", "", "the database's `URL` (postgres:// or mysql://)")
	return cmd
}
