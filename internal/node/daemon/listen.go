package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/internal/node/wire"
)

// socket is the daemon's listening socket.
type socket struct {
	*net.UnixListener
	path string
	lock *os.File // keeps other daemons off the path; nil if the socket has no file
}

// listen makes a socket that every user can connect to, in place of one that a dead daemon left.
func listen(path string) (*socket, error) {
	s := &socket{path: path}
	if err := s.open(); err != nil {
		if s.lock != nil {
			_ = filelock.Close(s.lock)
		}
		return nil, fmt.Errorf("cannot listen on %s: %w; choose another path with --socket", path, err)
	}
	return s, nil
}

func (s *socket) open() (err error) {
	if wire.Abstract(s.path) {
		s.UnixListener, err = wire.Listen(s.path)
		return err
	}
	if err := makePublicDir(filepath.Dir(s.path)); err != nil {
		return err
	}
	s.lock, err = lockFile(s.path+".lock", filelock.Exclusive)
	if err != nil {
		return err
	}
	if err := removeStale(s.path); err != nil {
		return err
	}
	s.UnixListener, err = wire.Listen(s.path)
	if err != nil {
		return err
	}
	if err := os.Chmod(s.path, 0o666); err != nil {
		_ = s.Close()
		return err
	}
	return nil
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

// removeStale removes a socket on which nobody listens, and nothing else.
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
		_ = filelock.Close(s.lock)
	}
}
