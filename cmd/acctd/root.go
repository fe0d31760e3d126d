package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/store"
)

// globals holds the flags that every command takes, and finds what they point to.
type globals struct{ locate.Locator }

func (g *globals) config() (config.Config, error)                      { return g.Config() }
func (g *globals) daemon() (client.Client, error)                      { return g.Client() }
func (g *globals) openStore(ctx context.Context) (*store.Store, error) { return g.OpenStore(ctx) }

func newRoot() *cobra.Command {
	var g globals
	root := &cobra.Command{
		Use:   "acctd",
		Short: "Tell what each rank of a job really used",
		Example: `  acctd run -- mpirun -n 4 ./solve   # run four ranks and show what each used
  acctd ranks                        # show the records again
  acctd doctor                       # see how well this host can measure`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	flags := root.PersistentFlags()
	flags.StringVar(&g.StateDir, "state-dir", os.Getenv("ACCTD_STATE_DIR"),
		"`directory` that holds the records (ACCTD_STATE_DIR)")
	flags.StringVar(&g.ConfigPath, "config", os.Getenv("ACCTD_CONFIG"), "configuration `file` (ACCTD_CONFIG)")
	flags.StringVar(&g.Socket, "socket", os.Getenv("ACCTD_SOCKET"), "`path` of the daemon's socket (ACCTD_SOCKET)")
	for _, command := range []func(*globals) *cobra.Command{
		newRanks,
		newPrograms,
		newGPUs,
		newHistory,
		newTasks,
		newSteps,
		newJobs,
		newAcct,
		newOutliers,
		newReport,
		newUsage,
		newNodes,
		newCompare,
		newImport,
		newPrune,
		newMigrate,
		newRun,
		newExec,
		newServe,
		newStatus,
		newTop,
		newFlush,
		newResend,
		newDoctor,
		newVersion,
	} {
		root.AddCommand(command(&g))
	}
	addCompletions(root, &g)
	return root
}
