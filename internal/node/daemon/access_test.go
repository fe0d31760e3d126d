package daemon_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// Two users and a group that need no entry in /etc.
const (
	ann       = 61001
	bob       = 61002
	operators = 61100
)

// as returns the start of a command line that runs as a user.
func as(tb testing.TB, uid int, groups ...int) string {
	tb.Helper()
	testenv.NeedRoot(tb)
	flag := "--clear-groups"
	if len(groups) > 0 {
		flag = fmt.Sprint("--groups=", groups[0])
	}
	return fmt.Sprintf("%s --reuid=%[2]d --regid=%[2]d %s ", testenv.NeedProgram(tb, "setpriv"), uid, flag)
}

// awaitDaemonOf waits until a user's own daemon answers on a socket.
func (n *node) awaitDaemonOf(uid int, socket string) {
	n.Helper()
	testenv.Await(n, "the user's daemon", func() bool {
		return n.try(as(n, uid)+"acctd status --socket "+socket).status == 0
	})
}

// TestMain lets the tests run their own binary, as any user, as a client that sends what it is told.
func TestMain(m *testing.M) {
	if socket := os.Getenv("RAW_CLIENT"); socket != "" {
		if err := rawClient(socket, os.Args[1:]); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	if kind := os.Getenv("FLOOD"); kind != "" {
		runFlood(kind, os.Args[1], os.Args[2])
	}
	m.Run()
}

// rawClient sends each request on a connection of its own, which it keeps, and prints the first line
// of each answer.
func rawClient(socket string, requests []string) error {
	for _, request := range requests {
		conn, err := wire.Dial(socket)
		if err != nil {
			return err
		}
		defer conn.Close()
		request = strings.ReplaceAll(request, "SELF", fmt.Sprint(os.Getpid()))
		_ = conn.WriteLine([]byte(request + "\n")) // a refusal may come first
		line, _, err := conn.ReadLine()
		if err != nil {
			return err
		}
		fmt.Printf("%s\n", line)
	}
	return nil
}

// ask sends requests as a user, and returns the code of each refusal, "ok" or "row".
func (n *node) ask(uid int, requests ...string) string {
	n.Helper()
	// The descriptor gets past the directories of the test's binary, which only root can enter.
	script := fmt.Sprintf("RAW_CLIENT=%s %s /proc/self/fd/5 5</proc/%d/exe", n.Socket, as(n, uid), os.Getpid())
	for _, request := range requests {
		script += ` '{"v":1,` + request + `}'`
	}
	var codes []string
	for _, reply := range parseLines[wire.Reply](n, n.run(script)) {
		switch {
		case reply.Error != nil:
			codes = append(codes, string(reply.Code))
		case reply.OK:
			codes = append(codes, "ok")
		default:
			codes = append(codes, "row")
		}
	}
	return strings.Join(codes, " ")
}

func TestUsersAndOperatorsFromLDAP(t *testing.T) {
	testenv.NameService(t)
	n := newNode(t, "operator_group = '"+testenv.LDAPGroup+"'").start()
	testenv.Await(t, "a record with the name, which a busy host may not have for the first", func() bool {
		n.run(as(t, testenv.LDAPUID) + "acctd exec --job 42 -- true")
		n.idle()
		return n.onlyTask("42").User == testenv.LDAPUser
	})
	wantText(t, n.run(as(t, bob, testenv.LDAPGID)+"acctd tasks --json -j 42"), `"user":"ldap-ada"`)
}

func TestUsersReadOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	n := newExactNode(t, fmt.Sprintf("operator_group = '%d'", operators), "interval = '50ms'")
	n.run(as(t, ann) + "acctd run --job 42 --name secret -- workload anon=64 hold=150")
	n.run(as(t, bob) + "acctd run --job 42 -- workload anon=16")
	n.hold("exec " + as(t, ann) + "acctd exec --job 43 --name secret -- sh -c 'echo; read x'")

	for _, command := range []string{
		"tasks --duplicates", "steps", "jobs --json", "acct -a -o JobName", "report -j 42", "top", "status --json",
	} {
		if got := n.run(as(t, bob) + "acctd " + command); strings.Contains(got, "secret") {
			t.Errorf("acctd %s shows another user's job:\n%s", command, got)
		}
	}
	wantText(t, n.run(as(t, ann)+"acctd top"), "secret")
	for _, op := range []string{"tasks", "steps", "history"} {
		request := fmt.Sprintf(`"op":%q,"uids":[%d]`, op, ann)
		want(t, op+" for the owner and for another", n.ask(ann, request)+" "+n.ask(bob, request), "row ok")
	}
	want(t, "reading the store itself", n.try(as(t, bob)+"cat state/n1/*").stdout, "")

	for who, c := range map[string]struct {
		prefix string
		peaks  []int64
	}{
		"the first user": {as(t, ann), []int64{64}}, "the second": {as(t, bob), []int64{16}},
		"an operator": {as(t, bob, operators), []int64{64, 16}}, "root": {"", []int64{64, 16}},
	} {
		tasks := parseLines[record.Task](t, n.run(c.prefix+"acctd tasks --json -j 42"))
		if len(tasks) != len(c.peaks) {
			t.Fatalf("%s reads %d records, want %d", who, len(tasks), len(c.peaks))
		}
		for i, mib := range c.peaks {
			wantPeak(t, tasks[i], mib, record.Exact)
		}
	}
}

func TestUsersCannotDisturbOneAnother(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	rank := n.hold("exec " + as(t, ann) + `acctd run -q --job 42 --run r -- sh -c 'echo $$; read x; workload anon=32'`)
	var step, task string
	for live, err := range n.Live(t.Context()) {
		must(t, err)
		step, task = live.Step.ID, live.Tasks[0].Task.ID
	}
	adoptRank := fmt.Sprintf(`"op":"adopt","job":"x","pid":%d`, rank.pid())
	joinAsAnn := fmt.Sprintf(`"within":%q,"join":true,"uid":%d,"user":"root"`, step, ann)
	for request, code := range map[string]string{
		adoptRank:                        "denied",
		`"op":"adopt","job":"x","pid":1`: "denied",
		fmt.Sprintf(`"op":"exit","task_id":%q,"exit_code":1`, task):         "not_found",
		fmt.Sprintf(`"op":"enter","step_id":%q,"pid":SELF`, step):           "not_found",
		fmt.Sprintf(`"op":"impose","step_id":%q,"state":"CANCELLED"`, step): "not_found",
		fmt.Sprintf(`"op":"end","step_id":%q`, step):                        "not_found",
		`"op":"adopt","job":"42","run":"r","pid":SELF,` + joinAsAnn:         "ok",
	} {
		want(t, request, n.ask(bob, request), code)
	}
	want(t, "a process of one's own that is no child", n.ask(ann, adoptRank), "denied")

	want(t, "wait status", rank.finish(), 0)
	n.wantNothingLeft()
	tasks := n.tasks("-j 42")
	if len(tasks) != 2 || tasks[0].UID != ann || tasks[1].UID != bob || tasks[1].User == "root" {
		t.Fatalf("want one record for each user: %+v", tasks)
	}
	wantPeak(t, tasks[0], 32, record.Exact)
	if first := n.steps("-j 42")[0]; first.Tasks != 1 || first.State != record.Completed {
		t.Errorf("the first user's step: %+v", first)
	}
}

func TestLimitsBindEachUserApart(t *testing.T) {
	t.Parallel()
	n := newNode(t, "max_tasks_per_user = 2", "max_connections_per_user = 3").start()
	const hello = `"op":"hello"`
	want(t, "four connections", n.ask(ann, hello, hello, hello, hello), "ok ok ok limit")
	first := n.hold("exec " + as(t, ann) + "acctd exec -- sh -c 'echo; read x'")
	n.hold("exec " + as(t, ann) + "acctd exec -- sh -c 'echo; read x'")

	third := n.try(as(t, ann) + "acctd exec -- echo ran")
	wantText(t, third.stdout+third.stderr, "ran", "max_tasks_per_user")
	want(t, "another user's warnings", n.try(as(t, bob)+"acctd exec -- true").stderr, "")
	first.finish()
	testenv.Await(t, "room for another task", func() bool {
		return n.try(as(t, ann)+"acctd exec -- true").stderr == ""
	})
}

func TestClientsHandNothingToAnotherUsersSocket(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	n := newNode(t)
	n.run(fmt.Sprintf("mkdir own; chown %d own", ann))
	n.hold("echo; exec " + as(t, ann) + "acctd serve --socket own/s --state-dir own/state")
	n.awaitDaemonOf(ann, "own/s")
	for _, prefix := range []string{as(t, bob), ""} {
		got := n.try(prefix + "acctd exec --socket own/s -- echo ran")
		wantText(t, got.stdout+got.stderr, "ran", fmt.Sprint("belongs to uid ", ann))
	}
	n.Socket = n.dir + "/own/s"
	want(t, "a user's daemon, asked by another", n.ask(bob, `"op":"hello"`), "denied")
}

func TestBadRequestsGetAReason(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	adopt := fmt.Sprintf(`{"v":1,"op":"adopt","pid":%d,`, os.Getpid())
	for request, reason := range map[string]string{
		"\x00\xff":                                                      "bad_request",
		"[]":                                                            "bad_request",
		strings.Repeat("[", wire.MaxRequest):                            "bad_request",
		strings.Repeat(" ", wire.MaxRequest+1):                          "longer than 65536 bytes",
		`{"v":2,"op":"hello"}`:                                          "bad_version",
		`{"v":1,"op":"dance"}`:                                          "unknown_op",
		`{"v":1,"op":"hello","later":[1]}` + "\r":                       `{"ok":true`,
		`{"v":1,"op":"tasks","uids":"me"}`:                              `the key \"uids\"`,
		`{"v":1,"op":"end","state":"RUNNING"}`:                          "not a final state",
		`{"v":1,"op":"begin","job":"x","tasks":-1}`:                     "tasks -1",
		`{"v":1,"op":"begin","job":"x","first_rank":-1}`:                "rank -1",
		adopt + `"job":"../x"}`:                                         "job id",
		adopt + `"job":"x","rank":-1}`:                                  "rank -1",
		adopt + `"job":"x","attempt":-1}`:                               "attempt -1",
		adopt + `"job":"x","on_repeat":"dance"}`:                        "on_repeat",
		adopt + `"job":"x","name":"` + strings.Repeat("n", 5000) + `"}`: "longer than 1024 bytes",
	} {
		conn := n.dial()
		must(t, conn.WriteLine([]byte(request+"\n")))
		reply, _, err := conn.ReadLine()
		must(t, err)
		wantText(t, string(reply), reason)
	}
	conn := n.dial()
	must(t, conn.WriteLine([]byte(adopt+`"job":"x"}`+"\n"), 2))
	reply, _, _ := conn.ReadLine()
	wantText(t, string(reply), "not a pidfd")
	n.wantNothingLeft()
}

func (n *node) dial() *wire.Conn {
	conn, err := wire.Dial(n.Socket)
	must(n, err)
	n.Cleanup(func() { _ = conn.Close() })
	return conn
}

// The stalled clients stay so until the test ends, so a daemon that waited for one would never finish.
func TestStalledClientsDelayNobody(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.run("acctd run -n 8 --name " + strings.Repeat("n", 1000) + " -- true")
	for range 50 {
		n.dial() // says nothing
		must(t, n.dial().WriteLine([]byte(`{"v":1,"op":"ado`)))
		must(t, n.dial().WriteLine([]byte("\x00garbage\n")))
	}
	for range 8 { // these ask for far more than a socket holds, and read none of it
		must(t, n.dial().WriteLine([]byte(strings.Repeat(`{"v":1,"op":"tasks"}`+"\n", 200))))
	}
	want(t, "warnings", n.try("acctd exec --job j -- workload exit=3").stderr, "")
	want(t, "the record", ending(n.onlyTask("j").Outcome), "FAILED 3")
	if status, _ := n.Status(t.Context()); status.Connections < 108 {
		t.Errorf("only %d connections are open, so the clients were not stalled", status.Connections)
	}
	n.stop(syscall.SIGTERM) // nor do they hold up a stop
}

func TestLateAnswerTakesTheTaskBack(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	child := n.hold("echo $$; read x")
	conn := n.dial()
	must(t, conn.CloseRead()) // as a client does whose deadline has passed
	const request = `{"v":1,"op":"adopt","job":"j","pid":%d,"launcher_pid":%[1]d}` + "\n"
	must(t, conn.WriteLine(fmt.Appendf(nil, request, child.pid())))
	testenv.Await(t, "the adoption", func() bool {
		status, _ := n.Status(t.Context())
		return status.AcceptedTasks == 1 && status.Connections == 1
	})
	child.finish()
	n.wantNothingLeft()
	want(t, "records", len(n.tasks(""))+len(n.steps("")), 0)
}

func TestSocketIsNeverTakenFromAnother(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	listener, err := net.Listen("unix", n.dir+"/other")
	must(t, err)
	defer listener.Close()
	for flags, reason := range map[string]string{
		"--state-dir second":                     "another daemon",
		"--socket second":                        "another daemon",
		"--state-dir second --socket other":      "another program is listening",
		"--state-dir second --socket acctd.toml": "not a socket",
	} {
		wantText(t, n.try("acctd serve "+flags).stderr, reason)
	}
	n.run("acctd status")
}

func TestLongSocketPath(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.Socket = n.dir + "/" + strings.Repeat("deep", 50) + "/s"
	n.env = append(n.env, "ACCTD_SOCKET="+n.Socket)
	n.start().run("acctd exec --job j -- true")
	want(t, "the record", ending(n.onlyTask("j").Outcome), "COMPLETED 0")
}

// Adding a file to the runtime's poller asks its file system, with a lock that all connections need.
// A user's FUSE server would decide for how long.
func TestPassedDescriptorsStayOutOfThePoller(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	var pipe [2]int
	must(t, syscall.Pipe2(pipe[:], syscall.O_NONBLOCK|syscall.O_CLOEXEC))
	defer func() { _, _ = syscall.Close(pipe[0]), syscall.Close(pipe[1]) }()
	var stat syscall.Stat_t
	must(t, syscall.Fstat(pipe[0], &stat))
	conn := n.dial()
	must(t, conn.WriteLine([]byte(`{"v":1,`), pipe[0]))
	holds := func() bool {
		open := n.try(fmt.Sprintf("ls -l /proc/%d/fd", n.daemon.Process.Pid)).stdout
		return strings.Contains(open, fmt.Sprintf("pipe:[%d]", stat.Ino))
	}
	testenv.Await(t, "the descriptor to arrive", holds)
	polled := n.try(fmt.Sprintf("cat /proc/%d/fdinfo/* | grep ^tfd", n.daemon.Process.Pid)).stdout
	if polled == "" || strings.Contains(polled, fmt.Sprintf(" ino:%x ", stat.Ino)) {
		t.Errorf("the pipe's inode is %x, and the daemon polls:\n%s", stat.Ino, polled)
	}
	must(t, conn.Close())
	testenv.Await(t, "the descriptor to be closed", func() bool { return !holds() })
}

func TestOnlyOperatorsSeeWhyThingsFail(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0") // takes connections, and never answers
	must(t, err)
	defer silent.Close()
	n := newNode(t, fmt.Sprintf("operator_group = '%d'", operators),
		"[[sink]]", "type = 'influx'", "database = 'd'", fmt.Sprintf("url = 'http://%s'", silent.Addr())).start()
	n.configure("private_key = 1")
	n.signal(syscall.SIGHUP)
	status := func(prefix string) string { return n.try(prefix + "acctd status --json --socket s").stdout }
	testenv.Await(t, "the reload to fail", func() bool { return strings.Contains(status(""), "private_key") })
	wantText(t, status(as(t, bob, operators)), "private_key", silent.Addr().String())
	got := status(as(t, bob))
	wantText(t, got, "an operator can see why")
	if strings.Contains(got, "private_key") || strings.Contains(got, silent.Addr().String()) {
		t.Errorf("a user sees:\n%s", got)
	}
}
