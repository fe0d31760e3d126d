package hierarchy

// A runtime such as Node.js, the JVM or Go sizes its heap and its threads by the limit files of its own
// cgroup, and may look no higher. A new cgroup shows no limit there, although those of its ancestors apply.
// So each leaf gets a copy of the lowest limit above it. The copy takes nothing from the job, since the
// ancestor counts all that the leaf counts.

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// noLimit is the least number that stands for no limit. Cgroup v1 rounds the largest one down to a page.
const noLimit = 1 << 62

// setting is the text of one file of a cgroup.
type setting struct{ file, text string }

// limitCopies is what the leaves of a step show of the limits above them.
type limitCopies struct {
	mu sync.Mutex
	// byDir has the settings for each of the step's directories. It is nil until they have been read.
	byDir [][]setting
	// stale is set while a leaf may show something else, since a write failed.
	stale bool
}

// HasLimits reports whether the step's leaves get the copy of any limit. If so, [Step.RefreshLimits]
// must be called from time to time. Call it after [Step.Limit].
func (s *Step) HasLimits() bool {
	if s.watched {
		return false
	}
	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	s.refreshLimits()
	return slices.ContainsFunc(s.copies.byDir, func(settings []setting) bool {
		return slices.ContainsFunc(settings, setting.limits)
	})
}

// RefreshLimits brings the copies in the step's leaves up to date, so that they do not hold a job to a
// limit that has been raised.
func (s *Step) RefreshLimits() {
	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	s.refreshLimits()
}

// refreshLimits needs s.copies.mu.
func (s *Step) refreshLimits() {
	byDir := make([][]setting, len(s.files))
	for i, file := range s.files {
		byDir[i] = s.limitsAt(file, s.self[i].Roles)
	}
	if !s.copies.stale && slices.EqualFunc(byDir, s.copies.byDir, slices.Equal) {
		return
	}
	s.copies.byDir, s.copies.stale = byDir, false
	for i, d := range s.self {
		_ = d.with(func(step *os.File) error {
			entries, err := step.ReadDir(0)
			for _, entry := range entries {
				isLeaf := entry.Name() == auxName || strings.HasPrefix(entry.Name(), "task_")
				if isLeaf && !apply(step, entry.Name(), byDir[i]) {
					s.copies.stale = true
				}
			}
			return err
		})
	}
}

// copyLimits gives a new leaf its copies. A leaf that lacks one is still under the limit itself, so a
// failure does not keep its task from running.
func (s *Step) copyLimits(leaf string) {
	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	if s.copies.byDir == nil {
		s.refreshLimits()
	}
	for i, settings := range s.copies.byDir {
		// A new cgroup has no limits, so the usual job costs no write.
		if slices.ContainsFunc(settings, setting.limits) && !apply(s.files[i], leaf, settings) {
			s.copies.stale = true
		}
	}
}

// apply writes settings to a leaf, and reports whether all of them hold. The kernel checks some against
// each other, such as memory against memory plus swap, so one that it refuses is tried again after the rest.
func apply(step *os.File, leaf string, settings []setting) bool {
	write := func(s setting) bool {
		err := writeFile(step, leaf+"/"+s.file, s.text)
		return err == nil || gone(err)
	}
	refused := slices.DeleteFunc(slices.Clone(settings), write)
	return len(slices.DeleteFunc(refused, write)) == 0
}

// limits reports whether the setting is a limit, and neither the lack of one nor a detail of one.
func (s setting) limits() bool {
	isDetail := strings.Contains(s.file, "period") || strings.Contains(s.file, "burst")
	return !isDetail && s.text != "-1" && !strings.HasPrefix(s.text, "max")
}

// limitsAt returns the settings that show the limits which apply in a step's directory.
func (s *Step) limitsAt(step *os.File, r roles) []setting {
	switch {
	case r == unified|memory:
		cpu := lowestQuota(step, readQuotaV2)
		if cpu.limited() {
			s.passCPUDown(step)
		}
		return append(memoryLimitsV2(step), cpu.settingsV2()...)
	case r.has(unified): // without controllers, its children have no limit files
		return nil
	}
	var settings []setting
	if r.has(memory) {
		settings = memoryLimitsV1(step)
	}
	if hasFile(step, "cpu.cfs_quota_us") { // most hosts mount cpu together with cpuacct
		settings = append(settings, lowestQuota(step, readQuotaV1).settingsV1()...)
	}
	return settings
}

func memoryLimitsV2(step *os.File) []setting {
	var settings []setting
	for _, file := range []string{"memory.max", "memory.high", "memory.swap.max"} {
		settings = append(settings, setting{file, limitText(lowest(step, file), "max")})
	}
	return settings
}

// memoryLimitsV1 takes the hard limits from the kernel, which knows which ancestors count.
func memoryLimitsV1(step *os.File) []setting {
	files := map[string]string{
		"hierarchical_memory_limit": "memory.limit_in_bytes",
		"hierarchical_memsw_limit":  "memory.memsw.limit_in_bytes",
	}
	var settings []setting
	stat, _ := readFile(step, "memory.stat")
	for line := range strings.SplitSeq(stat, "\n") {
		key, value, _ := strings.Cut(line, " ")
		if file, ok := files[key]; ok {
			settings = append(settings, setting{file, limitText(parseLimit(value), "-1")})
		}
	}
	// The kernel logs a warning at a write to this file, so it is left alone on a host that does not use it.
	const softFile = "memory.soft_limit_in_bytes"
	if soft := lowest(step, softFile); soft < noLimit {
		settings = append(settings, setting{softFile, limitText(soft, "-1")})
	}
	return settings
}

// lowest returns the lowest limit that a file has in a cgroup and its ancestors.
func lowest(from *os.File, file string) int64 {
	limit := int64(noLimit)
	upwards(from, func(dir *os.File) {
		text, _ := readFile(dir, file)
		limit = min(limit, parseLimit(text))
	})
	return limit
}

// parseLimit takes all that is not a number of 0 or more for no limit.
func parseLimit(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return noLimit
	}
	return min(n, noLimit)
}

func limitText(limit int64, none string) string {
	if limit >= noLimit {
		return none
	}
	return strconv.FormatInt(limit, 10)
}

// upwards visits a cgroup and then each of its ancestors, as far as they are mounted.
func upwards(from *os.File, visit func(*os.File)) {
	visit(from)
	if from.Name() == "/" {
		return
	}
	parent, _, err := openDir(from, "..")
	if err != nil {
		return
	}
	defer parent.Close()
	if hasFile(parent, "cgroup.procs") {
		upwards(parent, visit)
	}
}

// quota is a limit on CPU time, in microseconds.
type quota struct{ time, period, burst int64 }

func (q quota) limited() bool { return q.time < noLimit }

func (q quota) cpus() float64 {
	if !q.limited() {
		return math.Inf(1)
	}
	return float64(q.time) / float64(q.period)
}

// lowestQuota returns the quota that allows the fewest CPUs, of a cgroup and its ancestors.
func lowestQuota(from *os.File, read func(*os.File) quota) quota {
	const defaultPeriod = 100_000
	least := quota{time: noLimit, period: defaultPeriod}
	upwards(from, func(dir *os.File) {
		if q := read(dir); q.cpus() < least.cpus() {
			least = q
		}
	})
	return least
}

func readQuotaV2(dir *os.File) quota {
	text, _ := readFile(dir, "cpu.max")
	time, period, _ := strings.Cut(text, " ")
	burst, _ := readFile(dir, "cpu.max.burst")
	return parseQuota(time, period, burst)
}

func readQuotaV1(dir *os.File) quota {
	time, _ := readFile(dir, "cpu.cfs_quota_us")
	period, _ := readFile(dir, "cpu.cfs_period_us")
	burst, _ := readFile(dir, "cpu.cfs_burst_us")
	return parseQuota(time, period, burst)
}

func parseQuota(time, period, burst string) quota {
	q := quota{time: parseLimit(time), period: parseLimit(period)}
	q.burst, _ = strconv.ParseInt(burst, 10, 64) // before Linux 5.14 there is none
	return q
}

func (q quota) settingsV2() []setting {
	return []setting{
		{"cpu.max", limitText(q.time, "max") + " " + strconv.FormatInt(q.period, 10)},
		{"cpu.max.burst", strconv.FormatInt(q.burst, 10)},
	}
}

// settingsV1 first lifts the old quota. The kernel refuses a share above that of an ancestor, which the
// old quota with the new period might be.
func (q quota) settingsV1() []setting {
	return []setting{
		{"cpu.cfs_quota_us", "-1"},
		{"cpu.cfs_period_us", strconv.FormatInt(q.period, 10)},
		{"cpu.cfs_quota_us", limitText(q.time, "-1")},
		{"cpu.cfs_burst_us", strconv.FormatInt(q.burst, 10)},
	}
}

// passCPUDown gives the leaves of a v2 step the file cpu.max. It is done only under a quota, since the
// controller also has the scheduler share the CPUs between tasks and not between threads.
func (s *Step) passCPUDown(step *os.File) {
	at := slices.IndexFunc(s.parent.Bases, func(d Dir) bool { return d.Roles.has(unified) })
	if at < 0 || lists(step, "cgroup.subtree_control", "cpu") {
		return
	}
	passCPUDownFrom(s.parent.Bases[at].Path, step)
}

// passCPUDownFrom enables the controller in each cgroup from base down to dir, and in none above base.
func passCPUDownFrom(base string, dir *os.File) {
	rest, inside := below(filepath.Clean(dir.Name()), base)
	if !inside {
		return
	}
	if rest != "" {
		if parent, _, err := openDir(dir, ".."); err == nil {
			passCPUDownFrom(base, parent)
			_ = parent.Close()
		}
	}
	_ = writeFile(dir, "cgroup.subtree_control", "+cpu")
}

// shownLimit returns a file in which a v2 cgroup shows its processes a limit, or nothing.
func shownLimit(path string) string {
	dir, _, err := openDir(nil, path)
	if err != nil {
		return ""
	}
	defer dir.Close()
	for _, file := range []string{"memory.max", "memory.high", "cpu.max"} {
		text, err := readFile(dir, file)
		if err == nil && (setting{file, text}).limits() {
			return file
		}
	}
	return ""
}
