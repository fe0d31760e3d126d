package client

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/node/wire"
)

func TestFullQueueIsWaitedFor(t *testing.T) {
	c := Client{Socket: filepath.Join(t.TempDir(), "sock")}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: c.Socket}), unix.Listen(fd, 0)); err != nil {
		t.Fatal(err)
	}
	first, err := wire.Dial(c.Socket)
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := c.Hello(ctx); !errors.Is(err, ErrSilent) {
		t.Errorf("got %v, want it to wait until its deadline", err)
	}
}
