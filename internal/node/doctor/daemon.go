package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/store"
)

// checkDaemon says whether there is a daemon, and how well it measures its tasks.
func checkDaemon(ctx context.Context, locator *locate.Locator) []Result {
	result := Result{Subject: "daemon"}
	status, err := locator.DaemonStatus(ctx)
	switch {
	case client.Absent(err):
		result.Detail = "none; 'acctd run' measures by itself, and 'acctd exec' only inside it"
	case err != nil:
		result.Detail = err.Error()
		result.Broken = true
	case status.CommitError != "":
		result.Detail = "it cannot store records: " + status.CommitError
		result.Broken = true
	default:
		result.Detail = fmt.Sprintf("acctd %s takes the jobs that name no state directory; its peaks: %s",
			status.Version, status.Level.Source)
		if !status.Level.Samples {
			result.Detail += "; its time in MPI is " + describeSampling(status.Level).Detail
		}
	}
	return []Result{result}
}

// DescribeStatus returns one result for each part of a daemon's status.
func DescribeStatus(s wire.Status) []Result {
	uptime := units.Clock(int64(time.Since(s.Started.Time()).Seconds()))
	interval := time.Duration(s.IntervalMS) * time.Millisecond
	lastPoll := time.Duration(s.PollUS) * time.Microsecond
	peaks := strings.TrimSuffix(fmt.Sprintf("%s: %s", s.Level.Source, s.Level.Reason), ": ")
	results := []Result{
		{Subject: "daemon", Detail: fmt.Sprintf("acctd %s on node %s of cluster %s, pid %d, up %s",
			s.Version, s.Node, s.Cluster, s.PID, uptime)},
		{Subject: "peak memory", Detail: peaks, Fix: s.Level.Fix},
		describeSampling(s.Level),
		{Subject: "tasks", Detail: fmt.Sprintf("%d running; steps: %d; accepted: %d; requests refused: %d",
			s.Tasks, s.Steps, s.AcceptedTasks, s.RefusedRequests)},
		{Subject: "polls", Detail: fmt.Sprintf(
			"every %v; the last took %v; final polls missed: %d; samples dropped: %d",
			interval, lastPoll, s.MissedFinalPolls, s.DroppedSamples)},
		describeDaemonStore(s),
		describeDaemonCgroups(s),
	}
	if s.ReloadError != "" {
		results = append(results, Result{
			Subject: "config",
			Detail:  "the last reload was refused: " + s.ReloadError,
			Fix:     "mend the file, and send SIGHUP again",
		})
	}
	return slices.Concat(results, DescribeSinks(s.Sinks), DescribeLosses(s.Losses))
}

// DescribeLosses returns one result for each kind of loss. They are in the past, so none is broken.
func DescribeLosses(losses []store.Loss) []Result {
	var results []Result
	for _, loss := range losses {
		detail := fmt.Sprintf("%s: times: %d", loss.Kind, loss.Times)
		if loss.Items.Known() {
			detail += "; items: " + loss.Items.String()
		}
		detail += fmt.Sprintf("; the last at %s: %s", loss.Last, loss.Detail)
		results = append(results, Result{Subject: "lost", Detail: detail})
	}
	return results
}

func describeDaemonStore(s wire.Status) Result {
	if s.CommitError == "" {
		return Result{Subject: "store", Detail: s.StateDir}
	}
	return Result{
		Subject: "store",
		Detail:  fmt.Sprintf("%s has taken no record since %s: %s", s.StateDir, s.CommitErrorSince, s.CommitError),
		Fix:     "make room or mend the disk; finished tasks wait, with their cgroups",
		Broken:  true,
	}
}

func describeDaemonCgroups(s wire.Status) Result {
	result := Result{Subject: "cgroups", Detail: fmt.Sprintf("%s; stuck steps: %d", s.Level.Layout, s.StuckSteps)}
	if s.DyingCgroups.Known() {
		result.Detail += "; dying on this host: " + s.DyingCgroups.String()
	}
	return result
}
