package daemon

import (
	"context"
	"reflect"

	"github.com/acctd/acctd/internal/node/config"
)

func (d *daemon) reloadOnSignal(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.options.Reloads:
		}
		notifyReloading()
		if err := d.reload(); err != nil {
			// The signal may have come from logrotate, which needs the file reopened all the same.
			_ = d.logbook.apply(&d.config.Load().Daemon)
			d.log.Error("reload failed; the old configuration stays", "error", err)
			d.reloadError.Store(new(err.Error()))
		} else {
			d.reloadError.Store(nil)
		}
		notify("READY=1")
	}
}

// reload applies all that can change in a running daemon, or nothing.
func (d *daemon) reload() error {
	c, rules, err := load(d.options.Load)
	if err != nil {
		return err
	}
	fixed := keepFixed(&c, d.config.Load())
	if err := d.logbook.apply(&c.Daemon); err != nil {
		return err
	}
	if err := d.gatherer.SetInterval(c.Interval.Duration); err != nil {
		return err
	}
	d.rules.Store(&rules)
	d.users.byUID.Clear()
	d.config.Store(&c)
	select {
	case d.retainNow <- struct{}{}:
	default:
	}
	d.log.Info("reloaded", "file", c.Path, "interval", c.Interval.Duration, "log_level", c.LogLevel)
	if len(fixed) > 0 {
		d.log.Warn("some changes need a restart, which running tasks outlive", "keys", fixed)
	}
	return nil
}

// keepFixed gives the keys that only a restart changes their old values, and names those that differed.
func keepFixed(c, old *config.Config) (changed []string) {
	for _, key := range []struct {
		name     string
		new, old *string
	}{
		{"cluster", &c.Cluster, &old.Cluster}, {"node", &c.Node, &old.Node}, {"state_dir", &c.StateDir, &old.StateDir},
		{"socket", &c.Socket, &old.Socket}, {"peak", &c.Peak, &old.Peak}, {"log_format", &c.LogFormat, &old.LogFormat},
		{"metrics_address", &c.MetricsAddress, &old.MetricsAddress},
	} {
		if *key.new != *key.old {
			changed, *key.new = append(changed, key.name), *key.old
		}
	}
	if c.BacklogSize != old.BacklogSize {
		changed, c.BacklogSize = append(changed, "backlog_size"), old.BacklogSize
	}
	if !reflect.DeepEqual(c.Sinks, old.Sinks) {
		changed, c.Sinks = append(changed, "sink"), old.Sinks
	}
	return changed
}
