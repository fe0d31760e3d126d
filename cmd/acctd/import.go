package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/base/users"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/node/maintain"
	"github.com/acctd/acctd/internal/output/importer"
	"github.com/acctd/acctd/store"
)

func newImport(g *globals) *cobra.Command {
	var encoding, url string
	cmd := &cobra.Command{
		Use:   "import FILE...",
		Short: "Add records from JSON Lines, CSV or sacct",
		Long: `Add the task records that "acctd tasks --json" or "--csv" wrote, also after a spreadsheet has saved them,
or the jobs that "sacct -P" lists.

A row of acctd's needs job, step, rank, node and start. Either all files are imported or none is, and a task or job
that is there already is left as it is. "-" is standard input. A row may have up to 1 MiB.`,
		Example: `  acctd import 42.csv
  ssh n1 acctd tasks -j 42 --json | acctd import -
  acctd import --encoding windows-1252 from-excel.csv
  acctd import --db postgres://owner@db/acct sacct-2025.txt`,
		Args: func(_ *cobra.Command, files []string) error {
			if len(files) == 0 {
				return errors.New("name a file to import, or - for standard input")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, files []string) error {
			settings, err := g.config()
			if err != nil {
				return err
			}
			var count store.Imported
			fill := func(ctx context.Context, into *store.Store, visible store.Reader) (err error) {
				count, err = importer.Import{
					Options: importer.Options{Cluster: settings.Cluster, UID: uint32(os.Getuid()), UIDOf: users.UID, Encoding: encoding},
					Into:    into, Visible: visible, Scratch: cmd.Flags().Changed("db"), Stdin: cmd.InOrStdin(), Stderr: cmd.ErrOrStderr(),
				}.Run(ctx, files)
				return err
			}
			if cmd.Flags().Changed("db") {
				err = maintain.ImportToDatabase(cmd.Context(), url, fill)
			} else {
				err = importToStore(cmd, g, fill)
			}
			if err != nil {
				return fmt.Errorf("nothing imported: %w", err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "tasks imported: %d, already present: %d\n", count.Added, count.Present)
			return err
		},
	}
	cmd.Flags().StringVar(&url, "db", "", "import into the cluster's database at `URL`, with its owner's login")
	cmd.Flags().StringVar(&encoding, "encoding", "",
		"`name` of the encoding of files with no byte order mark; UTF-8 by default")
	return cmd
}

func importToStore(cmd *cobra.Command, g *globals, fill func(context.Context, *store.Store, store.Reader) error) error {
	ctx, giveUp := context.WithCancelCause(cmd.Context())
	defer giveUp(nil)
	into, err := g.openStore(ctx)
	if err != nil {
		return err
	}
	defer into.Close()
	// A store that cannot be read may hold a task's measured record, which an imported one could hide.
	visible, err := g.OpenReader(ctx, "", locate.Gaps{
		NoDaemon: func(gap error) { warn(cmd.ErrOrStderr(), gap.Error()) },
		LeftOut:  giveUp,
	})
	if err == nil {
		defer visible.Close()
		err = fill(ctx, into, visible)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
