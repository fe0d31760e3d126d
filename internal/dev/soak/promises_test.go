//go:build soak

package soak

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks/sqldb"
	"github.com/acctd/acctd/store"
)

// breaches counts the ways in which promises were broken, and shows the first few of each.
type breaches struct {
	n      *node
	counts map[string]int
}

func (b breaches) add(promise, format string, args ...any) {
	if b.counts[promise]++; b.counts[promise] <= 3 {
		b.n.t.Errorf("%s: %s", promise, fmt.Sprintf(format, args...))
	}
}

func (n *node) checkPromises(launches []*launch) {
	b := breaches{n, map[string]int{}}
	// Left to itself the daemon must clear everything, so no flush helps it.
	testenv.Await(n.t, "the last journal to go", func() bool {
		open, _ := filepath.Glob(filepath.Join(n.state, "n1", "open", "*"))
		return len(open) == 0
	})
	n.t.Logf("at rest: %+v", n.vitals())
	losses := n.losses()
	for _, loss := range losses {
		n.t.Logf("counted: %s, %d times, items: %q; %s", loss.Kind, loss.Times, loss.Items, loss.Detail)
	}
	if err := n.stopDaemon(syscall.SIGTERM); err != nil {
		n.t.Errorf("the daemon stopped with %v", err)
	}
	n.checkLeaks(b)
	if output, err := n.command("flush", "--timeout", "5m").CombinedOutput(); err != nil {
		n.t.Errorf("flush: %v\n%s", err, output)
	}
	n.checkRecords(b, launches, losses)
	n.checkSinks(b, launches, losses)
	if len(b.counts) > 0 {
		n.t.Errorf("breaches: %v", b.counts)
	}
}

// checkRecords compares the cluster's database with the ledger. A record may be missing, or lack its end,
// only as far as the daemon has counted that.
func (n *node) checkRecords(b breaches, launches []*launch, losses map[store.LossKind]store.Loss) {
	records, err := sqldb.Open(n.t.Context(), n.sql.URL)
	n.must(err)
	defer records.Close()
	byJob := map[string]*launch{}
	for _, l := range launches {
		byJob[l.job] = l
	}
	counts, sources := map[string]int{}, map[record.Source]int{}
	var stored, recovered, unseen, withoutExit int
	for task, err := range records.Tasks(n.t.Context(), record.Query{}) {
		n.must(err)
		if task.Job == markerJob {
			continue
		}
		counts[fmt.Sprint(task.Job, " ", task.Rank, " ", task.Attempt)]++
		sources[task.MaxRSSSource]++
		if stored++; task.Flags.Has(record.Recovered) {
			recovered++
		}
		switch {
		case task.Flags.Has(record.EndUnseen):
			unseen++
		case task.State == record.Unknown && losses[store.LostExitNotes].Times > 0:
			withoutExit++
		default:
			checkTask(b, &task, byJob[task.Job])
		}
	}
	ran, unaccounted := 0, 0
	var missing []string
	for _, l := range launches {
		// With no daemon, exec says so and runs its program unmeasured.
		excused := strings.Count(l.stderr, "without accounting")
		if l.status != l.kind.status {
			b.add("6, never hangs or kills a job", "%s ended with %d after %v: %s", l.job, l.status, l.took, l.stderr)
		}
		for _, name := range l.said {
			ran++
			switch count := counts[name]; {
			case count == 0 && excused > 0:
				excused--
				unaccounted++
			case count == 0:
				missing = append(missing, name+": "+l.stderr)
			case count > 1:
				b.add("1, one record", "task %q has %d records: %s", name, count, l.stderr)
			}
			delete(counts, name)
		}
	}
	for name := range counts {
		b.add("1, no record of what never ran", "task %q", name)
	}
	counted := losses[store.LostRecords].Items.Or(0) + losses[store.LostTasks].Items.Or(0)
	if int64(len(missing)) > counted {
		b.add("1, every loss is counted", "%d tasks have no record and %d are counted: %q", len(missing), counted, missing[0])
	}
	// Only the tasks that ran at a wipe can lose their exits.
	if int64(unseen) > losses[store.LostEnds].Items.Or(0) || int64(withoutExit) > 100*launchers*losses[store.LostExitNotes].Times {
		b.add("1, every loss is counted", "%d tasks have no end, and %d no exit", unseen, withoutExit)
	}
	n.t.Logf("%d tasks ran, %d of them unmeasured after exec's warning; %d records, %d recovered; by source: %v",
		ran, unaccounted, stored, recovered, sources)
	n.t.Logf("%d records are missing and %d were counted as lost; %d have no end, and %d no exit",
		len(missing), counted, unseen, withoutExit)
}

func checkTask(b breaches, task *record.Task, l *launch) {
	k, peak := l.kind, task.MaxRSSBytes.Or(0)
	if k.name == "placed" && task.ExitCode == record.Known(9) {
		b.add("3, one attach", "%+v", task)
	} else if task.State != k.state || !task.End.Known() || !task.CPUUS().Known() {
		b.add("1, a complete record", "%+v: %s", task, l.stderr)
	}
	if peak == 0 || (k.mib > 0 && !testenv.NearPeak(peak, k.mib<<20)) || task.MaxRSSHighBytes.Or(peak) < k.mib<<20 {
		b.add("2, true figures", "%+v", task)
	}
	if task.Flags.Has(record.CgroupLost) || task.Flags.Has(record.PollMissed) {
		b.add("4, record first", "%+v", task)
	}
}

func (n *node) checkLeaks(b breaches) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, "/acctd") {
			b.add("5, no cgroup leaks", "%s", path)
		}
		return nil
	})
	procs, err := procfs.AllProcs()
	n.must(err)
	for _, proc := range procs {
		if stat, err := proc.Stat(); err == nil && stat.State != "Z" && (stat.Comm == "workload" || stat.Comm == "acctd" || stat.Comm == "sleep") {
			b.add("5, no process leaks", "%d (%s)", stat.PID, stat.Comm)
		}
	}
	// The tracker's last user unpins it only if no entry is left.
	for _, pattern := range []string{"/sys/fs/bpf/acctd*", "/dev/shm/acctd*"} {
		if left, _ := filepath.Glob(pattern); len(left) > 0 {
			b.add("5, no map entry or note leaks", "%v", left)
		}
	}
}

func (n *node) checkSinks(b breaches, launches []*launch, losses map[store.LossKind]store.Loss) {
	var unfinished, overwritten int
	var example string
	n.must(n.db.QueryRow(`SELECT (SELECT count(*) FROM tasks WHERE state='RUNNING')+(SELECT count(*) FROM steps WHERE state='RUNNING'),
		count(*), COALESCE(min(was || ' by ' || now), '') FROM overwritten`).Scan(&unfinished, &overwritten, &example))
	if unfinished > 0 {
		b.add("1, delivered to SQL", "%d records are unfinished", unfinished)
	}
	if overwritten > 0 {
		b.add("1, no record is overwritten", "%d are, such as %s", overwritten, example)
	}
	jobs := map[string]bool{}
	for _, point := range n.influx.Points(n.t, "acctd_step", "max_rss_bytes") {
		jobs[point.Tags["job"]] = true
	}
	for _, l := range launches {
		if len(l.said) > strings.Count(l.stderr, "without accounting") && !jobs[l.job] && losses[store.LostSamples].Times == 0 {
			b.add("1, delivered to InfluxDB", "job %s has no point", l.job)
		}
	}
}
