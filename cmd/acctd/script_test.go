package main

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// TestScripts runs testdata/script with acctd and workload on PATH, a state directory of its own,
// no configuration and no daemon.
func TestScripts(t *testing.T) {
	path := filepath.Dir(testenv.Acctd(t)) + ":" + filepath.Dir(testenv.Workload(t))
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			config := filepath.Join(env.WorkDir, ".empty.toml")
			env.Setenv("PATH", path+":"+env.Getenv("PATH"))
			env.Setenv("ACCTD_STATE_DIR", filepath.Join(env.WorkDir, "state"))
			env.Setenv("ACCTD_SOCKET", filepath.Join(env.WorkDir, "none.sock"))
			env.Setenv("ACCTD_CONFIG", config)
			return os.WriteFile(config, nil, 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

// exits runs a command and checks its exit status: exits STATUS COMMAND [ARG...].
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exit, ok := err.(interface{ ExitCode() int })
		if !ok {
			ts.Fatalf("%v", err)
		}
		status = exit.ExitCode()
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}
