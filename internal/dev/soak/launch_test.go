//go:build soak

package soak

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/acctd/acctd/record"
)

// kind is a sort of job, and the truth about its tasks.
type kind struct {
	name   string
	weight int
	ranks  int
	flags  string // of acctd run
	work   string // arguments of the workload program
	shell  string // runs before it, in the same process
	mib    int64  // the peak; 0 if it varies
	state  record.State
	status int

	cancel  bool // SIGTERM once all ranks have spoken
	viaExec bool
}

var kinds = []kind{
	{name: "short", weight: 60, ranks: 100, work: "anon=1", mib: 1, state: record.Completed},
	{name: "long", weight: 3, ranks: 32, work: "anon=4 hold=1500 burn=2", mib: 4, state: record.Completed},
	{name: "forks", weight: 5, ranks: 16, work: "crowd=3,2 join", mib: 6, state: record.Completed},
	{name: "orphans", weight: 5, ranks: 16, work: "orphan=4,2", mib: 4, state: record.Completed},
	{name: "files", weight: 3, ranks: 8, work: "anon=4 scratch=1", mib: 4, state: record.Completed},
	{name: "leftovers", weight: 4, ranks: 8, shell: "setsid sleep 600 >/dev/null 2>&1 &", work: "anon=4", mib: 4, state: record.Completed},
	{name: "placed", weight: 3, ranks: 8, shell: `grep -q "memory:.*/task_$ACCTD_RANK$" /proc/self/cgroup || exit 9;`, work: "anon=4", mib: 4, state: record.Completed},
	{name: "oom", weight: 4, ranks: 1, flags: "--mem 16", work: "anon=64", state: record.OutOfMemory, status: 137},
	{name: "cancelled", weight: 4, ranks: 16, work: "hold=600000", cancel: true, state: record.Cancelled, status: 143},
	{name: "requeued", weight: 3, ranks: 8, flags: "--requeue-exit 3 --max-requeues 1", work: "anon=4 exit=3", mib: 4, state: record.Failed, status: 3},
	{name: "exec", weight: 6, ranks: 8, viaExec: true, work: "anon=4", mib: 4, state: record.Completed},
}

// launch is one job, and the ledger of what it did.
type launch struct {
	kind *kind
	job  string

	said   []string // "job rank attempt", by each task that ran
	stderr string
	status int
	took   time.Duration
	bare   time.Duration // of a launch without acctd that came right after, if any did
}

func plan(random *rand.Rand, tasks int) (launches []*launch) {
	var urn []*kind
	for i := range kinds {
		for range kinds[i].weight {
			urn = append(urn, &kinds[i])
		}
	}
	for left := tasks; left > 0; {
		k := urn[random.IntN(len(urn))]
		launches = append(launches, &launch{kind: k, job: fmt.Sprint(k.name, "-", len(launches))})
		left -= k.ranks
	}
	return launches
}

// hung is far beyond every deadline that acctd has.
const hung = 3 * time.Minute

func (l *launch) command(ctx context.Context, n *node) *exec.Cmd {
	k := l.kind
	program := append([]string{n.workload, "say"}, strings.Fields(k.work)...)
	if k.shell != "" {
		program = []string{"sh", "-c", k.shell + " exec " + strings.Join(program, " ")}
	}
	if k.viaExec {
		return exec.CommandContext(ctx, "sh", "-c", fmt.Sprintf("for rank in $(seq 0 %d); do ACCTD_JOB=%s %s exec --job %[2]s --rank $rank -- %[4]s || exit; done",
			k.ranks-1, l.job, n.acctd, strings.Join(program, " ")))
	}
	args := append([]string{"run", "-q", "-n", strconv.Itoa(k.ranks), "--job", l.job}, strings.Fields(k.flags)...)
	return exec.CommandContext(ctx, n.acctd, append(append(args, "--"), program...)...)
}

func (l *launch) run(ctx context.Context, n *node) {
	ctx, cancel := context.WithTimeout(ctx, hung)
	defer cancel()
	cmd := l.command(ctx, n)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = n.scratch, n.env, &stderr, time.Second
	out, in, err := os.Pipe()
	if err != nil {
		l.stderr, l.status = err.Error(), -1
		return
	}
	defer out.Close()
	cmd.Stdout = in
	begun := time.Now()
	err = cmd.Start()
	in.Close()
	if err != nil {
		l.stderr, l.status = err.Error(), -1
		return
	}
	_ = out.SetReadDeadline(begun.Add(hung))
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if l.said = append(l.said, lines.Text()); l.kind.cancel && len(l.said) == l.kind.ranks {
			_ = cmd.Process.Signal(syscall.SIGTERM)
		}
	}
	_ = cmd.Wait()
	l.stderr, l.status, l.took = stderr.String(), cmd.ProcessState.ExitCode(), time.Since(begun)
}

// timeBareLaunch tells a machine that has slowed down from an acctd that has.
func timeBareLaunch(ctx context.Context, n *node) time.Duration {
	begun := time.Now()
	if exec.CommandContext(ctx, "sh", "-c", `seq 100 | xargs -P 100 -I{} "$0" anon=1`, n.workload).Run() != nil {
		return 0
	}
	return time.Since(begun)
}
