package locate

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/acctd/acctd/internal/node/wire"
)

// serveReply answers every request on a new socket with the same reply.
func serveReply(t *testing.T, reply any) (socket string) {
	socket = filepath.Join(t.TempDir(), "sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = bufio.NewReader(conn).ReadString('\n')
			_ = json.NewEncoder(conn).Encode(reply)
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	return socket
}

func TestFindDaemon(t *testing.T) {
	daemonDir, ownDir := t.TempDir(), t.TempDir()
	linkToDaemonDir := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(daemonDir, linkToDaemonDir); err != nil {
		t.Fatal(err)
	}
	working := serveReply(t, struct {
		wire.Reply
		wire.Hello
	}{wire.Reply{OK: true}, wire.Hello{StateDir: daemonDir}})
	broken := serveReply(t, "not the protocol")

	for _, c := range []struct {
		name               string
		socket             string
		flagDir, configDir string
		found, fails       bool
	}{
		{name: "no state directory", socket: working, found: true},
		{name: "no daemon", socket: filepath.Join(ownDir, "none.sock")},
		{name: "the daemon's directory by flag", socket: working, flagDir: daemonDir},
		{name: "the daemon's directory in the file", socket: working, configDir: linkToDaemonDir, found: true},
		{name: "another directory in the file", socket: working, configDir: ownDir},
		{name: "a broken daemon", socket: broken, fails: true},
		{name: "a broken daemon and a directory in the file", socket: broken, configDir: ownDir},
	} {
		text := ""
		if c.configDir != "" {
			text = fmt.Sprintf("state_dir = %q\n", c.configDir)
		}
		path := filepath.Join(t.TempDir(), "acctd.toml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		locator := Locator{StateDir: c.flagDir, ConfigPath: path, Socket: c.socket}
		daemon, err := locator.FindDaemon(t.Context())
		if (daemon != nil) != c.found || (err != nil) != c.fails {
			t.Errorf("%s: got the daemon %v and the error %v", c.name, daemon, err)
		}
	}
}
