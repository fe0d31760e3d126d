package schema

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/acctd/acctd/record"
)

// maxMemberDigits is the longest index of an array or heterogeneous job: 32 bits in decimal.
const maxMemberDigits = 10

// Runs describes some runs. The attempt in its keys is 0.
type Runs map[record.JobKey]runFacts

type runFacts struct {
	start record.Time
	raw   string // the scheduler's own number for the job
}

func (f runFacts) startMS() int64 { return f.start.UnixMilli().Or(0) }

// Add notes a record of a run, by its start and its job_raw.
func (r Runs) Add(key record.JobKey, start record.Time, raw string) {
	key.Attempt = 0
	r[key] = runFacts{r[key].start.Min(start), cmp.Or(r[key].raw, raw)}
}

// readings returns the ways to read a selector, the longest job id first.
func readings(selector record.Selector) (jobs, steps []string) {
	text := string(selector)
	for end := len(text); end > 0; end = strings.LastIndexByte(text[:end], '.') {
		job, step := text[:end], strings.TrimPrefix(text[end:], ".")
		if record.CheckID("job", job) == nil && (step != "" || end == len(text)) {
			jobs, steps = append(jobs, job), append(steps, step)
		}
	}
	return jobs, steps
}

// CheckSelector accepts an id, or two with a dot between them, which may be longer than one id.
func CheckSelector(text string) error {
	_, steps := readings(record.Selector(text))
	if !strings.Contains(text, "..") && slices.ContainsFunc(steps, func(step string) bool { return record.CheckID("", step) == nil }) {
		return nil
	}
	return record.CheckID("job id", text)
}

// Candidates returns the job ids that selectors may mean.
func Candidates(selectors []record.Selector) []record.Selector {
	var all []record.Selector
	for _, selector := range selectors {
		jobs, _ := readings(selector)
		for _, job := range jobs {
			all = append(all, record.Selector(job))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// parent returns 123 for 123_4 and 123+1, and any other id as it is.
func parent(job string) string {
	stem := strings.TrimRight(job, "0123456789")
	digits := len(job) - len(stem)
	if digits == 0 || digits > maxMemberDigits || len(stem) < 2 || !strings.ContainsAny(stem[len(stem)-1:], "_+") {
		return job
	}
	if stem = stem[:len(stem)-1]; parent(stem) != stem {
		return job
	}
	return stem
}

// Plan is a query whose selectors have been resolved.
type Plan struct {
	record.Query
	steps map[record.JobKey][]string // by run; "" stands for all steps
}

// NewPlan resolves a query, given all runs of its [Candidates] and of their members, and those that
// have one as their job_raw.
func NewPlan(q record.Query, runs Runs) Plan {
	newest := map[record.JobKey]record.JobKey{}
	named := map[string][]record.JobKey{}
	for run, facts := range runs {
		named[run.Job] = append(named[run.Job], run)
		if p := parent(run.Job); p != run.Job {
			named[p] = append(named[p], run)
		}
		named[facts.raw] = append(named[facts.raw], run)
		rival, ok := newest[scope(run)]
		if !ok || cmp.Or(cmp.Compare(facts.startMS(), runs[rival].startMS()), cmp.Compare(run.Run, rival.Run)) > 0 {
			newest[scope(run)] = run
		}
	}
	plan := Plan{q, map[record.JobKey][]string{}}
	for _, selector := range q.Jobs {
		jobs, steps := readings(selector)
		chosen := map[record.JobKey]int{} // each owner's reading, so that nobody's job "42.0" hides another's step
		for i, job := range jobs {
			for _, run := range named[job] {
				owner := record.JobKey{Cluster: run.Cluster, UID: run.UID, Origin: run.Origin}
				if reading, has := chosen[owner]; has && reading != i {
					continue
				}
				if chosen[owner] = i; q.Duplicates || newest[scope(run)] == run {
					plan.steps[run] = append(plan.steps[run], steps[i])
				}
			}
		}
	}
	return plan
}

// scope returns what the runs that compete to be newest have in common.
func scope(run record.JobKey) record.JobKey {
	run.Run = ""
	return run
}

// Selects reports whether the plan's selectors cover a step.
func (p Plan) Selects(key *record.StepKey) bool {
	if len(p.Jobs) == 0 {
		return true
	}
	run := key.JobKey
	run.Attempt = 0
	return slices.ContainsFunc(p.steps[run], func(step string) bool { return step == "" || step == key.Step })
}

// span is a range of sort keys, with the steps that are wanted in it, if not all.
type span struct {
	from, to []byte
	steps    []string
}

// spans returns rising ranges that hold all that the plan selects. The members of an array share
// one, which spares a query for each.
func (p Plan) spans() []span {
	if len(p.Jobs) == 0 {
		return []span{{from: []byte{0}, to: []byte{0xff}}}
	}
	var spans []span
	var previous string
	for _, run := range slices.SortedFunc(maps.Keys(p.steps), record.JobKey.Compare) {
		prefix := runPrefix(run)
		if stem := len(parent(run.Job)) + 1; len(run.Job) != len(previous) || stem > len(run.Job) || run.Job[:stem] != previous[:stem] {
			spans = append(spans, span{from: prefix})
		}
		last := &spans[len(spans)-1]
		last.to, previous = Past(prefix), run.Job
		for _, step := range p.steps[run] {
			if !slices.Contains(last.steps, step) {
				last.steps = append(last.steps, step)
			}
		}
	}
	for i := range spans {
		if slices.Contains(spans[i].steps, "") {
			spans[i].steps = nil
		}
	}
	return spans
}
