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

// Runs holds what is needed to find the newest run of a job. A key stands for all attempts of a run, so
// its Attempt is 0.
type Runs map[record.JobKey]runFacts

type runFacts struct {
	start  record.Time
	raw    string      // the scheduler's own number for the job
	submit record.Time // of its newest use; see reuse.go
}

func (f runFacts) startMS() int64 { return f.start.UnixMilli().Or(0) }

// Add notes a record of a run, by its start and its job_raw.
func (r Runs) Add(key record.JobKey, start record.Time, raw string) {
	key.Attempt = 0
	r[key] = runFacts{r[key].start.Min(start), cmp.Or(r[key].raw, raw), r[key].submit}
}

// AddStep is Add for a whole record, which also tells when the job was submitted.
func (r Runs) AddStep(step *record.Step) {
	r.Add(step.JobKey, step.Start, step.JobRaw)
	if step.Run == slurmRun && step.Attempt == 1 {
		run := step.JobKey
		run.Attempt = 0
		r[run] = runFacts{r[run].start, r[run].raw, r[run].submit.Max(step.Submit)}
	}
}

// AddPart notes the one run of a query that has a [record.Part], unless that is another user's.
func (r Runs) AddPart(q record.Query) {
	if len(q.UIDs) == 0 || slices.Contains(q.UIDs, q.Part.UID) {
		r.Add(q.Part.JobKey, record.Time{}, "")
	}
}

// splits returns the ways to split a selector into a job and a step, the longest job id first. There
// can be several, because ids may hold dots.
func splits(selector record.Selector) (jobs, steps []string) {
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
	_, steps := splits(record.Selector(text))
	isID := func(step string) bool { return record.CheckID("", step) == nil }
	if !strings.Contains(text, "..") && slices.ContainsFunc(steps, isID) {
		return nil
	}
	return record.CheckID("job id", text)
}

// Candidates returns the job ids that selectors may mean.
func Candidates(selectors []record.Selector) []record.Selector {
	var all []record.Selector
	for _, selector := range selectors {
		jobs, _ := splits(selector)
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
	stem = stem[:len(stem)-1]
	if parent(stem) != stem {
		return job
	}
	return stem
}

// Plan is a query whose selectors have been resolved.
type Plan struct {
	record.Query
	steps map[record.JobKey][]string // by run; "" stands for all steps
	runs  Runs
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
	plan := Plan{q, map[record.JobKey][]string{}, runs}
	for _, selector := range q.Jobs {
		jobs, steps := splits(selector)
		// The split is chosen for each owner apart, so that one user's job "42.0" cannot hide step 0 of
		// another user's job 42.
		chosen := map[record.JobKey]int{}
		for i, job := range jobs {
			for _, run := range named[job] {
				owner := record.JobKey{Cluster: run.Cluster, UID: run.UID, Origin: run.Origin}
				if split, has := chosen[owner]; has && split != i {
					continue
				}
				chosen[owner] = i
				if q.Duplicates || newest[scope(run)] == run {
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
func (p Plan) Selects(key *record.StepKey) bool { return p.SelectsLaunch(key, "") }

// SelectsLaunch reports whether they cover a step, or else a launch in it.
func (p Plan) SelectsLaunch(key *record.StepKey, launch string) bool {
	if len(p.Jobs) == 0 {
		return true
	}
	run := key.JobKey
	run.Attempt = 0
	return slices.ContainsFunc(p.steps[run], func(step string) bool {
		return step == "" || step == key.Step || step == launch
	})
}

// IsOfNewestUse is false for a record of an earlier job with the same key, unless the query wants those.
func (p Plan) IsOfNewestUse(key *record.StepKey, start record.Time) bool {
	run := key.JobKey
	run.Attempt = 0
	return p.Duplicates || !predates(start, p.runs[run].submit)
}

// span is a range of sort keys, with the steps that are wanted in it, if not all.
type span struct {
	from, to []byte
	steps    []string
}

// areNeighbours reports whether two jobs are members of one array whose indexes have as many digits.
// Their sort keys then differ only in the index.
func areNeighbours(a, b string) bool {
	stem := len(parent(a)) + 1
	return len(a) == len(b) && stem <= len(a) && a[:stem] == b[:stem]
}

// spans returns rising ranges that hold all that the plan selects. The members of an array share
// one, which spares a query for each.
func (p Plan) spans() []span {
	if p.Part != nil {
		prefix := appendID(AttemptPrefix(p.Part.JobKey), p.Part.Name)
		return []span{{from: prefix, to: Past(prefix)}}
	}
	if len(p.Jobs) == 0 {
		return []span{{from: []byte{0}, to: []byte{0xff}}}
	}
	return p.runSpans()
}

func (p Plan) runSpans() []span {
	var spans []span
	var previous string
	for _, run := range slices.SortedFunc(maps.Keys(p.steps), record.JobKey.Compare) {
		prefix := runPrefix(run)
		if !areNeighbours(run.Job, previous) {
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
