// Package exec is acctd exec: it runs one rank of any launcher and has a collector measure it.
//
// This process, the wrapper, forks the rank and holds it before its exec until the collector has put it
// in a cgroup. From then on the launcher should not notice the wrapper: it passes signals on to the
// rank, and ends with the rank's status or signal.
package exec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/launchers"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/launcher"
	"github.com/acctd/acctd/internal/node/relay"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// The variables by which acctd run tells an acctd exec inside it which collector and step to use.
const (
	socketVariable = "ACCTD_RUN_SOCKET"
	stepVariable   = "ACCTD_STEP_ID"
)

// Variables returns what the tasks of a step need in their environment for acctd exec to find it.
func Variables(socket string, step gather.StepInfo) []string {
	if socket != "" && !wire.Abstract(socket) {
		// A relative path would be wrong for a task that changes its directory.
		if full, err := filepath.Abs(socket); err == nil {
			socket = full
		}
	}
	return []string{socketVariable + "=" + socket, stepVariable + "=" + step.ID, launcher.RunVariable + "=" + step.Run}
}

// ownFailure is the exit status for a failure of acctd itself.
const ownFailure = 125

// Rank is a program to run as one rank.
type Rank struct {
	Command []string
	Given   launcher.Given
	Name    string
	// Daemon finds the node's daemon. It is not called if an enclosing acctd run answers.
	Daemon  func() (client.Client, error)
	SkipRun bool // go to the daemon even inside acctd run
	Warn    func(error)
}

// Check returns an error unless all that the user gave is valid.
func (r Rank) Check() error {
	if len(r.Name) > wire.MaxText {
		return fmt.Errorf("the name has %d bytes, and the limit is %d", len(r.Name), wire.MaxText)
	}
	return r.Given.Check()
}

// Run runs the rank and returns its exit status. It does not return if the rank dies of a signal, nor
// if no collector accepts the rank: then the program takes this process's place.
func (r Rank) Run(ctx context.Context) (int, error) {
	runtime.GOMAXPROCS(2)  // Otherwise a garbage collection starts a thread for each few cores of the node.
	runtime.LockOSThread() // The kernel kills the child when the thread that forked it ends.
	defer runtime.UnlockOSThread()
	signals := relay.New(ctx) // It is not closed, since no signal may come between the rank's end and ours.
	rank := launcher.Identify(r.Given, os.Environ(), "/proc", os.Getpid())
	request := r.request(rank)
	env := environment(rank, request.Join)
	if err := checkProcessLimits(); err != nil {
		return r.replaceSelf(err, signals, env)
	}
	child, task, err := r.startAdopted(ctx, request, rank.Launcher, env, signals.Ignored())
	if err != nil && gather.StartStatus(err) != ownFailure {
		return gather.StartStatus(err), err
	}
	if err != nil {
		return r.replaceSelf(err, signals, env)
	}

	stopRelay := signals.Start()
	startErr := child.Release()
	var exit gather.Exit
	var waiting errgroup.Group
	exited := make(chan struct{})
	waiting.Go(func() (err error) {
		defer close(exited)
		exit, err = child.Wait(ctx)
		return err
	})
	passOnSignals(signals, child, exited)
	stopRelay()
	if err := waiting.Wait(); err != nil {
		return ownFailure, err
	}
	if err := task.Exited(ctx, exit); err != nil {
		r.Warn(fmt.Errorf("the exit status may be missing from the record: %w", err))
	}
	if number, killed := exit.Signal.Get(); killed {
		relay.DieBy(syscall.Signal(number))
	}
	return int(exit.Status().Or(ownFailure)), startErr
}

// passOnSignals gives the rank each signal once, whether it was sent to the wrapper or to a group that
// holds both. It returns when exited is closed.
func passOnSignals(signals *relay.Relay, rank *gather.Child, exited <-chan struct{}) {
	for {
		select {
		case <-exited:
			return
		case signal := <-signals.Signals():
			rank.PassOn(signal)
			close(signal.Done)
		}
	}
}

// request returns what the collector is told about the rank. Inside acctd run, the rank joins the step of
// that run unless the user has given other ids.
func (r Rank) request(rank launcher.Rank) wire.Adopt {
	request := wire.Adopt{Launch: rank.Launch, Rank: record.Known(rank.Rank), Within: os.Getenv(stepVariable)}
	request.Name = cmp.Or(r.Name, filepath.Base(r.Command[0]))
	agrees := func(given, variable string) bool { return given == "" || given == os.Getenv(variable) }
	request.Join = request.Within != "" &&
		agrees(r.Given.Job, "ACCTD_JOB") &&
		agrees(r.Given.Step, "ACCTD_STEP") &&
		agrees(r.Given.Run, launcher.RunVariable)
	return request
}

// environment returns the rank's environment, with the variables that a task of acctd run has. Inside
// acctd run, the rank would otherwise inherit the values that describe its launcher.
func environment(rank launcher.Rank, joins bool) []string {
	own := map[string]string{"ACCTD_RANK": strconv.FormatInt(rank.Rank, 10), "ACCTD_NTASKS": rank.Size.String()}
	if !joins {
		own["ACCTD_JOB"] = rank.Job
		own["ACCTD_STEP"] = rank.Step
		own["ACCTD_ATTEMPT"] = strconv.Itoa(rank.Attempt)
	}
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, replaced := own[name]
		return replaced
	})
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if own[name] != "" {
			env = append(env, name+"="+own[name])
		}
	}
	return env
}

// startAdopted returns a child that waits before its exec and that a collector has adopted. A daemon that
// hung up may already have moved the child to a cgroup, so each new try uses a new child.
func (r Rank) startAdopted(
	ctx context.Context, request wire.Adopt, launcherPID int, env []string, ignored []syscall.Signal,
) (child *gather.Child, task *client.Task, err error) {
	// Whoever measures the launcher has found this process as a rank, and learns so that the rank is a task now.
	marker := launchers.WrappedVariable + "="
	env = slices.DeleteFunc(slices.Clone(env), func(variable string) bool { return strings.HasPrefix(variable, marker) })
	env = append(env, marker+strconv.Itoa(os.Getpid()))
	try := func() (err error) {
		child, err = gather.StartChild(r.Command, env, ignored)
		if err != nil {
			return err
		}
		task, err = r.requestAdoption(ctx, request, child.Process().PID, launcherPID)
		if err != nil {
			_ = child.Abort()
		}
		return err
	}
	err = try()
	for tries := 1; errors.Is(err, client.ErrHungUp) && tries < client.MaxTries; tries++ {
		err = client.RetryDuringRestart(ctx, try)
	}
	return child, task, err
}

// requestAdoption asks the enclosing acctd run to adopt the child, or else the node's daemon.
func (r Rank) requestAdoption(ctx context.Context, request wire.Adopt, child, launcher int) (*client.Task, error) {
	// Some launchers copy the variable to other nodes, where nobody listens on that socket.
	socket := os.Getenv(socketVariable)
	if socket != "" && !r.SkipRun {
		task, err := client.Client{Socket: socket}.Adopt(ctx, request, child, launcher)
		if !client.Absent(err) {
			return task, err
		}
	}
	daemon, err := r.Daemon()
	if err != nil {
		return nil, err
	}
	return daemon.Adopt(ctx, request, child, launcher)
}

// replaceSelf executes the program in this process, unmeasured. It returns only if the program cannot be run.
func (r Rank) replaceSelf(why error, signals *relay.Relay, env []string) (int, error) {
	r.Warn(fmt.Errorf("running without accounting: %w", why))
	if fatal := signals.Become(); fatal != 0 {
		relay.DieBy(fatal)
		return 128 + int(fatal), nil
	}
	err := gather.Become(r.Command, env)
	return gather.StartStatus(err), err
}
