package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// Each phase begins after the polls have become quick, and is far shorter than the time between two full ones.
func TestQuickPollsSeeWhatChanges(t *testing.T) {
	t.Parallel()
	testenv.NewCgroup(t)
	testenv.NeedTracker(t)
	s, workload := newStateDir(t), testenv.Workload(t)
	s.runProgram("run --job 1 --interval 200ms --", "sh", "-c", fmt.Sprintf(
		`%s pulse=20 & busy=$!; sleep 5; %[1]s anon=90 hold=1000 free hold=1000 anon=40 hold=1000; sleep 1 & sleep 1; kill $busy`,
		workload))
	var phases []string
	for _, sample := range listed[record.Sample](s, "history") {
		phases = append(phases, fmt.Sprintf("%d MiB in %s", sample.RSSBytes.Or(0)/(10*units.MiB)*10, sample.Processes))
	}
	rest := phases
	for _, want := range []string{"90 MiB in 3", "0 MiB in 3", "40 MiB in 3", "0 MiB in 4"} {
		at := slices.Index(rest, want)
		if at < 0 {
			t.Fatalf("%q is missing from: %s", want, strings.Join(slices.Compact(phases), ", "))
		}
		rest = rest[at:]
	}
}
