package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

const noDaemonWarning = "records may be missing or out of date"

func TestListingsSayThatTheDaemonIsDown(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	users := map[string]string{"root": "", "a user": as(t, ann)}
	for who, prefix := range users {
		want(t, "warnings for "+who+" before any daemon ran", n.try(prefix+"acctd tasks --json").stderr, "")
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		n.start().run(as(t, ann) + "acctd run -q --job mine -- true")
		want(t, "warnings while it runs", n.try(as(t, ann)+"acctd tasks --json").stderr, "")
		n.stop(signal)
		for who, prefix := range users {
			for _, command := range []string{
				"tasks --json", "steps --csv", "jobs", "acct -n -j mine", "outliers --json", "report -j mine",
			} {
				got := n.try(prefix + "acctd " + command).stderr
				if strings.Count(got, noDaemonWarning) != 1 || !strings.Contains(got, n.Socket) {
					t.Errorf("after %v, acctd %s tells %s: %q", signal, command, who, got)
				}
			}
		}
	}
	must(t, os.WriteFile(n.dir+"/own.toml", []byte("socket = 's'\nstate_dir = 'own'"), 0o644))
	for _, flag := range []string{"--state-dir state", "--config own.toml"} {
		want(t, "warnings with "+flag, n.try("acctd tasks --json "+flag).stderr, "")
	}

	n.start().hang()
	got := n.try("acctd tasks --json")
	wantText(t, got.stderr+got.stdout, noDaemonWarning, "no answer in time", `"job":"mine"`)
}

func TestDaemonThatFailsToAnswerHidesNoOtherStore(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	must(t, os.WriteFile(n.dir+"/other.toml", []byte("node = 'n2'"), 0o644))
	n.run("acctd run -q --config other.toml --state-dir state --job elsewhere -- true")
	// The daemon refuses a query of more than 64 KiB, after it has answered the hello.
	var jobs strings.Builder
	for i := range 1200 {
		fmt.Fprintf(&jobs, ",%060d", i)
	}
	got := n.try("acctd tasks --json -j elsewhere" + jobs.String())
	wantText(t, got.stdout, `"job":"elsewhere"`)
	want(t, "lines that name the daemon's node", strings.Count(got.stderr, "node n1 are left out"), 1)
	want(t, "exit status", got.status.ExitStatus(), 3)
}
