package view

import (
	"fmt"
	"iter"
	"os"
	"testing"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Two users and a group that need no entry in /etc.
const (
	ann       = 61001
	bob       = 61002
	operators = 61100
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// owners returns the uid of each row.
func owners[Row any](t *testing.T, rows iter.Seq2[Row, error], uid func(Row) uint32) string {
	t.Helper()
	var uids []uint32
	for row, err := range rows {
		must(t, err)
		uids = append(uids, uid(row))
	}
	return fmt.Sprint(uids)
}

func TestEachCallerReadsWhatTheyMay(t *testing.T) {
	stored, err := store.Open(t.Context(), t.TempDir(), "here")
	must(t, err)
	defer stored.Close()
	gatherer, err := gather.Open(t.Context(), gather.Options{Store: stored, Node: "here", Peak: gather.PeakEstimate})
	must(t, err)
	defer gatherer.Close()
	// Each user has an open step, with a task that has only just exited.
	for _, uid := range []uint32{ann, bob} {
		job := record.JobKey{Job: "view", Run: "r", UID: uid, Origin: record.OriginExec}
		step, err := gatherer.Begin(t.Context(), gather.StepSpec{StepKey: record.StepKey{JobKey: job}})
		must(t, err)
		defer func() { _, _ = step.End(t.Context(), "") }()
		task, err := step.Adopt(gather.TaskSpec{Rank: record.Known(0)})
		must(t, err)
		task.Exited(gather.Exit{Code: record.Known(0)})
	}
	records := &Records{Gatherer: gatherer, Store: stored, OperatorGIDs: func() []uint32 { return []uint32{operators} }}

	const both = "[61001 61002]"
	for _, c := range []struct {
		caller      Caller
		asksFor     []uint32
		tasks, live string
	}{
		{Caller{UID: ann, GIDs: []uint32{ann}}, nil, "[61001]", "[61001]"},
		{Caller{UID: ann}, []uint32{ann, bob}, "[61001]", "[61001]"},
		{Caller{UID: bob}, []uint32{ann}, "[]", "[61002]"},
		{Caller{UID: bob, GIDs: []uint32{bob, operators}}, nil, both, both},
		{Caller{UID: bob, GIDs: []uint32{operators}}, []uint32{ann}, "[61001]", both},
		{Caller{UID: 0}, nil, both, both},
		{Caller{UID: uint32(os.Geteuid())}, nil, both, both},
	} {
		reader := records.Reader(c.caller)
		rows := reader.Tasks(t.Context(), record.Query{UIDs: c.asksFor})
		tasks := owners(t, rows, func(task record.Task) uint32 { return task.UID })
		var live []uint32
		for _, step := range reader.Live() {
			live = append(live, step.Step.UID)
		}
		if tasks != c.tasks || fmt.Sprint(live) != c.live || reader.ReadsAll() != (c.live == both) {
			t.Errorf("%+v: the tasks are of %s and the live steps of %v", c, tasks, live)
		}
	}
}
