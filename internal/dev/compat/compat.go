// Package compat holds the tests that keep a build true to earlier releases: their Go API, commands,
// keys and stored data. testdata/compat/README.md says how to update what they compare against.
package compat

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

var (
	update = flag.Bool("update", false, "add what is new to testdata/compat, and rewrite the generated pages")
	force  = flag.Bool("force", false, "with -update, also drop what has gone or changed")
)

const updateCommand = "scripts/update-listings"

// Listing compares what this build offers, one fact a line, with the file of that name in testdata/compat.
func Listing(t *testing.T, name string, lines []string) {
	t.Helper()
	path := filepath.Join(testenv.Root(t), "testdata", "compat", name)
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.FieldsFunc(string(text), func(c rune) bool { return c == '\n' })
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	gone, added := without(listed, lines), without(lines, listed)
	switch {
	case gone != "" && (!*update || !*force):
		t.Errorf("%s promises what this build has lost or changed:%s\nit has instead:%s", name, gone, added)
	case *update:
		if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o666); err != nil {
			t.Fatal(err)
		}
	case added != "":
		t.Errorf("%s lacks:%s\nto promise that for good, run: %s", name, added, updateCommand)
	}
}

// Migration returns the line that pins one migration in a listing.
func Migration(database string, version int, statements []string) string {
	return fmt.Sprintf("%s version %d %x", database, version, sha256.Sum256([]byte(strings.Join(statements, ";"))))
}

// Page compares a generated page of the manual with the file at its path in the source tree.
func Page(t *testing.T, path, want string) {
	t.Helper()
	file := filepath.Join(testenv.Root(t), path)
	if *update {
		if err := os.WriteFile(file, []byte(want), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(file); err != nil || string(got) != want {
		t.Errorf("%s is missing or stale; run: %s", path, updateCommand)
	}
}

// without returns, as indented text, the lines that are not among the others.
func without(lines, others []string) string {
	var text strings.Builder
	for _, line := range lines {
		if !slices.Contains(others, line) {
			text.WriteString("\n\t" + line)
		}
	}
	return text.String()
}
