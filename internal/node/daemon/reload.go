package daemon

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"sync/atomic"

	"github.com/acctd/acctd/internal/base/users"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/daemon/logoutput"
	"github.com/acctd/acctd/internal/node/daemon/systemd"
)

// load reads a configuration, and returns it with the access rules that follow from it.
func load(read func() (config.Config, error)) (config.Config, rules, error) {
	c, err := read()
	if err != nil {
		return c, rules{}, err
	}
	c.Socket = cmp.Or(c.Socket, config.DefaultSocket)
	operators, err := lookUpGroup(c.OperatorGroup)
	return c, rules{
		private:               os.Geteuid() != 0, // only root can move and read other users' processes
		operatorGIDs:          operators,
		maxConnectionsPerUser: c.MaxConnectionsPerUser,
		maxTasksPerUser:       c.MaxTasksPerUser,
	}, err
}

// reloader holds the configuration that is in force, and replaces it when it is signalled.
type reloader struct {
	read      func() (config.Config, error)
	logOutput *logoutput.Output
	log       *slog.Logger
	apply     func(*config.Config, rules) error // to all parts but the log

	config  atomic.Pointer[config.Config]
	failure atomic.Pointer[string] // why the last reload failed, if it did
}

func newReloader(
	first config.Config, read func() (config.Config, error),
	logOutput *logoutput.Output, log *slog.Logger, apply func(*config.Config, rules) error,
) *reloader {
	r := &reloader{read: read, logOutput: logOutput, log: log, apply: apply}
	r.config.Store(&first)
	return r
}

// current returns the configuration that is in force, which the caller must not change.
func (r *reloader) current() *config.Config { return r.config.Load() }

// lastError says why the last reload failed. It is empty if that succeeded, or there was none.
func (r *reloader) lastError() string {
	if failure := r.failure.Load(); failure != nil {
		return *failure
	}
	return ""
}

// run reloads at each signal, until ctx ends.
func (r *reloader) run(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			systemd.WhileReloading(r.reloadOrKeep)
		}
	}
}

func (r *reloader) reloadOrKeep() {
	err := r.reload()
	if err == nil {
		r.failure.Store(nil)
		return
	}
	// The signal may have come from logrotate, which needs the file reopened all the same.
	old := r.current()
	_ = r.logOutput.Reopen(old.LogFile, old.Level())
	r.log.Error("reload failed; the old configuration stays", "error", err)
	r.failure.Store(new(err.Error()))
}

// reload applies all that can change in a running daemon, or nothing.
func (r *reloader) reload() error {
	c, rules, err := load(r.read)
	if err != nil {
		return err
	}
	needRestart := keepStartupKeys(&c, r.current())
	if err := r.logOutput.Reopen(c.LogFile, c.Level()); err != nil {
		return err
	}
	if err := r.apply(&c, rules); err != nil {
		return err
	}
	r.config.Store(&c)
	r.log.Info("reloaded", "file", c.Path, "interval", c.Interval.Duration, "log_level", c.LogLevel)
	if len(needRestart) > 0 {
		r.log.Warn("some changes need a restart, which running tasks outlive", "keys", needRestart)
	}
	return nil
}

// keepStartupKeys gives the keys that only a restart changes their old values, and names those that differed.
func keepStartupKeys(c, old *config.Config) []string {
	var changed []string
	keepOld(&changed, "cluster", &c.Cluster, old.Cluster)
	keepOld(&changed, "node", &c.Node, old.Node)
	keepOld(&changed, "state_dir", &c.StateDir, old.StateDir)
	keepOld(&changed, "socket", &c.Socket, old.Socket)
	keepOld(&changed, "peak", &c.Peak, old.Peak)
	keepOld(&changed, "sampling", &c.Sampling, old.Sampling)
	keepOld(&changed, "log_format", &c.LogFormat, old.LogFormat)
	keepOld(&changed, "metrics_address", &c.MetricsAddress, old.MetricsAddress)
	keepOld(&changed, "backlog_size", &c.BacklogSize, old.BacklogSize)
	keepOld(&changed, "database_url_file", &c.DatabaseURLFile, old.DatabaseURLFile)
	keepOld(&changed, "sink", &c.Sinks, old.Sinks)
	return changed
}

// keepOld restores one key's old value, and adds the key to changed if it had another.
func keepOld[T any](changed *[]string, key string, value *T, old T) {
	if !reflect.DeepEqual(*value, old) {
		*changed = append(*changed, key)
		*value = old
	}
}

// lookUpGroup returns the gid that operator_group means, if it is set.
func lookUpGroup(name string) ([]uint32, error) {
	if name == "" {
		return nil, nil
	}
	gid, found := users.GID(name)
	if !found {
		return nil, fmt.Errorf("operator_group: neither /etc/group nor getent knows a group %q; give its number", name)
	}
	return []uint32{gid}, nil
}
