package daemon_test

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func (n *node) awaitLog(file, text string, times int) {
	n.Helper()
	testenv.Await(n, fmt.Sprintf("%q in %s", text, file), func() bool {
		return strings.Count(n.read(file), text) >= times
	})
}

func TestReloadReachesRunningStepsAndRotationLosesNoLine(t *testing.T) {
	t.Parallel()
	n := newNode(t, "log_file = 'file'", "log_format = 'json'", "interval = '1h'").start()
	rank := n.hold(`exec acctd exec --job running -- sh -c 'echo; read x'`)
	want(t, "debug lines before the reload", strings.Count(n.read("file"), "DEBUG"), 0)
	n.configure("log_file = 'file'", "log_format = 'json'", "interval = '10ms'", "log_level = 'debug'")
	n.signal(syscall.SIGHUP)
	n.awaitLog("file", `"msg":"polled","job":"running"`, 3)

	// Each refusal is one line, with its number in it.
	conn, sent := n.dial(), 0
	const rotations = 10
	for rotation := range rotations {
		must(t, os.Rename(n.dir+"/file", fmt.Sprint(n.dir, "/file.", rotation)))
		n.signal(syscall.SIGHUP)
		for ; sent%20 != 0 || !strings.Contains(n.read("file"), "reloaded"); sent++ {
			must(t, conn.WriteLine(fmt.Appendf(nil, `{"v":1,"op":"line%d"}`+"\n", sent)))
			_, _, err := conn.ReadLine()
			must(t, err)
		}
	}
	rank.finish()
	n.idle()
	n.stop(syscall.SIGTERM)
	next := 0
	for _, line := range parseLines[struct{ Error string }](t, n.run("cat file.? file")) {
		if strings.HasPrefix(line.Error, fmt.Sprintf("line%d:", next)) {
			next++
		}
	}
	want(t, "lines in order", next, sent)
}

func TestBadReloadKeepsTheOldConfiguration(t *testing.T) {
	t.Parallel()
	n := newNode(t, "interval = '2s'", "log_file = 'file'").start()
	for i, fault := range []string{"intervall = '1s'", "log_file = 'no/such/dir'", "operator_group = 'no such group'"} {
		n.configure("interval = '3s'", fault)
		wantText(t, n.try("acctd serve --check").stderr, strings.Fields(fault)[0])
		must(t, os.Rename(n.dir+"/file", fmt.Sprint(n.dir, "/file.", i)))
		n.signal(syscall.SIGHUP)
		n.awaitLog("file", "reload failed", 1)
		wantText(t, n.run("acctd status --socket s"), "every 2s", "the last reload was refused")
	}
	wantText(t, n.read("file.1"), "line 5", "intervall")

	n.configure("interval = '3s'", "cluster = 'other'")
	wantText(t, n.run("acctd serve --check"), "ok")
	n.signal(syscall.SIGHUP)
	n.awaitLog("log", "need a restart", 1)
	wantText(t, n.run("acctd status"), "every 3s", "cluster local")
}

func TestSystemdHearsFromTheDaemon(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	systemd, err := net.ListenPacket("unixgram", n.dir+"/notify")
	must(t, err)
	defer systemd.Close()
	must(t, systemd.SetDeadline(time.Now().Add(2*time.Minute)))
	await := func(state string) {
		for message := make([]byte, 256); ; {
			length, _, err := systemd.ReadFrom(message)
			must(t, err)
			if strings.HasPrefix(string(message[:length]), state) {
				return
			}
		}
	}
	n.spawn("NOTIFY_SOCKET="+n.dir+"/notify", "WATCHDOG_USEC=600000")
	await("READY=1")
	_, err = n.Hello(t.Context())
	must(t, err)
	await("WATCHDOG=1")
	await("WATCHDOG=1")
	n.signal(syscall.SIGHUP)
	await("RELOADING=1\nMONOTONIC_USEC=")
	await("READY=1")
	must(t, os.Remove(n.Socket))
	n.awaitLog("log", "the watchdog is not fed", 1)
	n.signal(syscall.SIGTERM)
	await("STOPPING=1")
}

// wantToSurviveAFullDisk runs tasks between fill and free.
func (n *node) wantToSurviveAFullDisk(fill, free func()) {
	early := n.hold(`exec acctd exec --job early -- sh -c 'echo; read x; workload anon=32'`)
	fill()
	early.finish()
	want(n, "warnings", n.try("acctd exec --job late -- workload anon=16").stderr, "")
	run := n.try("acctd run --job run -- workload anon=8 exit=3")
	want(n, "the status of a run", run.status.ExitStatus(), 3)
	wantText(n, run.stderr, "keeps the records")
	status := n.try("acctd status")
	want(n, "the status of status", status.status.ExitStatus(), 1)
	wantText(n, status.stdout, "FAIL  store")
	if n.cgroup != nil {
		_, err := os.Stat(n.cgroup.Memory + "/acctd/uid_0/job_early/step_0/task_0")
		must(n, err)
	}

	free()
	for job, mib := range map[string]int64{"early": 32, "late": 16, "run": 8} {
		wantPeak(n, n.onlyTask(job), mib, record.Exact)
	}
	n.wantNothingLeft()
	n.awaitLog("log", "being stored again", 1)
}

// A limit on the size of files stands in for the full disk here. The guest's test has a real one.
func TestDaemonOutlastsAStoreThatCannotGrow(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	limit := func(bytes uint64) func() {
		return func() {
			size := unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}
			must(t, unix.Prlimit(n.daemon.Process.Pid, unix.RLIMIT_FSIZE, &size, nil))
		}
	}
	n.wantToSurviveAFullDisk(limit(1), limit(unix.RLIM_INFINITY))
}

func TestRetention(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"retention_age = '1ms'", "retention_size = '1K'"} {
		n := newNode(t).start()
		n.run("acctd run -n 2 -- true")
		want(t, "records before "+rule, len(n.tasks("")), 2)
		n.configure(rule)
		n.signal(syscall.SIGHUP)
		testenv.Await(t, rule, func() bool { return len(n.tasks("")) == 0 })
	}
}

func TestRecordsWaitForTheSinkPastRetention(t *testing.T) {
	t.Parallel()
	database := testenv.StartPostgreSQL(t)
	_, url := database.NewDatabase(t)
	n := newNode(t, "retention_age = '1ms'", "[[sink]]", "type = 'sql'", fmt.Sprintf("url = %q", url))
	n.run("acctd migrate --db '" + url + "'")
	database.Stop()
	n.start().run("acctd run -n 2 -- true")
	n.signal(syscall.SIGHUP)
	n.awaitLog("log", "kept past retention", 1)
	want(t, "records while the sink is down", len(n.tasks("")), 2)
	if status := n.run("acctd status"); !regexp.MustCompile(`backlog of records: 5;`).MatchString(status) {
		t.Errorf("want a backlog of 2 tasks, their programs and a step:\n%s", status)
	}

	database.Start(t)
	n.run("acctd flush --timeout 2m")
	want(t, "records in the database", len(n.tasks("--db '"+url+"'")), 2)
	n.signal(syscall.SIGHUP)
	testenv.Await(t, "the records to be pruned", func() bool { return len(n.tasks("")) == 0 })
}

// The packaged unit takes CAP_SYS_NICE away, without which one thread cannot set another's slack.
func TestAllThreadsHaveTimerSlackWithoutPrivilege(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	n := newNode(t)
	n.run(fmt.Sprintf("mkdir own; chown %d own", ann))
	daemon := n.hold("echo $$; exec " + as(t, ann) + "acctd serve --socket own/s --state-dir own/state")
	n.awaitDaemonOf(ann, "own/s")
	slacks := fmt.Sprintf("for t in $(ls /proc/%d/task); do cat /proc/$t/timerslack_ns; done | sort -u", daemon.pid())
	want(t, "the threads' slacks", n.run(slacks), "2000000\n")
	must(t, daemon.Process.Signal(syscall.SIGTERM))
	daemon.finish()
}
