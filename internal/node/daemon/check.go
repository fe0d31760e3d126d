package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/wire"
)

// Check returns the configuration that [Run] would use, or why it could not. It changes nothing, and
// can run beside a daemon.
func Check(read func() (config.Config, error)) (config.Config, error) {
	c, _, err := load(read)
	if err != nil {
		return c, err
	}
	if err := c.CheckURLs(); err != nil {
		return c, err
	}
	if err := checkCreatable(c.StateDir); err != nil {
		return c, fmt.Errorf("state_dir: %w", err)
	}
	if err := checkCreatable(filepath.Dir(c.Socket)); err != nil && !wire.Abstract(c.Socket) {
		return c, fmt.Errorf("socket: %w", err)
	}
	if c.LogFile != "" && unix.Access(c.LogFile, unix.W_OK) != nil {
		if err := checkWritable(filepath.Dir(c.LogFile)); err != nil {
			return c, fmt.Errorf("log_file: %w", err)
		}
	}
	return c, nil
}

// checkCreatable checks that a directory can be written to, or can be made with its missing parents.
func checkCreatable(dir string) error {
	err := checkWritable(dir)
	if errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		return checkCreatable(filepath.Dir(dir))
	}
	return err
}

func checkWritable(dir string) error {
	if err := unix.Access(dir+string(os.PathSeparator), unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	return nil
}
