package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func TestRankZeroReadsTheTerminalAndCtrlCCancels(t *testing.T) {
	keyboard, terminal := testenv.Terminal(t)
	dir := t.TempDir()
	cmd := exec.Command(testenv.Acctd(t), "run", "-n", "3",
		"--config", os.DevNull, "--state-dir", dir, "--requeue-exit", "0-255", "--",
		"sh", "-c", `read -r line; echo "got $line" >rank$ACCTD_RANK; exec sleep 600`)
	cmd.Dir = dir
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.Env = append(os.Environ(), "NO_COLOR=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	terminal.Close()
	fmt.Fprintln(keyboard, "hello")
	for rank, want := range []string{"got hello\n", "got \n", "got \n"} {
		testenv.Await(t, want, func() bool {
			text, _ := os.ReadFile(filepath.Join(dir, fmt.Sprint("rank", rank)))
			return string(text) == want
		})
	}
	fmt.Fprint(keyboard, "\x03")
	screen, _ := io.ReadAll(keyboard) // The read ends in EIO once the terminal has no process left.
	_ = cmd.Wait()
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signal() != syscall.SIGINT || strings.Count(string(screen), "CANCELLED") != 4 ||
		strings.Count(string(screen), "SIGINT") != 3 {
		t.Errorf("wait status %#x:\n%s", status, screen)
	}
}
