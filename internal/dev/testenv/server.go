package testenv

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

// Server is a real server on loopback that a test can stop, hang and start again. A server that crashes
// or stops badly fails the test, since it may have lost what it had acknowledged. A test that fails
// shows the end of the server's log.
type Server struct {
	Command func() *exec.Cmd // makes the command for each start
	Ready   func() bool      // reports whether it answers
	Quit    syscall.Signal   // shuts it down in good order

	owner  testing.TB // the test that started it first, which outlives the subtests that restart it
	log    string     // the path of the output of all its runs
	cmd    *exec.Cmd
	exited chan struct{}
	ended  bool // by Stop or Kill, since the last start
}

// FreeAddress returns a loopback address and port on which nothing listens. The address is this
// process's own, so that no other test takes the port while a server is stopped.
func FreeAddress(tb testing.TB) string {
	tb.Helper()
	pid := os.Getpid()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.%d:0", 64+pid>>16, pid>>8&255, pid&255))
	if err != nil {
		tb.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// Start starts the server and waits until it is ready. It ends with the test that started it first.
func (s *Server) Start(tb testing.TB) {
	tb.Helper()
	if s.owner == nil {
		s.owner, s.log, s.ended = tb, filepath.Join(tb.TempDir(), "server.log"), true
		tb.Cleanup(s.finish)
	}
	log, err := os.OpenFile(s.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(tb, err)
	defer log.Close()
	cmd, exited := s.Command(), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL // a test that times out runs no cleanup
	check(tb, cmd.Start())
	go func() {
		_ = cmd.Wait() // the status is in ProcessState
		close(exited)
	}()
	s.cmd, s.exited, s.ended = cmd, exited, false
	Await(tb, cmd.Path, func() bool {
		if s.hasExited() {
			s.ended = true
			tb.Fatalf("%s ended at its start: %v", cmd.Path, cmd.ProcessState)
		}
		return s.Ready()
	})
}

// Stop shuts the server down in good order, and fails the test unless its exit status is 0.
func (s *Server) Stop() {
	if !s.beginEnd() {
		return
	}
	s.Resume()
	_ = s.cmd.Process.Signal(s.Quit)
	<-s.exited
	if !s.cmd.ProcessState.Success() {
		s.owner.Errorf("%s did not stop in good order: %v", s.cmd.Path, s.cmd.ProcessState)
	}
}

// Kill ends the server as a crash would.
func (s *Server) Kill() {
	if !s.beginEnd() {
		return
	}
	s.Hang()
	s.signal(syscall.SIGKILL)
	<-s.exited
}

// beginEnd reports whether there is a process to end. It fails the test if that has ended by itself.
func (s *Server) beginEnd() bool {
	if s.ended {
		return false
	}
	s.ended = true
	if s.hasExited() {
		s.owner.Errorf("%s ended by itself: %v", s.cmd.Path, s.cmd.ProcessState)
		return false
	}
	return true
}

func (s *Server) hasExited() bool {
	select {
	case <-s.exited:
		return true
	default:
		return false
	}
}

// maxLogShown is enough for several stops and starts of VictoriaMetrics, which says the most.
const maxLogShown = 64 << 10

func (s *Server) finish() {
	s.Kill()
	if s.owner.Failed() {
		text, _ := os.ReadFile(s.log)
		s.owner.Logf("the end of the server's log:\n%s", text[max(0, len(text)-maxLogShown):])
	}
}

// Hang freezes the server. The kernel still accepts connections, which then get no answer.
func (s *Server) Hang() { s.signal(syscall.SIGSTOP) }

// Resume undoes Hang.
func (s *Server) Resume() { s.signal(syscall.SIGCONT) }

// signal also reaches the server's children, which PostgreSQL puts in sessions of their own.
func (s *Server) signal(signal syscall.Signal) {
	if s.cmd.Process.Signal(syscall.SIGSTOP) != nil { // stopped, it reaps no child whose pid could be reused
		return
	}
	all, _ := procfs.AllProcs()
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && stat.PPID == s.cmd.Process.Pid {
			_ = syscall.Kill(process.PID, signal)
		}
	}
	_ = s.cmd.Process.Signal(signal)
}

// CPUSeconds returns the CPU time that the server and its children have used.
func (s *Server) CPUSeconds() (seconds float64) {
	all, _ := procfs.AllProcs()
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && (stat.PID == s.cmd.Process.Pid || stat.PPID == s.cmd.Process.Pid) {
			seconds += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/100
		}
	}
	return seconds
}
