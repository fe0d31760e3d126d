// Package testenv gives tests the programs, cases and host features that they need.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// Need skips the test, saying what it lacks, unless have is true. With ACCTD_TEST_STRICT set, as in
// CI, the test fails instead.
func Need(tb testing.TB, have bool, what string) {
	tb.Helper()
	if have {
		return
	}
	if os.Getenv("ACCTD_TEST_STRICT") != "" {
		tb.Fatalf("needs %s", what)
	}
	tb.Skipf("needs %s", what) //nolint:forbidigo // the one way to skip
}

// NeedRoot needs the test to run as root.
func NeedRoot(tb testing.TB) {
	tb.Helper()
	Need(tb, os.Geteuid() == 0, "root")
}

// NeedProgram needs a program on PATH or in an sbin directory, and returns its path.
func NeedProgram(tb testing.TB, name string) string {
	tb.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Need(tb, false, "the program "+name)
	return ""
}

// Root returns the top directory of the source tree. Tests start below it.
func Root(tb testing.TB) string {
	tb.Helper()
	root, err := findRoot()
	if err != nil {
		tb.Fatal(err)
	}
	return root
}

// startDir is taken before any test can change directory.
var startDir, _ = os.Getwd()

func findRoot() (string, error) {
	for dir := startDir; ; dir = filepath.Dir(dir) {
		_, err := os.Stat(filepath.Join(dir, "go.mod"))
		if err == nil || dir == filepath.Dir(dir) {
			return dir, err
		}
	}
}

// Await waits until done returns true, and fails the test after two minutes, which allows for an
// emulated guest on a busy host.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}
