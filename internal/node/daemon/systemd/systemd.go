// Package systemd tells systemd how the daemon is doing. It does nothing unless systemd has asked for
// that, through the environment.
package systemd

import (
	"context"
	"log/slog"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

func notify(state string) { _, _ = daemon.SdNotify(false, state) }

// Report says that the daemon is ready, and that it is stopping once ctx ends. In between it feeds
// systemd's watchdog each time that check succeeds. If check fails or hangs, systemd restarts the daemon.
func Report(ctx context.Context, log *slog.Logger, check func(context.Context) error) {
	notify(daemon.SdNotifyReady)
	defer notify(daemon.SdNotifyStopping)
	timeout, _ := daemon.SdWatchdogEnabled(false)
	ticks := time.Tick(timeout / 3) // without a watchdog the timeout is 0, and this never ticks
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		checking, cancel := context.WithTimeout(ctx, timeout)
		err := check(checking)
		cancel()
		if err == nil {
			notify(daemon.SdNotifyWatchdog)
		} else if ctx.Err() == nil {
			log.Error("the daemon cannot reach itself, so the watchdog is not fed", "error", err)
		}
	}
}

// WhileReloading calls reload, and tells systemd before and after, so that "systemctl reload" waits for it.
func WhileReloading(reload func()) {
	notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
	reload()
	notify(daemon.SdNotifyReady)
}
