package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/node/wire"
)

// socket is the daemon's listening socket, and its claim to the path.
type socket struct {
	*net.UnixListener
	path string
	lock *os.File
}

// listen makes a socket that every user can connect to, in place of one that a dead daemon left.
func listen(path string) (_ *socket, err error) {
	s := &socket{path: path}
	defer func() {
		if err != nil {
			_ = s.lock.Close()
			err = fmt.Errorf("cannot listen on %s: %w; choose another path with --socket", path, err)
		}
	}()
	if wire.Abstract(path) {
		s.UnixListener, err = wire.Listen(path)
		return s, err
	}
	if err := makePublicDir(filepath.Dir(path)); err != nil {
		return nil, err
	}
	if s.lock, err = lockFile(path+".lock", unix.LOCK_EX); err != nil {
		return nil, err
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	if s.UnixListener, err = wire.Listen(path); err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// makePublicDir makes dir, if it is missing, such that a strict umask does not shut users out.
func makePublicDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("something that is not a socket is in the way")
	}
	conn, err := wire.Dial(path)
	if err == nil {
		_ = conn.Close()
	}
	if !errors.Is(err, unix.ECONNREFUSED) {
		return errors.New("another program is listening on it")
	}
	return os.Remove(path)
}

// remove closes the socket and gives up the path.
func (s *socket) remove() {
	_ = s.Close()
	if s.lock != nil {
		_ = os.Remove(s.path)
		_ = s.lock.Close()
	}
}
