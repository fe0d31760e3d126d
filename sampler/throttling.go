package sampler

import (
	"bytes"
	"os"
	"slices"
	"time"

	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/record"
)

// throttling measures how long a CPU quota has held back the cgroup of some processes. The kernel counts that only
// in the cgroup that has the quota, which is often far above the task's own, and on cgroup v1 in another hierarchy.
type throttling struct {
	priorUS int64 // what an earlier collector measured

	began, nextSearch time.Time
	searched          bool
	quotas            []quota
}

// quota is a cgroup that has one.
type quota struct {
	dir             string
	firstUS, lastUS int64
}

// update returns the longest that any quota over the last of the processes has held it back since it was found.
func (t *throttling) update(now time.Time, pids []int) record.Int {
	if len(pids) > 0 && !now.Before(t.nextSearch) {
		if t.began.IsZero() {
			t.began = now
		}
		t.nextSearch = now.Add(min(now.Sub(t.began), idleInterval))
		t.search(pids[len(pids)-1])
	}
	if !t.searched {
		return record.Int{}
	}
	var mostUS int64
	for i := range t.quotas {
		q := &t.quotas[i]
		q.lastUS = max(q.lastUS, readThrottledUS(q.dir).Or(0))
		mostUS = max(mostUS, q.lastUS-q.firstUS)
	}
	return record.Known(t.priorUS + mostUS)
}

func (t *throttling) search(pid int) {
	const maxQuotas = 8
	dirs, isV1 := procfile.CgroupDirs(pid, "cpu")
	if len(dirs) == 0 {
		return
	}
	if _, err := os.Stat(dirs[0] + "/cgroup.procs"); err != nil { // the hierarchy is mounted elsewhere
		return
	}
	t.searched = true
	file, none := "/cpu.max", "max"
	if isV1 {
		file, none = "/cpu.cfs_quota_us", "-1"
	}
	for _, dir := range dirs {
		limit, err := os.ReadFile(dir + file)
		isNew := !slices.ContainsFunc(t.quotas, func(q quota) bool { return q.dir == dir })
		if err == nil && !bytes.HasPrefix(limit, []byte(none)) && isNew && len(t.quotas) < maxQuotas {
			if us, known := readThrottledUS(dir).Get(); known {
				t.quotas = append(t.quotas, quota{dir, us, us})
			}
		}
	}
}

func readThrottledUS(dir string) record.Int {
	text, _ := os.ReadFile(dir + "/cpu.stat")
	if ns, isV1 := valueOf(text, "throttled_time").Get(); isV1 {
		return record.Known(ns / 1000)
	}
	return valueOf(text, "throttled_usec")
}

// throttlingSource is the source of that figure for a task.
type throttlingSource struct {
	throttling
	activity *activity
}

func openThrottling(m *Meter, target Target) source {
	if m.activity == nil {
		return nil
	}
	return &throttlingSource{throttling{priorUS: target.Prior.ThrottledUS.Or(0)}, m.activity}
}

func (s *throttlingSource) interval(age time.Duration) time.Duration {
	if len(s.quotas) == 0 {
		return min(60*age, idleInterval)
	}
	return min(age, detailInterval)
}

func (s *throttlingSource) read(p poll) bool {
	p.usage.ThrottledUS = s.update(p.now, s.activity.pids)
	return true
}
