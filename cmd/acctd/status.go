package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// askLimit is how long a person waits for the daemon to describe itself.
const askLimit = 5 * time.Second

func newStatus(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how the daemon and its sinks are doing",
		Long: `Show how the daemon and its sinks are doing.

The exit status is 1 if the daemon does not answer or cannot store records. Without a daemon, the
backlog of your own sinks is shown.`,
		Example: "  acctd status\n  acctd status --json | jq .sinks",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := g.askStatus(cmd.Context())
			if client.Absent(err) && !asJSON {
				for _, sink := range g.ownSinks(cmd.Context()) {
					describeSink(sink).print(cmd.OutOrStdout())
				}
			}
			if err != nil {
				return suggestServe(err)
			}
			if asJSON {
				err = json.NewEncoder(cmd.OutOrStdout()).Encode(status)
			} else {
				for _, line := range describeStatus(status) {
					line.print(cmd.OutOrStdout())
				}
			}
			if err == nil && status.CommitError != "" {
				return exitError{status: 1}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write one JSON object")
	return cmd
}

func (g *globals) askStatus(ctx context.Context) (wire.Status, error) {
	daemon, err := g.daemon()
	if err != nil {
		return wire.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	return daemon.Status(ctx)
}

func suggestServe(err error) error {
	if client.Absent(err) {
		return fmt.Errorf("%w; start it with 'acctd serve', or give its --socket", err)
	}
	return err
}

// ownSinks returns the backlog that 'acctd run' has left, if there is any way to tell.
func (g *globals) ownSinks(ctx context.Context) []sinks.Status {
	c, err := g.config()
	if err != nil || len(c.Sinks) == 0 {
		return nil
	}
	records, err := g.openStore(ctx)
	if err != nil {
		return nil
	}
	defer records.Close()
	delivery, err := newDelivery(c, records, nil)
	if err != nil {
		return nil
	}
	return delivery.Status(ctx)
}

func describeStatus(s wire.Status) []diagnosis {
	up := units.Clock(int64(time.Since(s.Started.Time()).Seconds()))
	peak := diagnosis{subject: "peak memory", detail: strings.TrimSuffix(fmt.Sprintf("%s: %s", s.Level.Source, s.Level.Reason), ": "), fix: s.Level.Fix}
	stored := diagnosis{subject: "store", detail: s.StateDir}
	if s.CommitError != "" {
		stored.detail = fmt.Sprintf("%s has taken no record since %s: %s", s.StateDir, s.CommitErrorSince, s.CommitError)
		stored.broken, stored.fix = true, "make room or mend the disk; finished tasks wait, with their cgroups"
	}
	cgroups := diagnosis{subject: "cgroups", detail: fmt.Sprintf("%s; stuck steps: %d", s.Level.Layout, s.StuckSteps)}
	if s.DyingCgroups.Known() {
		cgroups.detail += "; dying on this host: " + s.DyingCgroups.String()
	}
	lines := []diagnosis{
		{subject: "daemon", detail: fmt.Sprintf("acctd %s on node %s of cluster %s, pid %d, up %s", s.Version, s.Node, s.Cluster, s.PID, up)},
		peak,
		{subject: "tasks", detail: fmt.Sprintf("%d running; steps: %d; accepted: %d; requests refused: %d", s.Tasks, s.Steps, s.AcceptedTasks, s.RefusedRequests)},
		{subject: "polls", detail: fmt.Sprintf("every %v; the last took %v; final polls missed: %d; samples dropped: %d",
			time.Duration(s.IntervalMS)*time.Millisecond, time.Duration(s.PollUS)*time.Microsecond, s.MissedFinalPolls, s.DroppedSamples)},
		stored, cgroups,
	}
	if s.ReloadError != "" {
		lines = append(lines, diagnosis{subject: "config", detail: "the last reload was refused: " + s.ReloadError, fix: "mend the file, and send SIGHUP again"})
	}
	for _, sink := range s.Sinks {
		lines = append(lines, describeSink(sink))
	}
	return lines
}

func describeSink(s sinks.Status) diagnosis {
	count := func(n record.Int) string { return cmp.Or(n.String(), "unknown") }
	d := diagnosis{subject: "sink", detail: fmt.Sprintf("%s: backlog of %s: %s; set aside: %s; dropped: %s",
		strings.TrimSuffix(s.Name+" at "+s.Address, " at "), s.Unit, count(s.Backlog), count(s.SetAside), count(s.Dropped))}
	if s.LastRejection != "" {
		d.detail += "; last refused: " + s.LastRejection
	}
	if s.Error != "" {
		d.detail += fmt.Sprintf("; failing since %s: %s", s.FailingSince, s.Error)
		d.fix = "see 'acctd doctor'; the backlog is kept, and delivery is retried"
	}
	return d
}

// diagnoseDaemon says whether there is a daemon, and what its tasks get.
func diagnoseDaemon(ctx context.Context, g *globals) []diagnosis {
	status, err := g.askStatus(ctx)
	switch {
	case client.Absent(err):
		return []diagnosis{{subject: "daemon", detail: "none; 'acctd run' measures by itself, and 'acctd exec' only inside it"}}
	case err != nil:
		return []diagnosis{{subject: "daemon", detail: err.Error(), broken: true}}
	}
	detail := fmt.Sprintf("acctd %s takes the jobs that name no state directory; its peaks: %s", status.Version, status.Level.Source)
	if status.CommitError != "" {
		return []diagnosis{{subject: "daemon", detail: "it cannot store records: " + status.CommitError, broken: true}}
	}
	return []diagnosis{{subject: "daemon", detail: detail}}
}
