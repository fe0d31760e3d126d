// Package config reads acctd's configuration file strictly: an unknown key or a bad value is an error
// that names the key. Its table of sink types says which keys each type has, and what sink they describe.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// SitePath is the file of the daemon, and of users who have none of their own.
const SitePath = "/etc/acctd/acctd.toml"

// Config is the content of a configuration file, with defaults for what it leaves out.
type Config struct {
	Cluster  string `toml:"cluster"`
	Node     string `toml:"node"`
	StateDir string `toml:"state_dir"` // empty for the default
	Socket   string `toml:"socket"`    // empty for the default
	Daemon
	Database

	Sinks       []Sink `toml:"sink"`
	BacklogSize Size   `toml:"backlog_size"` // of the samples that wait for a sink

	// Path is the file that was read. It is empty if there was none.
	Path string `toml:"-"`
	// Withheld says what the site's file holds that is not for this user, and why.
	Withheld []string `toml:"-"`
}

// defaults returns the values of the keys that a file leaves out.
func defaults() Config {
	return Config{Cluster: "local", Node: hostName(), Daemon: daemonDefaults(), Database: databaseDefaults(), BacklogSize: Size{256 * units.MiB}}
}

// check returns the first bad value, in an error that starts with its key. Relative paths start at dir.
func (c *Config) check(dir string) error {
	if err := record.CheckID("the name", c.Cluster); err != nil {
		return fmt.Errorf("cluster: %w", err)
	}
	if err := record.CheckID("the name", c.Node); err != nil {
		return fmt.Errorf("node: %w", err)
	}
	c.StateDir = absolute(dir, c.StateDir)
	c.Socket = absolute(dir, c.Socket)
	if err := c.Daemon.check(dir); err != nil {
		return err
	}
	if err := c.Database.check(dir); err != nil {
		return err
	}
	if c.BacklogSize.Bytes < units.MiB {
		return errors.New("backlog_size: must be at least 1M")
	}
	return checkSinks(c.Sinks, dir)
}

// Load reads the file at path. With an empty path it reads the user's own file, or else the site's,
// and gives the defaults if there is neither. It reads no secret.
func Load(path string) (Config, error) {
	if path != "" {
		return loadFile(path)
	}
	own := ""
	if dir, err := os.UserConfigDir(); err == nil {
		own = filepath.Join(dir, "acctd", "acctd.toml")
	}
	return loadDefault(own, SitePath, os.Geteuid() == 0)
}

func loadDefault(own, site string, isRoot bool) (Config, error) {
	// A home that cannot be entered, as after su or under root squashing, counts as having no file.
	if _, err := os.Lstat(own); err == nil {
		return loadFile(own)
	}
	c, err := loadFile(site)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return defaults(), nil
	case isRoot:
		return c, err
	case errors.Is(err, fs.ErrPermission):
		c = defaults()
		c.Withheld = []string{site + " is not readable"}
		return c, nil
	}
	c.withhold()
	return c, err
}

// withhold leaves out those parts of the site's file that only the daemon can use.
func (c *Config) withhold() {
	if c.StateDir != "" && !canCreateIn(c.StateDir) {
		c.Withheld = append(c.Withheld, fmt.Sprintf("state_dir %s is not writable", c.StateDir))
		c.StateDir = ""
	}
	var usable []Sink
	for _, sink := range c.Sinks {
		if err := sink.checkAccess(); err != nil {
			c.Withheld = append(c.Withheld, fmt.Sprintf("sink %s: %v", sink.Name, err))
			continue
		}
		usable = append(usable, sink)
	}
	c.Sinks = usable
}

// canCreateIn reports whether dir, or else its nearest existing parent, is writable.
func canCreateIn(dir string) bool {
	for ; ; dir = filepath.Dir(dir) {
		err := unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
		if !errors.Is(err, unix.ENOENT) || dir == filepath.Dir(dir) {
			return err == nil
		}
	}
}

func loadFile(path string) (Config, error) {
	text, err := readText(path, maxFileBytes)
	if err != nil {
		return Config{}, fmt.Errorf("configuration: %w", err)
	}
	return parse(path, text)
}

// absolute returns a relative path as seen from dir. An empty path stays empty.
func absolute(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// hostName returns the short host name, changed as little as it takes to make it a valid id.
func hostName() string {
	name, _ := os.Hostname() // on failure the name is empty, which is handled below
	name, _, _ = strings.Cut(name, ".")
	name = strings.Map(func(c rune) rune {
		if record.CheckID("", string(c)) != nil {
			return '_'
		}
		return c
	}, name)
	if name == "" {
		return "localhost"
	}
	return name
}
