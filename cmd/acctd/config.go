package main

import (
	"cmp"

	"github.com/acctd/acctd/internal/node/config"
)

// config returns the configuration, which is read once. Flags and the environment override the file.
func (g *globals) config() (config.Config, error) {
	if g.loaded == nil {
		c, err := g.readConfig()
		if err != nil {
			return c, err
		}
		g.loaded = &c
	}
	return *g.loaded, nil
}

// readConfig reads the configuration afresh, as a reload must.
func (g *globals) readConfig() (config.Config, error) {
	c, err := config.Load(g.configPath)
	c.StateDir, c.Socket = cmp.Or(g.stateDir, c.StateDir), cmp.Or(g.socket, c.Socket)
	return c, err
}
