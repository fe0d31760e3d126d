package locate

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/acctd/acctd/internal/node/config"
)

// enabledService is the link that "systemctl enable acctd" makes. Unlike /run, it outlives a reboot.
const enabledService = "/etc/systemd/system/multi-user.target.wants/acctd.service"

// expectsDaemon reports whether a daemon should be storing this user's records. It goes by the files that
// a daemon leaves, so that a machine which never had one gets no warning.
func (l *Locator) expectsDaemon() bool {
	c, err := l.Config()
	if err != nil {
		return false
	}
	dir, err := l.StoreDir()
	if err != nil {
		return false
	}
	_, err = os.Stat(filepath.Join(dir, c.Node, "daemon.lock"))
	if err == nil {
		return true
	}
	if c.StateDir != "" && !errors.Is(err, fs.ErrPermission) {
		return false // the configuration names a directory that is not the daemon's, and that is read alone
	}
	return slices.ContainsFunc(daemonTraces(c.Socket), func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
}

// daemonTraces returns the files by which any user can tell that a socket has had a daemon, or is to get one.
func daemonTraces(configuredSocket string) []string {
	socket := cmp.Or(configuredSocket, config.DefaultSocket)
	traces := []string{socket, socket + ".lock"}
	if socket == config.DefaultSocket {
		// These tell of a service that failed before it made its socket, or that has yet to start.
		traces = append(traces, filepath.Dir(socket), enabledService)
	}
	return traces
}
