package sinks_test

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// node is a state directory and a configuration on which the real binary runs.
type node struct {
	t      testing.TB
	dir    string
	socket string
	store  *store.Store
	// allSamples is a cursor that never moves, so it keeps every sample that the sinks should get.
	allSamples *store.Feed
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newNode(t testing.TB, sinks string) *node {
	t.Helper()
	n := &node{t: t, dir: t.TempDir()}
	n.write("acctd.toml", "node = 'n1'\n"+sinks)
	short, err := os.MkdirTemp("", "acctd") // the path of a socket has at most 107 bytes
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(short) })
	n.socket = filepath.Join(short, "socket")
	n.store, err = store.Open(t.Context(), n.dir, "n1")
	must(t, err)
	t.Cleanup(func() { _ = n.store.Close() })
	n.allSamples, err = n.store.Feed("allSamples", store.Polls)
	must(t, err)
	return n
}

func (n *node) write(name, text string) {
	n.t.Helper()
	must(n.t, os.WriteFile(filepath.Join(n.dir, name), []byte(text), 0o600))
}

// command is a running acctd.
type command struct {
	*exec.Cmd
	output bytes.Buffer
	done   chan struct{}
}

func (n *node) start(args ...string) *command {
	n.t.Helper()
	return n.startProgram(testenv.Acctd(n.t), args...)
}

func (n *node) startProgram(program string, args ...string) *command {
	n.t.Helper()
	c := &command{Cmd: exec.Command(program, args...), done: make(chan struct{})}
	c.Dir = n.dir
	c.Stdout, c.Stderr = &c.output, &c.output
	c.Env = append(os.Environ(),
		"ACCTD_STATE_DIR="+n.dir, "ACCTD_CONFIG=acctd.toml", "ACCTD_SOCKET="+n.socket, "NO_PROXY=*")
	must(n.t, c.Start())
	go func() {
		_ = c.Wait() // the status is in ProcessState
		close(c.done)
	}()
	n.t.Cleanup(func() {
		_ = c.Process.Signal(syscall.SIGTERM)
		<-c.done
	})
	return c
}

func (c *command) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// expect waits for the command's end, checks its status and words, and returns what it printed.
func (c *command) expect(t testing.TB, status int, words ...string) string {
	t.Helper()
	testenv.Await(t, "the end of "+c.String(), c.ended)
	output := c.output.String()
	if c.ProcessState.ExitCode() != status {
		t.Fatalf("%s: %v, want %d:\n%s", c, c.ProcessState, status, output)
	}
	for _, word := range words {
		if !strings.Contains(output, word) {
			t.Errorf("%s does not say %q:\n%s", c, word, output)
		}
	}
	if strings.Contains(output, "s3cret") {
		t.Errorf("%s shows a password:\n%s", c, output)
	}
	return output
}

// serve starts the daemon and waits until it listens.
func (n *node) serve() *command {
	n.t.Helper()
	daemon := n.start("serve", "--interval", "50ms")
	testenv.Await(n.t, "the daemon", func() bool {
		conn, err := net.Dial("unix", n.socket)
		return daemon.ended() || err == nil && conn.Close() == nil
	})
	return daemon
}

// awaitStatus waits until "acctd status" says something.
func (n *node) awaitStatus(words string) {
	n.t.Helper()
	testenv.Await(n.t, "a status with "+words, func() bool {
		status := n.start("status")
		<-status.done
		return strings.Contains(status.expect(n.t, status.ProcessState.ExitCode()), words)
	})
}

// startJob starts two ranks that use some CPU until [node.release].
func (n *node) startJob(job string, flags ...string) *command {
	n.t.Helper()
	script := fmt.Sprintf("until [ -e release-%s ]; do sleep 0.02; done", job)
	args := append([]string{"run", "-q", "-n", "2", "--interval", "50ms", "--job", job}, flags...)
	return n.start(append(args, "--", "sh", "-c", script)...)
}

func (n *node) release(job string) { n.write("release-"+job, "") }

func (n *node) flush() {
	n.t.Helper()
	n.start("flush", "--timeout", "100s").expect(n.t, 0)
}

// feed returns the feed of a sink, to read its cursor.
func (n *node) feed(name string, kind store.Kind) *store.Feed {
	n.t.Helper()
	feed, err := n.store.Feed(name, kind)
	must(n.t, err)
	return feed
}

func (n *node) positions(feed *store.Feed) (cursor, head store.Position) {
	n.t.Helper()
	cursor, head, err := feed.Positions(n.t.Context())
	must(n.t, err)
	return cursor, head
}

// samples returns every poll that the node has taken.
func (n *node) samples() []record.Poll {
	n.t.Helper()
	changes, err := n.allSamples.Next(n.t.Context(), 1<<30)
	must(n.t, err)
	return changes.Polls
}

// kill ends a command as a crash would.
func (c *command) kill(t testing.TB) {
	t.Helper()
	if err := c.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		t.Fatal(err)
	}
}
