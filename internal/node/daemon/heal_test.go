package daemon_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// database is a cluster's database with one node.
type database struct {
	*sql.DB
	n   *node
	url string
}

// addDatabase gives a node that is not running a sink, and starts it.
func (n *node) addDatabase(server *testenv.SQL, config ...string) database {
	name, url := server.NewDatabase(n)
	n.configure(append(config, "[[sink]]", "type = 'sql'", fmt.Sprintf("url = %q", url))...)
	n.run("acctd migrate --db '" + url + "'")
	n.start()
	return database{server.Open(n, name), n, url}
}

func (d database) exec(script string) {
	d.n.Helper()
	_, err := d.Exec(script)
	must(d.n, err)
}

func (d database) tasks() []record.Task { return d.n.tasks("--db '" + d.url + "'") }

func (d database) await(where string, count int) {
	d.n.Helper()
	testenv.Await(d.n, fmt.Sprint(count, " tasks with ", where), func() bool {
		var got int
		return d.QueryRow("SELECT COUNT(*) FROM tasks WHERE "+where).Scan(&got) == nil && got == count
	})
}

func (d database) backUp() {
	d.exec(`DROP TABLE IF EXISTS old_tasks, old_steps;
		CREATE TABLE old_tasks AS SELECT * FROM tasks; CREATE TABLE old_steps AS SELECT * FROM steps`)
}

func (d database) restore() {
	d.exec(`BEGIN; DELETE FROM tasks; DELETE FROM steps; INSERT INTO tasks SELECT * FROM old_tasks ON CONFLICT DO NOTHING;
		INSERT INTO steps SELECT * FROM old_steps ON CONFLICT DO NOTHING; COMMIT`)
}

// lost returns the total of one kind of loss, whether the daemon runs or not.
func (n *node) lost(kind store.LossKind) store.Loss {
	records, err := store.New(n.dir+"/state", "n1")
	must(n, err)
	defer records.Close()
	losses := records.Losses()
	if status, err := n.Status(n.Context()); err == nil {
		losses = status.Losses
	}
	for _, loss := range losses {
		if loss.Kind == kind {
			return loss
		}
	}
	return store.Loss{}
}

// wantLoss wants one loss of a kind to be counted, logged once and shown by status.
func (n *node) wantLoss(kind store.LossKind) {
	n.Helper()
	testenv.Await(n, "the loss "+string(kind), func() bool { return n.lost(kind).Times > 0 })
	want(n, "times of "+string(kind), n.lost(kind).Times, 1)
	want(n, "log lines of "+string(kind), strings.Count(n.read("log"), "loss="+string(kind)+" "), 1)
	wantText(n, n.run("acctd status"), string(kind)+": times: 1")
}

func (n *node) zero(path string, at, length int64) {
	file, err := os.OpenFile(filepath.Join(n.dir, path), os.O_WRONLY, 0)
	must(n, err)
	_, err = file.WriteAt(make([]byte, length), at)
	must(n, err)
	must(n, file.Close())
}

func (n *node) journals() []string {
	paths, _ := filepath.Glob(n.dir + "/state/n1/open/*.jsonl")
	for i := range paths {
		paths[i] = strings.TrimPrefix(paths[i], n.dir)
	}
	return paths
}

func (n *node) awaitRunning(count int) {
	testenv.Await(n, "RUNNING rows", func() bool {
		return strings.Count(n.run("acctd tasks --json --state-dir state"), `"RUNNING"`) == count
	})
}

// stoppedNode is an exact node whose daemon is not running.
func stoppedNode(t *testing.T) *node {
	n := newExactNode(t)
	n.stop(syscall.SIGTERM)
	return n
}

const heldRank = `acctd exec --job held -- sh -c 'workload anon=32; echo; read x; exit 3'`

func TestRecordsAndJournalsOutliveAccidents(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgreSQL(t)
	for name, test := range map[string]func(*testing.T, *node, database){
		"pruned, then restarted": testPrunedThenRestarted,
		"damaged store":          testDamagedStore,
		"deleted state":          testDeletedState,
		"node without state":     testNodeWithoutState,
		"restored database":      testRestoredDatabase,
		"renamed node":           testRenamedNode,
	} {
		t.Run(name, func(t *testing.T) {
			n := stoppedNode(t)
			test(t, n, n.addDatabase(server))
		})
	}
}

// There are enough tasks for the journal to be written anew.
func testPrunedThenRestarted(t *testing.T, n *node, db database) {
	launcher := n.hold(`for i in $(seq 0 69); do acctd exec --job farm --rank $i -- workload anon=1; done; echo; read x
		acctd exec --job farm --rank 70 -- true; acctd exec --job farm --rank 5 -- true`)
	db.await("state='COMPLETED'", 70)
	before := fmt.Sprint(db.tasks())
	wantText(t, n.run("acctd flush; acctd prune --before 2099-01-01"), "Deleted 70 task")
	n.stop(syscall.SIGKILL)
	n.start().run("acctd flush")
	want(t, "tasks on the node", len(n.tasks("")), 0)
	want(t, "the database", fmt.Sprint(db.tasks()), before)

	var cpuUS int64
	launcher.finish()
	n.wantNothingLeft()
	n.run("acctd flush")
	steps := n.steps("--duplicates -j farm")
	for _, task := range db.tasks() {
		if task.StepKey == steps[0].StepKey {
			cpuUS += task.CPUUS().Or(0)
		}
	}
	want(t, "launches", len(steps), 2)
	want(t, "tasks of the first", steps[0].Tasks, 71)
	want(t, "their CPU time", steps[0].CPUUS(), record.Known(cpuUS))
}

func testDamagedStore(t *testing.T, n *node, db database) {
	held := n.hold("exec " + heldRank)
	n.run("acctd run -q -n 3 --job before -- true")
	n.stop(syscall.SIGTERM)
	n.zero("state/n1/acctd.db", 0, 4096)
	n.start().run("acctd run -q -n 3 --job after -- true")
	held.finish()
	db.await("state<>'RUNNING'", 7)
	want(t, "tasks on the node", len(n.tasks("")), 7)
	wantPeak(t, n.onlyTask("held"), 32, n.onlyTask("held").MaxRSSSource)
	n.wantLoss(store.LostStore)
	n.wantNothingLeft()
}

func testDeletedState(t *testing.T, n *node, db database) {
	held := n.hold("exec " + heldRank)
	n.run("acctd run -q -n 3 --job before -- true")
	must(t, os.Rename(n.dir+"/state", n.dir+"/doomed"))
	must(t, os.RemoveAll(n.dir+"/doomed"))
	testenv.Await(t, "the daemon to bring all back", func() bool {
		for _, name := range []string{"acctd.db", "daemon.lock", "notes", "losses.json"} {
			if _, err := os.Stat(n.dir + "/state/n1/" + name); err != nil {
				return false
			}
		}
		return len(n.journals()) == 1
	})
	n.stop(syscall.SIGKILL)
	held.finish()
	n.start()
	want(t, "the held task", ending(n.onlyTask("held").Outcome), "FAILED 3")
	want(t, "tasks on the node", len(n.tasks("")), 4)
	db.await("state<>'RUNNING'", 4)
	n.wantLoss(store.LostStore)
	n.wantNothingLeft()
}

func testNodeWithoutState(t *testing.T, n *node, db database) {
	held := n.hold("exec " + heldRank)
	db.await("state='RUNNING' AND max_rss_bytes>0", 1)
	n.stop(syscall.SIGKILL)
	held.finish()
	notes, _ := os.Readlink(n.dir + "/state/n1/notes")
	must(t, os.RemoveAll(notes))
	must(t, os.RemoveAll(n.dir+"/state"))
	// Other tests' processes would count as ones that may still hold the step, were it of this boot.
	db.exec("UPDATE steps SET started_at='2001-01-01'; UPDATE tasks SET started_at='2001-01-01'")
	db.exec("INSERT INTO steps SELECT (jsonb_populate_record(s, '{\"id\":\"other\",\"node\":\"n2\"}')).* FROM steps s")
	n.start()
	db.await("state='NODE_FAIL' AND flags='end_unseen' AND ended_at IS NULL AND max_rss_source='estimate'", 1)
	wantPeak(t, db.tasks()[0], 32, record.Estimate)
	var states string
	must(t, db.QueryRow("SELECT string_agg(state, ' ' ORDER BY node) FROM steps").Scan(&states))
	want(t, "the steps of this node and of another", states, "NODE_FAIL RUNNING")
	n.wantLoss(store.LostEnds)
	n.wantNothingLeft()
}

func testRestoredDatabase(t *testing.T, n *node, db database) {
	held := n.hold("exec " + heldRank)
	db.await("state='RUNNING'", 1)
	db.backUp()
	held.finish()
	n.run("acctd run -q -n 3 --job after -- true")
	db.await("state<>'RUNNING'", 4)
	n.run("acctd flush")
	db.restore()
	n.run("acctd run -q --job later -- true")
	db.await("state<>'RUNNING'", 5)
	want(t, "the database", fmt.Sprint(db.tasks()), fmt.Sprint(n.tasks("")))
	n.wantLoss(store.LostInSink)

	// What an admin has pruned is no loss, and comes back only if it is asked for.
	n.run("acctd flush; acctd prune --before 2099-01-01 --db '" + db.url + "'; acctd flush")
	db.await("true", 0)
	wantText(t, n.run("acctd resend --since 2001-01-01 --until 2002-01-01"), "records sent: 0")
	wantText(t, n.run("acctd resend --since 2001-01-01"), "records sent: 14")
	want(t, "the database after a resend", fmt.Sprint(db.tasks()), fmt.Sprint(n.tasks("")))
	wantText(t, n.try("acctd resend --since 2001-01-01 --sink none").stderr, `no sink has the name "none"`)
}

func testRenamedNode(t *testing.T, n *node, db database) {
	db.exec("ALTER TABLE tasks RENAME TO away")
	held := n.hold("exec " + heldRank)
	n.run("acctd run -q -n 3 --job backlog -- true")
	n.stop(syscall.SIGTERM)
	db.exec("ALTER TABLE away RENAME TO tasks")
	must(t, os.WriteFile(n.dir+"/acctd.toml", []byte(strings.Replace(n.read("acctd.toml"), "'n1'", "'n2'", 1)), 0o644))
	n.start()
	db.await("node='n1' AND state='COMPLETED'", 3)
	held.finish()
	db.await("node='n1' AND exit_code=3", 1)
	n.wantNothingLeft()
	served := 0
	for _, err := range n.Tasks(t.Context(), record.Query{}) {
		must(t, err)
		served++
	}
	want(t, "tasks that the daemon serves", served, 4)
}

func TestDamagedOrMissingJournal(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil  func(n *node, journal string)
		loss   store.LossKind
		ending string
	}{
		"first line": {func(n *node, journal string) { n.zero(journal, 0, 16) }, store.LostJournal, "FAILED 3"},
		"all lines":  {func(n *node, journal string) { n.zero(journal, 0, 1<<16) }, store.LostJournal, "UNKNOWN"},
		"deleted":    {func(n *node, journal string) { must(n, os.Remove(n.dir+journal)) }, store.LostEnds, "UNKNOWN"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newExactNode(t)
			held := n.hold("exec " + heldRank)
			n.awaitRunning(1)
			n.stop(syscall.SIGKILL)
			c.spoil(n, n.journals()[0])
			n.start()
			held.finish()
			task := n.onlyTask("held")
			want(t, "the task", ending(task.Outcome), c.ending)
			want(t, "whether its end was unseen", task.Flags.Has(record.EndUnseen), c.ending == "UNKNOWN")
			want(t, "its step is final", n.steps("")[0].State.Final(), true)
			n.wantLoss(c.loss)
			n.stop(syscall.SIGTERM) // a running daemon would take up to half a minute to look again
			n.start().wantNothingLeft()
		})
	}
}

func TestWipedNotes(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	notes, err := os.Readlink(n.dir + "/state/n1/notes")
	must(t, err)
	must(t, os.RemoveAll(notes))
	held := n.hold("exec " + heldRank)
	n.wantLoss(store.LostExitNotes)
	n.stop(syscall.SIGKILL)
	held.finish()
	want(t, "the task", ending(n.start().onlyTask("held").Outcome), "FAILED 3")
	n.wantNothingLeft()
}

func TestNotesWipedWhileTheDaemonIsDown(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	held := n.hold("exec " + heldRank)
	notes, err := os.Readlink(n.dir + "/state/n1/notes")
	must(t, err)
	n.stop(syscall.SIGKILL)
	held.finish()
	must(t, os.RemoveAll(notes))
	want(t, "the task", ending(n.start().onlyTask("held").Outcome), "UNKNOWN")
	n.wantLoss(store.LostExitNotes)
	n.wantNothingLeft()
}

func TestStepKeepsItsCountersWhileTasksAreNew(t *testing.T) {
	t.Parallel()
	n := newNode(t, metricsOn, "interval = '1h'").start()
	n.hold(`acctd exec --job farm --rank 0 -- workload burn=20; acctd exec --job farm --rank 1 -- sh -c 'echo; read x'`)
	n.run("acctd tasks") // waits for the first rank's record
	text := n.scrape()
	want(t, "running tasks", metric(text, `acctd_step_tasks\{.*\}`), 1)
	want(t, "whether it has the first rank's CPU time", metric(text, `acctd_step_cpu_user_seconds_total\{.*\}`) >= 0, true)
}

// The disk is a small tmpfs inside cgroup-box.
func TestFullDiskStopsNeitherTheDaemonNorAJob(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	cgroup := testenv.NewCgroup(t)
	testenv.Need(t, cgroup.Memory != cgroup.Unified, "memory on cgroup v1, for cgroup-box")
	box, err := filepath.Abs("../../../scripts/cgroup-box")
	must(t, err)
	n := newNode(t)
	must(t, os.WriteFile(n.dir+"/script", []byte(`set -u
		mount -t tmpfs tmpfs /dev/shm && mkdir state own && mount -t tmpfs -o size=2M tmpfs state || exit
		fill() { cat /dev/zero >state/filler 2>/dev/null; }
		serve() { acctd serve 2>>log & until acctd top >/dev/null 2>&1; do sleep 0.05; done; }
		serve; acctd run -q --job before -- true; kill $!; wait
		acctd run -q --state-dir state/own --job before -- true
		fill
		acctd run -q --state-dir state/own --job alone -- sh -c 'exit 4'; echo "alone $?"
		serve; acctd run -q --job full -- sh -c 'exit 3'; echo "with the daemon $?"
		echo "readable $(acctd tasks --json -j before | wc -l)"
		kill -9 $!; wait; rm state/filler; serve
		acctd flush --state-dir state/own
		acctd tasks --csv -j full; acctd tasks --csv --state-dir state/own -j alone
		kill $!; wait; echo "left:" /dev/shm/* $(find /sys/fs/cgroup -name 'job_*')`), 0o644))
	got := n.try(box + " sh script")
	wantText(t, got.stdout, "alone 4\n", "with the daemon 3\n", "readable 1\n", "FAILED,3,", "FAILED,4,", "left: /dev/shm/*\n")
	wantText(t, got.stderr, "not stored yet")
}
