package disposition

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

const childVariable = "ACCTD_TEST_PRINT_IGNORED"

// TestMain lets the test binary act as a child that prints its ignored signals as the kernel does.
func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		os.Exit(m.Run())
	}
	ignored, err := IgnoredAtStart()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	var mask uint64
	for _, number := range ignored {
		mask |= 1 << (number - 1)
	}
	fmt.Printf("SigIgn:\t%016x\n", mask)
}

// checkInheritance starts a command with several sets of signals ignored. The command must print the same
// SigIgn line as a C program that is started in the same way.
func checkInheritance(t *testing.T, command ...string) {
	shell := testenv.NeedProgram(t, "sh")
	// The runtime replaces the dispositions of all of these but HUP, INT and TSTP.
	for _, signals := range []string{"", "USR1", "HUP INT TSTP", "QUIT USR2 PIPE ALRM TERM XCPU WINCH PROF 34 40 64"} {
		script := `for s in ` + signals + `; do trap '' $s; done; grep SigIgn /proc/self/status && exec "$@"`
		cmd := exec.Command(shell, append([]string{"-c", script, "sh"}, command...)...)
		cmd.Env = append(os.Environ(), childVariable+"=1")
		var stderr strings.Builder
		cmd.Stderr = &stderr
		output, err := cmd.Output()
		want, got, _ := strings.Cut(strings.TrimSpace(string(output)), "\n")
		if err != nil || got != want {
			t.Errorf("ignoring %q gives %q, want %q (error: %v)\n%s\n"+
				"The likely cause is that %s keeps inherited signal handlers differently, so ranks would lose\n"+
				"the signals that their launcher ignores. Compare fwdSig in runtime/signal_unix.go with the\n"+
				"assumptions in the comment of package disposition.",
				signals, got, want, err, &stderr, runtime.Version())
		}
	}
}

// The child fails if the table is not found, even when no signal is ignored.
func TestRuntimeTableIsFound(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	checkInheritance(t, self)
}

// The place of the table depends on all the variables of a program, so the real one is checked too.
func TestRuntimeTableIsFoundInAcctd(t *testing.T) {
	noDaemon := filepath.Join(t.TempDir(), "none.sock")
	checkInheritance(t, testenv.Acctd(t), "exec", "--socket", noDaemon, "--", "grep", "SigIgn", "/proc/self/status")
}
