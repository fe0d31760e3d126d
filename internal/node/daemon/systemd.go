package daemon

import (
	"context"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/acctd/acctd/internal/node/client"
)

// notify does nothing unless systemd asked for it.
func notify(state string) { _, _ = systemd.SdNotify(false, state) }

func notifyReloading() { notify(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec()) }

// reportToSystemd feeds the watchdog for as long as the daemon answers on its own socket. A full disk
// or a dead sink does not stop that, since a restart would cure neither.
func (d *daemon) reportToSystemd(ctx context.Context) {
	notify(systemd.SdNotifyReady)
	defer notify(systemd.SdNotifyStopping)
	limit, _ := systemd.SdWatchdogEnabled(false)
	for ticks := time.Tick(limit / 3); ; { // without a watchdog it never ticks
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		asking, cancel := context.WithTimeout(ctx, limit)
		_, err := client.Client{Socket: d.config.Load().Socket}.Hello(asking)
		cancel()
		if err == nil {
			d.gatherer.Health() // takes the lock of every step, and so hangs if one is stuck
			notify(systemd.SdNotifyWatchdog)
		} else if ctx.Err() == nil {
			d.log.Error("the daemon cannot reach itself, so the watchdog is not fed", "error", err)
		}
	}
}
