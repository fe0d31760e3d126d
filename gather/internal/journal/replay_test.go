package journal

import (
	"strings"
	"testing"
)

func TestUnplacedTaskDoesNotClaimItsSuccessorsCgroup(t *testing.T) {
	p, err := Read(strings.NewReader(`{"task":{"id":"a","cgroup":[{"roles":1,"path":"/s/task_0"}]}}
{"task":{"id":"b","cgroup":[{"roles":1,"path":"/s/task_1"}]}}
{"task":{"id":"c","cgroup":[{"roles":1,"path":"/s/task_0"}]}}
`))
	if err != nil || len(p.Tasks["a"].Cgroup) != 0 || len(p.Tasks["b"].Cgroup) != 1 || len(p.Tasks["c"].Cgroup) != 1 {
		t.Errorf("got %+v, %v", p, err)
	}
}

func FuzzJournal(f *testing.F) {
	f.Add(`{"begin":{"version":1,"spec":{"job":"1"}}}` + "\n" + `{"task":{"id":"a","placed":true}}` + "\n" +
		`{"drop":"b"}` + "\n" + `{"exit":{"id":"a","co`)
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Read(strings.NewReader(text))
		if err != nil {
			return
		}
		for _, id := range p.TaskIDs {
			if p.Tasks[id].ID != id {
				t.Errorf("task %q is listed and unknown", id)
			}
		}
	})
}
