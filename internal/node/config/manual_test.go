package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func readSource(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testenv.Root(t), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheExample(t *testing.T) {
	text := readSource(t, "packaging/acctd.toml")
	want := mustParse(t, "")
	if got := mustParse(t, text); !reflect.DeepEqual(got, want) {
		t.Errorf("as shipped it gives %+v", got)
	}
	got := mustParse(t, regexp.MustCompile(`(?m)^#(\S)`).ReplaceAllString(text, "$1"))
	if want := strings.Count(text, "\n#[[sink]]"); len(got.Sinks) != want {
		t.Errorf("it has the sinks %+v, want %d", got.Sinks, want)
	}
	for _, row := range sinkTypes {
		if !slices.ContainsFunc(got.Sinks, func(s Sink) bool { return s.Type == row.name }) {
			t.Errorf("packaging/acctd.toml has no sink of type %s", row.name)
		}
	}
	// These have no default that a file could spell.
	got.Sinks = nil
	got.Node, got.KeepRecords, got.KeepHistories = want.Node, Duration{}, Duration{}
	for _, key := range []*string{&got.StateDir, &got.Socket, &got.LogFile, &got.OperatorGroup, &got.MetricsAddress,
		&got.DatabaseURLFile, &got.UpkeepURLFile} {
		*key = ""
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("it shows the defaults as %+v, but they are %+v", got, want)
	}
}

func TestEveryKeyIsInTheManual(t *testing.T) {
	manual := readSource(t, "docs/reference/config.md")
	for name := range knownKeys() {
		if name != "sink" && !strings.Contains(manual, "`"+strings.TrimPrefix(name, "sink.")+"`") {
			t.Errorf("docs/reference/config.md lacks %s", name)
		}
	}
}
