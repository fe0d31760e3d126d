// Package locate decides which configuration, store and daemon a command uses, and opens them.
//
// A flag or its environment variable overrides the configuration file, which overrides the default.
// Every program that reads or writes records on a node should go through a [Locator], so that all of
// them find the same records.
package locate

import (
	"cmp"

	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/store"
)

// Locator holds what the user gave by flag or environment variable. Each field is empty unless the
// user gave it, so the zero value finds the defaults. It is not safe for concurrent use until
// [Locator.Config] has succeeded once.
type Locator struct {
	StateDir   string
	ConfigPath string
	Socket     string

	loaded *config.Config
}

// Config returns the configuration with the user's overrides. The file is read only once.
func (l *Locator) Config() (config.Config, error) {
	if l.loaded == nil {
		c, err := l.readConfig()
		if err != nil {
			return c, err
		}
		l.loaded = &c
	}
	return *l.loaded, nil
}

// DaemonConfig returns the configuration for a daemon, with the state directory filled in. It reads
// the file at every call, because a daemon reloads it.
func (l *Locator) DaemonConfig() (config.Config, error) {
	c, err := l.readConfig()
	if err == nil && c.StateDir == "" {
		c.StateDir, err = store.DefaultDir()
	}
	return c, err
}

func (l *Locator) readConfig() (config.Config, error) {
	c, err := config.Load(l.ConfigPath)
	c.StateDir = cmp.Or(l.StateDir, c.StateDir)
	c.Socket = cmp.Or(l.Socket, c.Socket)
	return c, err
}
