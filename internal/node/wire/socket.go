package wire

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxAddress is the longest path that fits in a sockaddr_un.
const maxAddress = len(unix.RawSockaddrUnix{}.Path) - 1

// Abstract reports whether path names a socket that has no file, such as "@acctd-1f".
func Abstract(path string) bool { return strings.HasPrefix(path, "@") }

// withAddress calls use with an address for path. A path that is too long for one is reached through
// a descriptor of its directory.
func withAddress[T any](path string, use func(*net.UnixAddr) (T, error)) (T, error) {
	var none T
	address := path
	if len(path) > maxAddress && !Abstract(path) {
		dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return none, err
		}
		defer dir.Close()
		address = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	}
	if len(address) > maxAddress {
		return none, errors.New("the socket's name is too long; use at most 80 bytes after the last slash")
	}
	return use(&net.UnixAddr{Net: "unix", Name: address})
}

// Listen makes the socket. Closing the listener leaves its file.
func Listen(path string) (*net.UnixListener, error) {
	listener, err := withAddress(path, func(address *net.UnixAddr) (*net.UnixListener, error) {
		return net.ListenUnix("unix", address)
	})
	if err == nil {
		listener.SetUnlinkOnClose(false)
	}
	return listener, err
}

// Dial connects to the socket. It never waits: a listener whose queue is full gives EAGAIN.
func Dial(path string) (*Conn, error) {
	conn, err := withAddress(path, func(address *net.UnixAddr) (*net.UnixConn, error) {
		return net.DialUnix("unix", nil, address)
	})
	if err != nil {
		return nil, err
	}
	return NewConn(conn, MaxReply), nil
}
