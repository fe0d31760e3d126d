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

// Server is a real server on loopback that a test can stop, hang and start again.
type Server struct {
	Command func() *exec.Cmd // makes the command for each start
	Ready   func() bool      // reports whether it answers
	Quit    syscall.Signal   // shuts it down in good order

	tb     testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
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

// Start starts the server and waits until it is ready. It ends with the test.
func (s *Server) Start(tb testing.TB) {
	tb.Helper()
	log, err := os.Create(filepath.Join(tb.TempDir(), "server.log"))
	if err != nil {
		tb.Fatal(err)
	}
	defer log.Close()
	cmd, exited := s.Command(), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL // a test that times out runs no cleanup
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // a server that ends early is reported below, with its log
		close(exited)
	}()
	if s.tb == nil {
		tb.Cleanup(s.Kill)
	}
	s.tb, s.cmd, s.exited = tb, cmd, exited
	Await(tb, cmd.Path, func() bool {
		select {
		case <-exited:
			text, _ := os.ReadFile(log.Name())
			tb.Fatalf("%s ended at its start:\n%s", cmd.Path, text)
		default:
		}
		return s.Ready()
	})
}

// Stop shuts the server down in good order.
func (s *Server) Stop() {
	s.Resume()
	_ = s.cmd.Process.Signal(s.Quit)
	<-s.exited
}

// Kill ends the server as a crash would.
func (s *Server) Kill() {
	s.Hang()
	s.signal(syscall.SIGKILL)
	<-s.exited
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
