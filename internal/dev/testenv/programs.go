package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// Acctd returns the path of the acctd binary, built as it ships. Every user may run it.
func Acctd(tb testing.TB) string {
	tb.Helper()
	return program(tb, "acctd", buildAcctd)
}

// Workload returns the path of the program in testdata/workload, whose memory and CPU use are known.
func Workload(tb testing.TB) string {
	tb.Helper()
	if os.Getenv("ACCTD_TEST_BIN") == "" {
		NeedProgram(tb, "cc")
	}
	return program(tb, "workload", buildWorkload)
}

var (
	buildAcctd = sync.OnceValues(func() (string, error) {
		return build("acctd", "go", "build", "-buildvcs=false", "-o", outputMark, "./cmd/acctd")
	})
	buildWorkload = sync.OnceValues(func() (string, error) {
		return build("workload", "cc", "-O1", "-o", outputMark, "testdata/workload/workload.c")
	})
)

// program prefers the directory ACCTD_TEST_BIN, since a guest is too slow to compile anything.
func program(tb testing.TB, name string, build func() (string, error)) string {
	tb.Helper()
	if dir := os.Getenv("ACCTD_TEST_BIN"); dir != "" {
		return filepath.Join(dir, name)
	}
	path, err := build()
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

const outputMark = "{output}"

// build compiles into one directory for each user and source tree, so that repeated test runs leave
// no pile of binaries. The rename spares other packages' tests a half-written program.
func build(name string, command ...string) (string, error) {
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	dir, err := programDir(root)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	partial := fmt.Sprintf("%s.%d", path, os.Getpid())
	_ = os.Link(path, partial) // lets go build skip the link step if nothing has changed
	defer func() { _ = os.Remove(partial) }()
	cmd := exec.Command(command[0], command[1:]...)
	for i, arg := range cmd.Args {
		if arg == outputMark {
			cmd.Args[i] = partial
		}
	}
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, output)
	}
	return path, os.Rename(partial, path)
}
