package run

import (
	"context"
	"fmt"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/config"
)

// runWithDaemon runs a job with the daemon as its collector. If no daemon has taken the job, no task
// has run, and the error says why a daemon that exists did not.
func (r Runner) runWithDaemon(
	ctx context.Context, c config.Config, job gather.Job,
) (result gather.Result, taken bool, err error) {
	daemon, err := r.Locator.FindDaemon(ctx)
	if daemon == nil {
		return result, false, err
	}
	collector := &client.RemoteCollector{
		Client: daemon.Client,
		Exact:  r.Peak == gather.PeakExact,
		Warn: func(err error) {
			r.Log.Warn("the job goes on, but its records may be late or incomplete: " + err.Error())
		},
	}
	job.Begun = r.announce(daemon.Client.Socket)
	returnToCgroup := gather.StepAside(ctx)
	result, err = gather.RunWith(ctx, job, collector)
	returnToCgroup()
	if !collector.Begun() {
		return result, false, err
	}
	if len(c.Sinks) > 0 && !daemon.UsesConfig(c.Path) {
		r.Log.Warn(fmt.Sprintf(
			"the daemon has the records, so the sinks in %s do not get them; give --state-dir to use those", c.Path))
	}
	if err == nil {
		r.Finished(daemon.Client, result)
	}
	return result, true, err
}
