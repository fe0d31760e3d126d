package daemon_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/record"
)

func TestHandOffGivesAUserAllThatRootGets(t *testing.T) {
	t.Parallel()
	n := newExactNode(t)
	must(t, os.WriteFile(n.cgroup.Memory+"/memory.swappiness", []byte("0"), 0))
	n.run(`printf '#!/bin/sh\ngrep -c step_0/aux /proc/self/cgroup\n' >hook; chmod 755 hook`)
	run := as(t, ann) + "acctd run "

	got := n.try(run + "--job ranks -n 2 --peak exact --task-epilog ./hook -- workload anon=16 rank=1 anon=48")
	wantText(t, got.stderr, "64.", "job ranks step 0: COMPLETED")
	want(t, "epilogs inside the step", len(strings.Fields(strings.ReplaceAll(got.stdout, "0", ""))), 2)
	for rank, task := range n.tasks("-j ranks") {
		wantPeak(t, task, int64(16+48*rank), record.Exact)
		want(t, "uid and origin", fmt.Sprint(task.UID, task.Origin), fmt.Sprint(ann, record.OriginRun))
	}

	for job, c := range map[string]struct {
		flags  string
		status int
		steps  string
	}{
		"oom":      {"--mem 32M -- workload anon=128", 137, "OUT_OF_MEMORY"},
		"timeout":  {"--time 200ms -- sleep 1000", 143, "TIMEOUT"},
		"requeue":  {"--requeue-exit 7 --max-requeues 1 -- workload exit=7", 7, "REQUEUED FAILED"},
		"leftover": {"-- sh -c 'sleep 1000 &'", 0, "COMPLETED"},
	} {
		want(t, job+": exit status", n.try(run+"--job "+job+" "+c.flags).status.ExitStatus(), c.status)
		var states []string
		for _, step := range n.steps("-j " + job) {
			states = append(states, string(step.State))
		}
		want(t, job+": states", strings.Join(states, " "), c.steps)
	}
	n.wantNothingLeft()
}

func TestRunAndReadersChooseTheirStore(t *testing.T) {
	t.Parallel()
	n := newNode(t, "peak = 'estimate'").start()
	must(t, os.WriteFile(n.dir+"/user.toml", []byte("socket = 's'"), 0o644))
	n.run("acctd run --job handed -- true; acctd run --job named --state-dir named -- true")
	jobs := func(prefix, flags string) (ids string) {
		for _, task := range parseLines[record.Task](t, n.run(prefix+"acctd tasks --json "+flags)) {
			ids += task.Job + " "
		}
		return ids
	}
	want(t, "the daemon's", jobs("", ""), "handed ")
	want(t, "a named directory's", jobs("", "--state-dir named"), "named ")

	// A user's own store takes what the daemon cannot, and readers see both.
	user := fmt.Sprintf("XDG_STATE_HOME=%s/own ACCTD_CONFIG=user.toml %s", n.dir, as(t, ann))
	n.run(fmt.Sprintf("mkdir own; chown %d own; %sacctd run --job up -- true", ann, user))
	wantText(t, n.try(user+"acctd run --peak exact -- true").stderr, "not exact")
	n.hang()
	wantText(t, n.try(user+"acctd run --job hung -- true").stderr, "without the daemon", "COMPLETED")
	wantText(t, n.try(user+"acctd tasks").stderr, "no answer in time")
	n.stop(syscall.SIGTERM)
	n.run(user + "acctd run --job down -- true")
	n.start()
	want(t, "the user's", jobs(user, ""), "up down hung ")
}

func TestDaemonThatHangsMidRunDoesNotHoldTheJob(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	job := n.hold(`exec acctd run -q --job j -- sh -c 'echo; read x; exit 3'`)
	n.hang()
	want(t, "exit status", job.finish().ExitStatus(), 3)
	n.signal(syscall.SIGCONT)
	want(t, "the record", ending(n.onlyTask("j").Outcome), "FAILED 3")
}
