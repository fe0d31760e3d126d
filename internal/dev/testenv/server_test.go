package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// recorder is a test whose failures are noted instead of being reported.
type recorder struct {
	testing.TB
	failures, log string
}

func (r *recorder) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }
func (r *recorder) Logf(format string, args ...any)   { r.log += fmt.Sprintf(format, args...) }
func (r *recorder) Failed() bool                      { return r.failures != "" }

func TestAServerThatEndsBadlyFailsTheTest(t *testing.T) {
	crash := func(s *Server) {
		_ = s.cmd.Process.Signal(s.Quit)
		<-s.exited
	}
	for _, c := range []struct {
		name    string
		status  int
		end     func(*Server)
		failure string
	}{
		{"a good stop", 0, (*Server).Stop, ""},
		{"a kill, and then a stop", 3, func(s *Server) { s.Kill(); s.Stop() }, ""},
		{"a bad stop", 3, (*Server).Stop, "did not stop in good order: exit status 3"},
		{"an end that nobody asked for", 0, crash, "ended by itself: exit status 0"},
	} {
		test := &recorder{}
		t.Run(c.name, func(t *testing.T) {
			test.TB = t
			ready := filepath.Join(t.TempDir(), "ready")
			const script = `trap 'echo last words; exit $1' TERM; : >"$0"; while :; do sleep 0.01; done`
			server := &Server{
				Command: func() *exec.Cmd { return exec.Command("sh", "-c", script, ready, fmt.Sprint(c.status)) },
				Ready: func() bool {
					_, err := os.Stat(ready)
					return err == nil
				},
				Quit: syscall.SIGTERM,
			}
			server.Start(test)
			c.end(server)
		})
		wantFailure := c.failure != ""
		if test.Failed() != wantFailure || !strings.Contains(test.failures, c.failure) {
			t.Errorf("%s: the test failed with %q, want %q", c.name, test.failures, c.failure)
		}
		if strings.Contains(test.log, "last words") != wantFailure {
			t.Errorf("%s: the test showed the log %q", c.name, test.log)
		}
	}
}
