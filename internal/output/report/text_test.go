package report

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func TestColourOnlyOnATerminalThatWantsIt(t *testing.T) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	testenv.Need(t, err == nil, "a pseudo-terminal")
	defer master.Close()
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0) != nil {
		t.Fatal("cannot unlock the pseudo-terminal", err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()

	jobs, shown := jobsIn(t, stored(t, testStep{memory: leak})), bufio.NewReader(master)
	t.Setenv("TERM", "xterm")
	for noColour, want := range map[string]bool{"": true, "1": false} {
		t.Setenv("NO_COLOR", noColour)
		if err := Text(terminal, jobs); err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(terminal, "$")
		if text, err := shown.ReadString('$'); err != nil || strings.Contains(text, "\x1b[") != want {
			t.Errorf("NO_COLOR=%s: got %q (%v)", noColour, text, err)
		}
	}
}
