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

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// openTerminal returns the two sides of a new pseudo-terminal.
func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Need(t, err == nil, "pseudo-terminals")
	t.Cleanup(func() { keyboard.Close() })
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	return keyboard, terminal
}

func TestRankZeroReadsTheTerminalAndCtrlCCancels(t *testing.T) {
	keyboard, terminal := openTerminal(t)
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
	status := cmd.ProcessState.ExitCode()
	if status != 130 || strings.Count(string(screen), "CANCELLED") != 4 ||
		strings.Count(string(screen), "SIGINT") != 3 {
		t.Errorf("status %d:\n%s", status, screen)
	}
}
