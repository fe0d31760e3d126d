package sinks_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// scenario is the real binary and a real server. The cases share them, since servers are slow to set up.
type scenario struct {
	*node
	server
	cursor *store.Feed
}

func TestNothingIsLost(t *testing.T) {
	eachServer(t, func(t *testing.T, s server) {
		n := newNode(t, s.sinks)
		x := scenario{n, s, n.feed("main", s.kind)}
		for _, c := range []struct {
			name string
			run  func()
		}{
			{"awkward names", x.awkwardNames},
			{"restarted mid-run", x.restartedMidRun},
			{"restarted under the daemon", x.restartedUnderDaemon},
			{"stopped mid-run", x.stoppedMidRun},
			{"hung mid-run", x.hungMidRun},
			{"run killed mid-delivery", x.runKilled},
			{"an end before its start", x.endBeforeStart},
			{"flush killed mid-delivery", x.flushKilled},
		} {
			passed := t.Run(c.name, func(sub *testing.T) {
				n.t = sub
				c.run()
				n.flush()
				s.verify(n)
			})
			if !passed {
				return
			}
		}
	})
}

// awaitDelivery waits until the server has taken something that is committed after this call.
func (x scenario) awaitDelivery(begin func()) {
	_, head := x.positions(x.cursor)
	begin()
	testenv.Await(x.t, "a delivery", func() bool {
		cursor, _ := x.positions(x.cursor)
		return cursor > head
	})
}

func (x scenario) startDelivering(job string) (run *command) {
	x.awaitDelivery(func() { run = x.startJob(job) })
	return run
}

// shortJob runs to its end, whatever the server does, and checks what acctd says of the sinks.
func (x scenario) shortJob(job string, words ...string) {
	begin := time.Now()
	x.start("run", "-q", "--job", job, "--", "true").expect(x.t, 0, words...)
	x.t.Logf("a run of true took %v", time.Since(begin).Round(time.Millisecond))
}

func (x scenario) awkwardNames() {
	for i, name := range []string{"two\nlines", `trailing\`, `a\,b=c d"'); DROP TABLE tasks; --`, "plain"} {
		x.start("run", "-q", "-n", "2", "--job", fmt.Sprint("name", i), "--name", name, "--", "true").expect(x.t, 0)
	}
}

func (x scenario) restartedMidRun() {
	run := x.startDelivering("restart")
	x.Stop()
	x.shortJob("restart-short", "still to deliver")
	x.awaitDelivery(func() {
		x.Start(x.t)
		x.start("run", "-q", "--job", "restart-after", "--", "true").expect(x.t, 0)
	})
	x.release("restart")
	run.expect(x.t, 0)
}

// restartedUnderDaemon has no flush or later run to help: the daemon must find the server again.
func (x scenario) restartedUnderDaemon() {
	daemon := x.serve()
	var launcher *command
	x.awaitDelivery(func() {
		const rank = `sh -c 'until [ -e release-daemon ]; do sleep 0.02; done'`
		launcher = x.startProgram("sh", "-c", `"$0" exec --job daemon --rank 0 -- `+rank+"; exit", testenv.Acctd(x.t))
	})
	x.Stop()
	x.release("daemon")
	launcher.expect(x.t, 0)
	x.awaitStatus("check the address")
	x.Start(x.t)
	testenv.Await(x.t, "the step's end and an empty backlog", func() bool {
		steps := x.start("steps", "-j", "daemon", "--json").expect(x.t, 0)
		cursor, head := x.positions(x.cursor)
		return strings.Contains(steps, "COMPLETED") && cursor == head
	})
	must(x.t, daemon.Process.Signal(syscall.SIGTERM))
	daemon.expect(x.t, 0, "delivery fails", "delivery works again")
}

func (x scenario) stoppedMidRun() {
	run := x.startDelivering("stop")
	x.Stop()
	x.release("stop")
	run.expect(x.t, 0, "sink main", "still to deliver", "acctd flush")
	x.start("flush", "--timeout", "300ms").expect(x.t, 1)
	x.start("doctor").expect(x.t, 1, "FAIL  sink", "check the address")
	flush := x.start("flush", "--timeout", "100s")
	x.Start(x.t)
	flush.expect(x.t, 0)
	x.start("doctor").expect(x.t, 0, "ok    sink")
}

func (x scenario) hungMidRun() {
	run := x.startDelivering("hang")
	x.Hang()
	defer x.Resume()
	x.release("hang")
	run.expect(x.t, 0, "sink main", "still to deliver")
	x.shortJob("hang-short", "still to deliver")
	x.start("flush", "--timeout", "300ms").expect(x.t, 1)
}

// awaitWriter waits until a process is in the middle of a write to the hung server.
func (x scenario) awaitWriter() {
	testenv.Await(x.t, "a write", func() bool {
		locked, err := x.cursor.TryLock()
		must(x.t, err)
		x.cursor.Unlock()
		return !locked
	})
}

func (x scenario) runKilled() {
	run := x.startDelivering("kill")
	x.Hang()
	x.commitJob("kill-backlog", 1)
	x.awaitWriter()
	run.kill(x.t)
	x.release("kill")
	run.expect(x.t, -1)
	x.Resume()
	testenv.Await(x.t, "the tasks' recovery", func() bool {
		x.flush()
		return !strings.Contains(x.start("tasks", "--json").expect(x.t, 0), "RUNNING")
	})
}

// flushKilled kills one flush after another, each a random moment after its first batch, while a
// second one competes for the sink.
func (x scenario) flushKilled() {
	random := rand.New(rand.NewPCG(5, 5))
	for round := range 3 {
		var flushes []*command
		x.awaitDelivery(func() {
			x.commitJob(fmt.Sprint("backlog", round), 500)
			flushes = []*command{x.start("flush", "--timeout", "100s"), x.start("flush", "--timeout", "100s")}
		})
		time.Sleep(time.Duration(random.IntN(10_000)) * time.Microsecond)
		for _, flush := range flushes {
			flush.kill(x.t)
			<-flush.done
		}
		status, err := x.cursor.Status(x.t.Context())
		must(x.t, err)
		x.t.Logf("killed with a backlog of %d", status.Backlog)
	}
}

// endBeforeStart has a second node deliver a task's start between two deliveries of its end.
func (x scenario) endBeforeStart() {
	ended := x.commitJob("late", 1)
	x.flush()
	other := newNode(x.t, x.sinks)
	started := ended.Tasks[0]
	started.Outcome, started.Usage = record.Outcome{State: record.Running, Start: started.Start}, record.Usage{}
	for _, batch := range []store.Batch{
		{Tasks: []record.Task{started}, Polls: ended.Polls[:1]},
		{Tasks: ended.Tasks, Polls: ended.Polls[1:]},
	} {
		_, err := other.store.Commit(x.t.Context(), batch)
		must(x.t, err)
		other.flush()
		x.verify(x.node)
	}
}

// commitJob puts a finished job straight into the store, with four samples of each rank.
func (x scenario) commitJob(job string, ranks int) store.Batch {
	key := record.StepKey{
		JobKey: record.JobKey{Cluster: "local", Job: job, Run: "r", Attempt: 1, Origin: record.OriginRun},
		Step:   "0", Node: "n1",
	}
	start := time.Now().Add(-time.Minute)
	batch := store.Batch{Polls: []record.Poll{{StepKey: key}, {StepKey: key}, {StepKey: key}, {StepKey: key}}}
	for rank := range int64(ranks) {
		task := record.Task{
			StepKey: key, Rank: record.Known(rank),
			Outcome: record.Outcome{State: record.Completed, Start: record.At(start)},
		}
		task.ID = key.TaskID(task.Rank, task.Start)
		for i := range batch.Polls {
			task.End = record.At(start.Add(time.Duration(i+1) * time.Second))
			task.CPUUserUS, task.CPUSystemUS = record.Known(task.CPUUserUS.Or(0)+123_456+rank), record.Known(0)
			batch.Polls[i].Tasks = append(batch.Polls[i].Tasks, record.TaskSample{
				ID: task.ID, Rank: task.Rank, Final: i == len(batch.Polls)-1,
				Sample: record.Sample{At: task.End, CPUUserUS: task.CPUUserUS, CPUSystemUS: task.CPUSystemUS},
			})
		}
		batch.Tasks = append(batch.Tasks, task)
	}
	batch.Steps = []record.Step{record.SumTasks(batch.Tasks)}
	_, err := x.store.Commit(x.t.Context(), batch)
	must(x.t, err)
	return batch
}

func TestStatusShowsWhatWasSetAside(t *testing.T) {
	t.Parallel()
	influx := testenv.StartInfluxDB(t, false)
	influx.Query(t, "ALTER RETENTION POLICY autogen ON acct DURATION 1h SHARD DURATION 1h")
	x := scenario{node: newNode(t, influxServer(influx, "database").sinks)}
	old := record.Sample{At: record.At(time.Now().Add(-24 * time.Hour)), RSSBytes: record.Known(1)}
	poll := record.Poll{Tasks: []record.TaskSample{{ID: "old", Sample: old}}}
	_, err := x.store.Commit(t.Context(), store.Batch{Polls: []record.Poll{poll}})
	must(t, err)
	x.commitJob("recent", 3)
	x.start("flush", "--timeout", "100s").expect(t, 1, "1 sample set aside", "beyond retention policy")
	x.start("flush", "--timeout", "100s").expect(t, 0, "set aside earlier: 1")
	if points := influx.Points(t, "acctd_task", "cpu_user_us"); len(points) != 12 {
		t.Errorf("%d of the 12 recent samples arrived", len(points))
	}
	x.serve()
	x.awaitStatus("beyond retention policy")
}

func TestDoctorSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	influx, sql := testenv.StartInfluxDB(t, true), testenv.StartPostgreSQL(t)
	influxSink := func(name, database, secret string) string {
		return fmt.Sprintf("[[sink]]\ntype = 'influx'\nname = %q\nurl = %q\nca_file = %q\n"+
			"database = %q\nusername = %q\npassword_file = %q\n",
			name, influx.URL, influx.CAFile, database, testenv.InfluxUser, secret)
	}
	sqlSink := func(name, database, secret string) string {
		return fmt.Sprintf("[[sink]]\ntype = 'sql'\nname = %q\nurl = %q\npassword_file = %q\n",
			name, sql.URLFor(testenv.SQLUser, "", database), secret)
	}
	n := newNode(t, influxSink("a", "acct", "influx")+influxSink("b", "acct", "wrong")+
		influxSink("c", "absent", "influx")+influxSink("d", "acct", "none")+
		sqlSink("e", "acct", "sql")+sqlSink("f", "acct", "wrong")+sqlSink("g", "absent", "sql"))
	n.write("influx", testenv.InfluxPassword+"\r\n")
	n.write("sql", testenv.SQLPassword+"\n")
	n.write("wrong", "s3cret but wrong")
	_, lines, _ := strings.Cut(n.start("doctor").expect(t, 1), "acctd.toml\n")
	for _, want := range [][2]string{
		{"ok", " a at https://"},
		{"FAIL", "check the credentials"},
		{"FAIL", "database not found"},
		{"FAIL", "password_file: open"},
		{"ok", " e at postgres://"},
		{"FAIL", "refuses the credentials"},
		{"FAIL", "database does not exist"},
	} {
		var line string
		line, lines, _ = strings.Cut(lines, "\n")
		if !strings.HasPrefix(line, want[0]) || !strings.Contains(line, want[1]) {
			t.Errorf("got %q, want %q", line, want)
		}
	}
	n.start("run", "-q", "--", "sh", "-c", "exit 3").expect(t, 3, "sink b at", "sink d at", "sink g at")
}
