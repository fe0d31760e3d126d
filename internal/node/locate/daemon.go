package locate

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/wire"
)

// AskTimeout is how long a person waits for the daemon to describe itself or its running steps.
const AskTimeout = 5 * time.Second

// Client returns a client for the daemon's socket. It does not check that a daemon listens there.
func (l *Locator) Client() (client.Client, error) {
	if l.Socket != "" {
		return client.Client{Socket: l.Socket}, nil
	}
	c, err := l.Config()
	return client.Client{Socket: cmp.Or(c.Socket, config.DefaultSocket)}, err
}

// DaemonStatus asks the daemon how it is doing. If there is none, the error is [client.Absent].
func (l *Locator) DaemonStatus(ctx context.Context) (wire.Status, error) {
	daemon, err := l.Client()
	if err != nil {
		return wire.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	return daemon.Status(ctx)
}

// Daemon is a daemon that has answered, and that stores this user's records.
type Daemon struct {
	Client client.Client
	Hello  wire.Hello
}

// UsesConfig reports whether the daemon has read the configuration file at path.
func (d *Daemon) UsesConfig(path string) bool { return samePath(path, d.Hello.Config) }

// FindDaemon returns the daemon that stores this user's records. It returns nil if no daemon runs,
// or if the user has chosen a state directory, which asks for records to be stored there. A state
// directory in the configuration file is such a choice too, unless it is the daemon's own.
func (l *Locator) FindDaemon(ctx context.Context) (*Daemon, error) {
	daemon, _, err := l.askDaemon(ctx)
	return daemon, err
}

// askDaemon is [Locator.FindDaemon]. If it goes without a daemon because none answered, unasked says why.
func (l *Locator) askDaemon(ctx context.Context) (_ *Daemon, unasked, err error) {
	if l.StateDir != "" {
		return nil, nil, nil
	}
	c, err := l.Config()
	if err != nil {
		return nil, nil, err
	}
	daemon, err := l.Client()
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, client.StartDeadline)
	defer cancel()
	hello, err := daemon.Hello(ctx)
	hasOwnStore := c.StateDir != "" && (err != nil || !samePath(c.StateDir, hello.StateDir))
	if hasOwnStore || client.Absent(err) {
		return nil, err, nil
	}
	if err != nil {
		return nil, nil, err
	}
	return &Daemon{Client: daemon, Hello: hello}, nil, nil
}

func samePath(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return a == b || (errFirst == nil && errSecond == nil && os.SameFile(first, second))
}
