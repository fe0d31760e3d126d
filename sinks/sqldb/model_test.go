package sqldb

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// testAgainstModel compares a database with a plain reading of record.Query, on seeded random input.
func testAgainstModel(t *testing.T, b backend) {
	r := rand.New(rand.NewPCG(1, 2))
	jobs := []string{"7", "70", "9", "10", "7_1", "7_22", "7_3", "7+0", "7_1_2", "7_", "7.0", "7.0.1", "x", "X", "x-1", strings.Repeat("j", 64)}
	byID := map[string]record.Task{}
	for range 300 {
		run := r.IntN(3)
		key := record.StepKey{
			JobKey: record.JobKey{
				Cluster: pick(r, "c", "c", "c-2"), Job: pick(r, jobs...), Run: []string{"b", "ab", "a"}[run], Attempt: pick(r, 1, 2, 256),
				UID: pick[uint32](r, 0, 255, 1<<31), Origin: pick(r, record.OriginRun, record.OriginRun, record.OriginExec),
			},
			Step: pick(r, "0", "1", "10", "batch", "0.1"), Node: pick(r, "n1", "n2", "n10", "N3"),
		}
		task := schematest.Task(key, pick(r, 0, 1, 254, 255, 256, 70_000), 100*run+r.IntN(30))
		if r.IntN(8) == 0 {
			task.Rank = record.Int{}
			task.ID = task.TaskID(task.Rank, task.Start)
		}
		byID[task.ID] = pick(r, task, task, schematest.Running(task))
	}
	var all []record.Task
	for _, task := range byID {
		all = append(all, task)
	}
	must(t, b.write(sinks.Batch{Tasks: all}))
	slices.SortFunc(all, func(a, b record.Task) int { return a.Compare(&b) })
	equal(t, allTasks(t, b), all)

	found := 0
	for range 40 {
		q := record.Query{Duplicates: r.IntN(3) == 0, Running: r.IntN(6) == 0, UIDs: pick(r, nil, nil, []uint32{0}, []uint32{255, 1 << 31})}
		q.Since, q.Until = pick(r, record.Time{}, schematest.At(r.IntN(300))), pick(r, record.Time{}, schematest.At(100+r.IntN(200)))
		q.Ranks = pick(r, nil, nil, nil, []int64{0, 256})
		for range r.IntN(4) {
			q.Jobs = append(q.Jobs, record.Selector(pick(r, jobs...)+pick(r, "", "", ".0", ".1", ".0.1")))
		}
		want := model(all, q)
		found += len(want)
		equal(about{t, q}, schematest.Collect(t, b.Tasks(t.Context(), q)), want)
	}
	if found < 300 {
		t.Fatalf("the queries found only %d records, which proves little", found)
	}
}

// about adds the query to a failure.
type about struct {
	*testing.T
	q record.Query
}

func (a about) Fatal(args ...any) { a.Fatalf("%+v: %s", a.q, fmt.Sprint(args...)) }

var memberID = regexp.MustCompile(`^(.+)[_+][0-9]+$`)

func model(all []record.Task, q record.Query) (want []record.Task) {
	all = slices.DeleteFunc(slices.Clone(all), func(t record.Task) bool { return len(q.UIDs) > 0 && !slices.Contains(q.UIDs, t.UID) })
	isOf := func(job string) func(record.Task) bool {
		return func(t record.Task) bool {
			if !strings.HasPrefix(t.Job, job) {
				return false
			}
			m := memberID.FindStringSubmatch(t.Job)
			return t.Job == job || m != nil && m[1] == job && !memberID.MatchString(job)
		}
	}
	chosen := map[string]bool{}
	for _, selector := range q.Jobs {
		parts := strings.Split(string(selector), ".")
		for _, t := range all {
			if !strings.HasPrefix(t.Job, parts[0]) {
				continue
			}
			n := len(parts)
			for n > 1 && !slices.ContainsFunc(all, func(u record.Task) bool {
				return u.Cluster == t.Cluster && u.UID == t.UID && u.Origin == t.Origin && isOf(strings.Join(parts[:n], "."))(u)
			}) {
				n--
			}
			if !isOf(strings.Join(parts[:n], "."))(t) || n < len(parts) && t.Step != strings.Join(parts[n:], ".") {
				continue
			}
			chosen[t.ID] = q.Duplicates || !slices.ContainsFunc(all, func(u record.Task) bool {
				return u.Job == t.Job && u.Cluster == t.Cluster && u.UID == t.UID && u.Origin == t.Origin && u.Run != t.Run && u.Start.Time().After(t.Start.Time())
			})
		}
	}
	for _, t := range all {
		tooOld := q.Since.Known() && t.End.Known() && t.End.Time().Before(q.Since.Time())
		tooNew := q.Until.Known() && t.Start.Time().After(q.Until.Time())
		otherRank := len(q.Ranks) > 0 && !slices.Contains(q.Ranks, t.Rank.Or(-1))
		if (len(q.Jobs) == 0 || chosen[t.ID]) && !tooOld && !tooNew && !otherRank && (!q.Running || t.State == record.Running) {
			want = append(want, t)
		}
	}
	return want
}
