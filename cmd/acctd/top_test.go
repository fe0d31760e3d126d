package main

import (
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/output/top"
	"github.com/acctd/acctd/record"
)

func TestTopSelectsAsListingsDo(t *testing.T) {
	for selectors, want := range map[string]string{
		"my": "", "my_job": "my_job", "12": "12_4", "12.0": "12_4", "12.1": "", "15, 7": "12_4 7+1",
	} {
		var steps []top.Step
		for _, job := range [][2]string{{"my_job", ""}, {"12_4", "15"}, {"7+1", "8"}} {
			step := record.Step{StepKey: schematest.Key(job[0], "n1"), Request: record.Request{JobRaw: job[1]}}
			steps = append(steps, top.Step{Step: step})
		}
		query, err := (&readFlags{jobs: []string{selectors}}).query()
		var got []string
		for _, live := range top.Select(steps, query) {
			got = append(got, live.Step.Job)
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("-j %s selects %q (%v), want %q", selectors, got, err, want)
		}
	}
	_, stderr, _ := newStateDir(t).try("", "top -j ../x --socket "+t.TempDir()+"/none")
	if !strings.Contains(stderr, "-j: job id") {
		t.Errorf("a bad id gives %q", stderr)
	}
}
