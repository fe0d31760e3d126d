package config

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"time"

	"github.com/acctd/acctd/internal/base/units"
)

// DefaultSocket is where the daemon listens unless it is told otherwise.
const DefaultSocket = "/run/acctd/acctd.sock"

// Daemon holds the keys of acctd serve.
type Daemon struct {
	Interval Duration `toml:"interval"`
	Peak     string   `toml:"peak"`     // auto, exact or estimate
	Sampling bool     `toml:"sampling"` // of the time inside MPI and OpenMP

	LogLevel  string `toml:"log_level"`  // debug, info, warn or error
	LogFormat string `toml:"log_format"` // text or json
	LogFile   string `toml:"log_file"`   // empty for standard error

	OperatorGroup         string `toml:"operator_group"` // a name or number; its members read all records
	MaxConnectionsPerUser int    `toml:"max_connections_per_user"`
	MaxTasksPerUser       int    `toml:"max_tasks_per_user"`

	RetentionAge  Duration `toml:"retention_age"`  // 0 for no limit
	RetentionSize Size     `toml:"retention_size"` // 0 for no limit

	MetricsAddress string `toml:"metrics_address"` // empty for no metrics
	MetricsPerTask bool   `toml:"metrics_per_task"`
}

func daemonDefaults() Daemon {
	return Daemon{
		Interval: Duration{time.Second}, Peak: "auto", Sampling: true,
		LogLevel: "info", LogFormat: "text",
		MaxConnectionsPerUser: 1024, MaxTasksPerUser: 4096,
		RetentionAge: Duration{90 * 24 * time.Hour}, RetentionSize: Size{2 * units.GiB},
	}
}

// Level returns LogLevel as slog knows it.
func (d *Daemon) Level() slog.Level {
	var level slog.Level
	_ = level.UnmarshalText([]byte(d.LogLevel)) // check has refused any other word
	return level
}

func (d *Daemon) check(dir string) error {
	d.LogFile = absolute(dir, d.LogFile)
	for _, key := range []struct {
		name string
		err  error
	}{
		{"interval", units.CheckInterval(d.Interval.Duration)},
		{"peak", choose(&d.Peak, "auto", "exact", "estimate")},
		{"log_level", choose(&d.LogLevel, "debug", "info", "warn", "error")},
		{"log_format", choose(&d.LogFormat, "text", "json")},
		{"max_connections_per_user", checkPositive(d.MaxConnectionsPerUser)},
		{"max_tasks_per_user", checkPositive(d.MaxTasksPerUser)},
		{"metrics_address", checkListenAddress(d.MetricsAddress)},
	} {
		if key.err != nil {
			return fmt.Errorf("%s: %w", key.name, key.err)
		}
	}
	return nil
}

func checkPositive(n int) error {
	if n < 1 {
		return errors.New("must be at least 1")
	}
	return nil
}

func checkListenAddress(address string) error {
	if address == "" {
		return nil
	}
	_, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return fmt.Errorf(`%.80q is not a host and port, such as "127.0.0.1:9464"`, address)
	}
	return nil
}
