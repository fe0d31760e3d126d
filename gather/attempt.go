package gather

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
)

// attempt is the launcher's side of one run of all ranks: it owns their processes.
type attempt struct {
	plan      *plan
	ledger    Ledger
	starter   starter
	info      StepInfo
	env       []string
	ownGroups bool          // each child gets a process group of its own
	devNull   *os.File      // the standard input of all ranks but 0
	hooks     chan struct{} // bounds the prologs that run at once
	stopping  chan struct{} // closed when stopped is set

	mu            sync.Mutex
	children      map[*launch.Process]bool // a set
	starting      int                      // children that may be running, and are not listed yet
	unstarted     int                      // ranks that have not been started yet
	missed        []RelayedSignal          // the signals that were forwarded while any child was starting
	interrupt     RelayedSignal            // the last Ctrl-C or Ctrl-\ that was left to the tasks
	stopped       record.State             // why the attempt is being ended early; empty if it is not
	stopSignal    syscall.Signal
	highestCode   record.Int
	highestStatus record.Int
	failure       error // why a task could not start
}

func newAttempt(p *plan, ledger Ledger, starter starter) *attempt {
	a := &attempt{
		plan: p, ledger: ledger, starter: starter, info: ledger.Info(), children: map[*launch.Process]bool{},
		hooks: make(chan struct{}, maxHooks), stopping: make(chan struct{}), unstarted: p.Tasks,
	}
	a.ownGroups = p.wantsOwnGroups(a.info)
	a.env = withVariables(p.Env, "ACCTD_RANK",
		"ACCTD_JOB="+p.ID, "ACCTD_STEP="+p.Step,
		"ACCTD_NTASKS="+strconv.Itoa(p.Tasks), "ACCTD_ATTEMPT="+strconv.Itoa(a.info.Attempt))
	if p.Begun != nil {
		a.env = withVariables(a.env, p.Begun(a.info)...)
	}
	return a
}

// withVariables returns env with each NAME=value set, and each bare NAME removed.
func withVariables(env []string, changes ...string) []string {
	env = slices.Clone(env)
	for _, change := range changes {
		name, _, set := strings.Cut(change, "=")
		env = slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
		if set {
			env = append(env, change)
		}
	}
	return env
}

// runTasks starts the ranks in order, and returns when they and their epilogs have exited.
func (a *attempt) runTasks(ctx context.Context) {
	var err error
	if a.devNull, err = os.Open(os.DevNull); err != nil {
		a.fail(ctx, err)
		return
	}
	defer a.devNull.Close()
	var tasks errgroup.Group
	for rank := a.plan.FirstRank; rank < a.plan.FirstRank+a.plan.Tasks && !a.isStopped(); rank++ {
		if a.plan.prolog == "" {
			child, id := a.startTask(ctx, rank, a.envOf(rank))
			if child == nil {
				continue
			}
			tasks.Go(func() error {
				// Waiting here, and not deeper down, lets each rank's goroutine keep the smallest stack.
				_ = child.Await(ctx)
				a.awaitTask(ctx, rank, child, id)
				return nil
			})
			continue
		}
		a.hooks <- struct{}{}
		tasks.Go(func() error {
			a.runWithProlog(ctx, rank)
			return nil
		})
	}
	_ = tasks.Wait()
}

// runWithProlog runs a rank's prolog, in the place in a.hooks that the caller took, and then the rank.
func (a *attempt) runWithProlog(ctx context.Context, rank int) {
	env, exit := a.runProlog(ctx, a.envOf(rank))
	<-a.hooks
	if exit.Status() != record.Known(0) || a.isStopped() {
		a.recordUnstarted(ctx, rank, exit)
		return
	}
	if child, id := a.startTask(ctx, rank, env); child != nil {
		a.awaitTask(ctx, rank, child, id)
	}
}

func (a *attempt) envOf(rank int) []string {
	return append(slices.Clip(a.env), "ACCTD_RANK="+strconv.Itoa(rank))
}

func (a *attempt) taskSpec(rank int) TaskSpec {
	if a.plan.Launcher {
		return TaskSpec{}
	}
	return TaskSpec{Rank: record.Known(int64(rank))}
}

// startTask returns no child if the task could not start, which stops the attempt.
func (a *attempt) startTask(ctx context.Context, rank int, env []string) (*launch.Process, string) {
	command := launch.Command{
		Path: a.plan.path, Args: a.plan.Command, Env: env, Dir: a.plan.Dir,
		Stdio: [3]*os.File{a.devNull, a.plan.Stdout, a.plan.Stderr},
	}
	if rank == 0 {
		command.Stdio[0] = a.plan.Stdin
	}
	child, id, err := a.start(ctx, new(a.taskSpec(rank)), command)
	if err != nil {
		if child == nil {
			a.recordUnstarted(ctx, rank, Exit{Code: record.Known(int64(StartStatus(err)))})
		}
		a.fail(ctx, err)
	}
	return child, id
}

// start is [starter.start], and also passes on to the new child the signals that came meanwhile.
func (a *attempt) start(ctx context.Context, spec *TaskSpec, command launch.Command) (*launch.Process, string, error) {
	// Only the foreground process group may read a terminal, so a child that has one as its input stays in ours.
	command.OwnGroup = a.ownGroups && !isOurTerminal(command.Stdio[0])
	command.Ignore = a.plan.Relay.Ignored()
	a.mu.Lock()
	a.starting++
	since := len(a.missed)
	a.mu.Unlock()
	child, id, err := a.starter.start(ctx, spec, command)
	a.mu.Lock()
	defer a.mu.Unlock()
	if child != nil {
		a.children[child] = true
		if a.stopped != "" && spec != nil {
			child.Signal(a.stopSignal)
		}
		for _, signal := range a.missed[since:] {
			if !signal.reached(child) {
				child.Signal(signal.Number)
			}
		}
	}
	if spec != nil {
		a.unstarted--
	}
	a.starting--
	if a.starting == 0 {
		a.missed = nil
	}
	return child, id, err
}

// reap waits for a child to exit, and forgets it. It fails only if ctx ends first.
func (a *attempt) reap(ctx context.Context, child *launch.Process) (Exit, error) {
	exit, err := awaitExit(ctx, child)
	if err != nil {
		child.Close()
	}
	a.starter.forget(child.PID)
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.children, child)
	return exit, err
}

func (a *attempt) awaitTask(ctx context.Context, rank int, child *launch.Process, id string) {
	exit, err := a.reap(ctx, child)
	if err != nil {
		return
	}
	a.noticeCancel(ctx, exit)
	a.report(ctx, id, exit)
	if a.plan.epilog != "" {
		a.runEpilog(ctx, a.envOf(rank))
	}
}

// recordUnstarted gives a rank that never ran its program a record without figures.
func (a *attempt) recordUnstarted(ctx context.Context, rank int, exit Exit) {
	id, err := a.ledger.Adopt(ctx, a.taskSpec(rank))
	for errors.Is(err, ErrStartAgain) {
		id, err = a.ledger.Adopt(ctx, a.taskSpec(rank))
	}
	if exit.Status() == record.Known(0) {
		exit = Exit{}
	}
	a.report(ctx, id, Exit{Code: exit.Code, Signal: exit.Signal})
}

func (a *attempt) report(ctx context.Context, id string, exit Exit) {
	a.mu.Lock()
	exit.State = a.stopped
	a.highestCode = a.highestCode.Max(exit.Code)
	a.highestStatus = a.highestStatus.Max(exit.Status())
	a.mu.Unlock()
	if id != "" {
		_ = a.ledger.Exited(ctx, id, exit)
	}
}

// status is the highest of the tasks, or that of the signal that stopped the attempt before any ended.
func (a *attempt) status() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return int(a.highestStatus.Or(128 + int64(a.stopSignal)))
}

func (a *attempt) isStopped() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stopped != ""
}

func (a *attempt) fail(ctx context.Context, err error) {
	a.mu.Lock()
	a.failure = cmp.Or(a.failure, err)
	a.mu.Unlock()
	a.stop(ctx, record.Failed, ownSignal(syscall.SIGTERM))
}
