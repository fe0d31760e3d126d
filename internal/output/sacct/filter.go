package sacct

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/base/users"
	"github.com/acctd/acctd/internal/base/when"
	"github.com/acctd/acctd/record"
)

// window is a span of time, with its ends. An end that is unknown is open.
type window struct{ since, until record.Time }

func (w window) overlaps(o record.Outcome) bool {
	if o.State.Final() && !o.End.Known() {
		o.End = o.Start
	}
	tooLate := w.until.Known() && compareTimes(o.Start, w.until) > 0
	tooEarly := o.End.Known() && compareTimes(o.End, w.since) < 0
	return !tooLate && !tooEarly
}

// filter selects jobs.
type filter struct {
	window
	selectors map[string]bool // as typed after -j
	uids      []uint32
	tests     []func(*job) bool
}

func (f *filter) keeps(j *job) bool {
	return f.overlaps(j.Outcome) && !slices.ContainsFunc(f.tests, func(test func(*job) bool) bool { return !test(j) })
}

// names returns the ids by which -j can name a job.
func names(job, raw string) []string {
	if at := strings.LastIndexAny(job, "_+"); at > 0 {
		return []string{job, raw, job[:at]}
	}
	return []string{job, raw}
}

// asksFor reports whether -j, if given, names the whole job (for an empty suffix) or a step (".0").
func (f *filter) asksFor(j *job, suffix string) bool {
	selected := func(name string) bool { return f.selectors[name+suffix] }
	return len(f.selectors) == 0 || slices.ContainsFunc(names(j.Job, j.JobRaw), selected)
}

func newFilter(o *Options, env Environment) (*filter, error) {
	f := &filter{selectors: map[string]bool{}}
	for _, add := range []func(*Options, Environment) error{
		f.addJobs, f.addWindow, f.addUsers, f.addStates, f.addNodes, f.addSizes,
	} {
		if err := add(o, env); err != nil {
			return nil, err
		}
	}
	f.addOneOf(splitList(o.names...), func(j *job) string { return j.Name })
	f.addOneOf(splitList(o.accounts...), func(j *job) string { return j.Account })
	f.addOneOf(splitList(o.partitions...), func(j *job) string { return j.Partition })
	clusters := splitList(o.clusters...)
	if !o.allClusters && !slices.Contains(clusters, "all") && !slices.Contains(clusters, "-1") {
		f.addOneOf(clusters, func(j *job) string { return j.Cluster })
	}
	return f, nil
}

// addOneOf keeps jobs whose text is one of those wanted. It ignores case, as Slurm's database does.
func (f *filter) addOneOf(wanted []string, of func(*job) string) {
	if len(wanted) > 0 {
		f.tests = append(f.tests, func(j *job) bool {
			return slices.ContainsFunc(wanted, func(text string) bool { return strings.EqualFold(text, of(j)) })
		})
	}
}

func (f *filter) addJobs(o *Options, _ Environment) error {
	whole := strings.ToLower(o.wholeHetJob)
	if !slices.Contains([]string{"", "yes", "y", "no", "n"}, whole) {
		return fmt.Errorf("--whole-hetjob takes yes or no, not %.20q", o.wholeHetJob)
	}
	for _, selector := range splitList(o.jobs...) {
		if err := schema.CheckSelector(selector); err != nil {
			return err
		}
		leader, _, isPart := strings.Cut(selector, "+")
		if isPart && leader != "" && strings.HasPrefix(whole, "y") {
			selector = leader
		}
		f.selectors[selector] = true
	}
	if len(o.jobs) > 0 && len(f.selectors) == 0 {
		return errors.New("-j names no job")
	}
	if strings.HasPrefix(whole, "n") {
		f.tests = append(f.tests, func(j *job) bool {
			leader, part, isPart := strings.Cut(j.Job, "+")
			return !isPart || part == "0" || f.selectors[j.Job] || !f.selectors[leader]
		})
	}
	return nil
}

// addWindow has sacct's defaults, which depend on -j and -s.
func (f *filter) addWindow(o *Options, env Environment) error {
	since, until := time.Time{}, time.Time{}
	var err error
	switch {
	case o.start != "":
		since, err = when.Parse(o.start, env.Now)
		if err != nil {
			return fmt.Errorf("--starttime: %w", err)
		}
	case len(o.jobs) > 0:
	case len(o.states) > 0:
		since = env.Now
	default:
		since, _ = when.Parse("midnight", env.Now)
	}
	if o.end != "" {
		until, err = when.Parse(o.end, env.Now)
		if err != nil {
			return fmt.Errorf("--endtime: %w", err)
		}
	} else if len(o.states) > 0 {
		until = since
	}
	if !until.IsZero() {
		if since.Unix() > until.Unix() {
			return fmt.Errorf("the window starts at %s, after its end at %s; give an earlier --starttime",
				since.Format(time.DateTime), until.Format(time.DateTime))
		}
		until = until.Truncate(time.Second).Add(time.Second - time.Millisecond) // Slurm counts in whole seconds
	}
	f.window = window{record.At(since), record.At(until)}
	return nil
}

func (f *filter) addUsers(o *Options, env Environment) error {
	asked := splitList(o.users...)
	if o.allUsers || slices.Contains(asked, "-1") {
		return nil
	}
	if len(asked) == 0 && len(o.jobs) == 0 && env.UID != 0 {
		f.uids = []uint32{env.UID}
	}
	var unresolved []string
	for _, name := range asked {
		if uid, known := users.UID(name); known {
			f.uids = append(f.uids, uid)
		} else {
			unresolved = append(unresolved, name)
		}
	}
	if len(unresolved) > 0 {
		// The records keep the names of users who have left, or whom this host does not know.
		uids := f.uids
		f.uids = nil
		if slices.Contains(unresolved, env.Getenv("USER")) {
			uids = append(uids, env.UID)
		}
		f.tests = append(f.tests, func(j *job) bool {
			return slices.Contains(uids, j.UID) || slices.Contains(unresolved, j.User)
		})
	}
	return nil
}

// addStates keeps jobs that were in one of the states during the window: any job was running, and
// a job is in its final state at the moment when it ends.
func (f *filter) addStates(o *Options, _ Environment) error {
	var states []record.State
	for _, text := range splitList(o.states...) {
		state, err := selection.ParseState(text)
		if err != nil {
			return err
		}
		states = append(states, state)
	}
	if len(states) > 0 && !slices.Contains(states, record.Running) {
		f.tests = append(f.tests, func(j *job) bool {
			end := j.Start.Max(j.End)
			if !j.State.Final() {
				return slices.Contains(states, j.slurmState())
			}
			return slices.Contains(states, j.slurmState()) && f.overlaps(record.Outcome{Start: end, End: end})
		})
	}
	return nil
}

func (f *filter) addNodes(o *Options, _ Environment) error {
	hosts, err := hostlist.Expand(strings.Join(o.nodes, ","))
	if err != nil || len(hosts) == 0 {
		return err
	}
	slices.Sort(hosts)
	f.tests = append(f.tests, func(j *job) bool {
		for _, node := range j.hosts() {
			if _, found := slices.BinarySearch(hosts, node); found {
				return true
			}
		}
		return false
	})
	return nil
}

func (f *filter) addSizes(o *Options, _ Environment) error {
	count := func(text string) (int64, error) {
		n, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return 0, fmt.Errorf("%.40q is not a number", text)
		}
		return int64(n), nil
	}
	limit := func(text string) (int64, error) {
		span, err := units.ParseLimit(text)
		if span == 0 {
			return math.MaxInt64, err
		}
		return span.Milliseconds(), err
	}
	if o.minLimit == "" && o.maxLimit != "" {
		return errors.New("--timelimit-max needs --timelimit-min")
	}
	minNodes, maxNodes, _ := strings.Cut(o.nodeCount, "-")
	minCPUs, maxCPUs, _ := strings.Cut(o.cpuCount, "-")
	timeLimitOf := func(j *job) int64 { return j.TimeLimitMS.Or(math.MaxInt64) }
	return errors.Join(
		f.addRange("--nnodes", minNodes, maxNodes, count, func(j *job) int64 { return j.countNodes() }),
		f.addRange("--ncpus", minCPUs, maxCPUs, count, func(j *job) int64 { return j.allocated().cpus.Or(0) }),
		f.addRange("--timelimit-min and -max", o.minLimit, o.maxLimit, limit, timeLimitOf),
	)
}

// addRange keeps jobs whose figure lies from low to high, or equals low if there is no high.
func (f *filter) addRange(flag, low, high string, parse func(string) (int64, error), of func(*job) int64) error {
	if low == "" && high == "" {
		return nil
	}
	from, err := parse(low)
	to := from
	if err == nil && high != "" {
		to, err = parse(high)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	f.tests = append(f.tests, func(j *job) bool { return from <= of(j) && of(j) <= to })
	return nil
}
