package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/output/importer"
)

func newImport(g *globals) *cobra.Command {
	var encoding string
	cmd := &cobra.Command{
		Use:   "import FILE...",
		Short: "Add task records from JSON Lines or CSV",
		Long: `Add the task records that "acctd tasks --json" or "--csv" wrote, also after a spreadsheet has saved them.

Each row needs job, step, rank, node and start. Either all files are imported or none is, and a task
that is there already is left as it is. "-" is standard input. A row may have up to 1 MiB.`,
		Example: `  acctd import 42.csv
  ssh n1 acctd tasks -j 42 --json | acctd import -
  acctd import --encoding windows-1252 from-excel.csv`,
		Args: func(_ *cobra.Command, files []string) error {
			if len(files) == 0 {
				return errors.New("name a file to import, or - for standard input")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, files []string) error {
			ctx, giveUp := context.WithCancelCause(cmd.Context())
			defer giveUp(nil)
			settings, err := g.config()
			if err != nil {
				return err
			}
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
			if err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			defer visible.Close()
			count, err := importer.Import{
				Options: importer.Options{Cluster: settings.Cluster, UID: uint32(os.Getuid()), Encoding: encoding},
				Into:    into, Visible: visible, Stdin: cmd.InOrStdin(), Stderr: cmd.ErrOrStderr(),
			}.Run(ctx, files)
			if err != nil {
				return fmt.Errorf("nothing imported: %w", cmp.Or(context.Cause(ctx), err))
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "tasks imported: %d, already present: %d\n",
				count.Added, count.Present)
			return err
		},
	}
	cmd.Flags().StringVar(&encoding, "encoding", "",
		"`name` of the encoding of files with no byte order mark; UTF-8 by default")
	return cmd
}
