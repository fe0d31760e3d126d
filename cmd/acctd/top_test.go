package main

import (
	"strings"
	"testing"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/schema/schematest"
	"github.com/acctd/acctd/record"
)

func TestTopSelectsAsListingsDo(t *testing.T) {
	for selectors, want := range map[string]string{"my": "", "my_job": "my_job", "12": "12_4", "12.0": "12_4", "12.1": "", "15, 7": "12_4 7+1"} {
		var steps []gather.LiveStep
		for _, job := range [][2]string{{"my_job", ""}, {"12_4", "15"}, {"7+1", "8"}} {
			steps = append(steps, gather.LiveStep{Step: record.Step{StepKey: schematest.Key(job[0], "n1"), Request: record.Request{JobRaw: job[1]}}})
		}
		query, err := (&readFlags{jobs: []string{selectors}}).query()
		var got []string
		for _, live := range selectLive(steps, query) {
			got = append(got, live.Step.Job)
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("-j %s selects %q (%v), want %q", selectors, got, err, want)
		}
	}
	if _, stderr, _ := newStateDir(t).try("", "top -j ../x --socket "+t.TempDir()+"/none"); !strings.Contains(stderr, "-j: job id") {
		t.Errorf("a bad id gives %q", stderr)
	}
}
