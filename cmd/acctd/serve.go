package main

import (
	"cmp"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/daemon"
	"github.com/acctd/acctd/internal/node/delivery"
	"github.com/acctd/acctd/internal/node/destination"
)

func newServe(g *globals) *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the node's daemon",
		Long: `Run the node's daemon, which measures the tasks of 'acctd exec', 'acctd run' and the Slurm plugin.

It listens on ` + config.DefaultSocket + `. SIGHUP reloads the configuration and reopens the log.
SIGTERM stops it; running tasks go on, and the next daemon picks them up.`,
		Example: `  acctd serve
  acctd serve --check --config /etc/acctd/acctd.toml
  acctd serve --socket /tmp/my.sock --state-dir ~/records --interval 250ms`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			load := func() (config.Config, error) {
				c, err := g.DaemonConfig()
				if err == nil {
					err = parseFlag(cmd, "interval", &c.Interval.Duration, parseInterval)
				}
				return c, err
			}
			if check {
				return checkDaemon(cmd, load)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			reloads := make(chan os.Signal, 1)
			signal.Notify(reloads, syscall.SIGHUP)
			signal.Ignore(syscall.SIGPIPE) // A log that has lost its reader must not end the daemon.
			return daemon.Run(ctx, daemon.Options{
				Version: version(), Load: load, Deliver: delivery.New, Reloads: reloads, Stderr: cmd.ErrOrStderr(),
			})
		},
	}
	cmd.Flags().String("interval", "1s", "`time` between polls; overrides the configuration")
	cmd.Flags().BoolVar(&check, "check", false, "check the configuration and exit")
	return cmd
}

// checkDaemon is acctd serve --check.
func checkDaemon(cmd *cobra.Command, load func() (config.Config, error)) error {
	c, err := daemon.Check(load)
	if err == nil {
		err = destination.Validate(c.Sinks)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: ok; socket %s, state directory %s, sinks: %d\n",
		cmp.Or(c.Path, "the defaults"), c.Socket, c.StateDir, len(c.Sinks))
	return err
}
