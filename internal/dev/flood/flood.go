// Package flood is a client that asks a daemon for as much as it can get. Tests and benchmarks point it
// at a daemon of their own, to see that other users do not suffer.
package flood

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
)

// Kind says what a flood consists of.
type Kind string

// Kinds returns all kinds of flood.
func Kinds() []Kind {
	return []Kind{
		"hello", "status", "tasks", "live", "refused", "begin", "adopt", "metrics",
		"malformed", "connect", "hangup", "trickle",
	}
}

// Target is where the daemon listens.
type Target struct{ Socket, Metrics string }

// pattern is what each connection of a flood does.
type pattern struct {
	request string
	depth   int  // how many requests are under way at once; with none, it sends one and hangs up
	unread  bool // the request is sent again and again, and no answer is awaited
}

func patternOf(kind Kind) pattern {
	op := func(keys string) pattern { return pattern{request: `{"v":1,"op":` + keys + "}\n", depth: 20} }
	switch kind {
	case "refused":
		return op(`"exit","task_id":"none"`)
	case "malformed":
		return pattern{request: strings.Repeat("[", 60_000) + "\n", depth: 1}
	case "connect":
		return pattern{}
	case "hangup":
		return pattern{request: op(`"status"`).request}
	case "trickle":
		return pattern{request: " ", unread: true}
	case "begin":
		return op(`"begin","job":"flood"`)
	case "adopt":
		return op(fmt.Sprintf(`"adopt","job":"flood","pid":%d`, os.Getpid()))
	case "metrics":
		return pattern{request: "GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n", depth: 1}
	}
	return op(`"` + string(kind) + `"`)
}

// Run floods the daemon over so many connections until one of them cannot be made for good, or the
// process is killed. It calls begun when all have been made.
func Run(target Target, kind Kind, connections int, begun func()) error {
	if !slices.Contains(Kinds(), kind) {
		return fmt.Errorf("there is no flood %q; there are %v", kind, Kinds())
	}
	network, address := "unix", target.Socket
	if kind == "metrics" {
		network, address = "tcp", target.Metrics
	}
	p := patternOf(kind)
	if p.depth <= 1 && kind != "metrics" {
		// These floods keep their sender busy. With more, they would measure how it competes for the CPU.
		connections = 1
	}
	failed := make(chan error, connections)
	for range connections {
		conn, err := dial(network, address)
		if err != nil {
			return err
		}
		go func() {
			for err == nil {
				p.use(conn)
				_ = conn.Close()
				conn, err = dial(network, address)
			}
			failed <- err
		}()
	}
	begun()
	return <-failed
}

// dial tries again for as long as the daemon's queue of connections is full.
func dial(network, address string) (net.Conn, error) {
	for {
		conn, err := net.Dial(network, address)
		if !errors.Is(err, syscall.EAGAIN) {
			return conn, err
		}
	}
}

// use sends requests until the daemon hangs up. Each answer is followed by the next request.
func (p pattern) use(conn net.Conn) {
	request := []byte(p.request)
	for p.unread {
		if _, err := conn.Write(request); err != nil {
			return
		}
	}
	if p.depth == 0 {
		_, _ = conn.Write(request)
		return
	}
	_, err := conn.Write(bytes.Repeat(request, p.depth))
	for answers := bufio.NewScanner(conn); err == nil && answers.Scan(); {
		if line := answers.Bytes(); bytes.HasPrefix(line, []byte(`{"ok":`)) || bytes.HasPrefix(line, []byte("HTTP/")) {
			_, err = conn.Write(request)
		}
	}
}
