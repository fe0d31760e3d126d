// Package exec is acctd exec: it runs one rank as its child, hands that to the daemon, and is
// otherwise as close to invisible as a parent can be.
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
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/internal/node/launcher"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// The variables by which acctd run tells an acctd exec inside it where to turn.
const (
	socketVariable = "ACCTD_RUN_SOCKET"
	stepVariable   = "ACCTD_STEP_ID"
)

// Variables returns what the tasks of a step need in their environment for acctd exec to find it.
func Variables(socket string, step gather.StepInfo) []string {
	if full, err := filepath.Abs(socket); err == nil && socket != "" && !wire.Abstract(socket) {
		socket = full // tasks change directory
	}
	return []string{socketVariable + "=" + socket, stepVariable + "=" + step.ID, launcher.RunVariable + "=" + step.Run}
}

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
// if nobody accounts for the rank: then the program takes this process's place.
func (r Rank) Run(ctx context.Context) (int, error) {
	runtime.LockOSThread() // the child dies with the thread that forked it
	defer runtime.UnlockOSThread()
	signals := newRelay()
	rank := launcher.Identify(r.Given, os.Environ(), "/proc", os.Getpid())
	request := r.request(rank)
	env := environment(rank, request.Join)
	child, task, err := r.startAccounted(ctx, request, rank.Launcher, env, signals.ignored)
	if err != nil && gather.StartStatus(err) != 125 {
		return gather.StartStatus(err), err
	} else if err != nil {
		r.Warn(fmt.Errorf("running without accounting: %w", err))
		return r.replaceSelf(signals, env)
	}

	w, _ := startWitness() // without one, the rank gets a signal for its whole group twice
	startErr := child.Release()
	var exit gather.Exit
	var waiting errgroup.Group
	exited := make(chan struct{})
	waiting.Go(func() (err error) {
		defer close(exited)
		exit, err = child.Wait(ctx)
		return err
	})
	signals.run(child, w, exited)
	w.dismiss()
	if err := waiting.Wait(); err != nil {
		return 125, err
	}
	if err := task.Exited(ctx, exit); err != nil {
		r.Warn(fmt.Errorf("the exit status may be missing from the record: %w", err))
	}
	if number, killed := exit.Signal.Get(); killed {
		dieBy(syscall.Signal(number))
	}
	return int(exit.Status().Or(125)), startErr
}

// request returns what to tell the daemon.
func (r Rank) request(rank launcher.Rank) wire.Adopt {
	request := wire.Adopt{Launch: rank.Launch, Rank: record.Known(rank.Rank), Within: os.Getenv(stepVariable)}
	request.Name = cmp.Or(r.Name, filepath.Base(r.Command[0]))
	agrees := func(given, variable string) bool { return given == "" || given == os.Getenv(variable) }
	request.Join = request.Within != "" &&
		agrees(r.Given.Job, "ACCTD_JOB") && agrees(r.Given.Step, "ACCTD_STEP") && agrees(r.Given.Run, launcher.RunVariable)
	return request
}

// environment gives the rank the variables that a task of acctd run has. Inside one, it would
// otherwise inherit those of its launcher.
func environment(rank launcher.Rank, joins bool) []string {
	own := map[string]string{"ACCTD_RANK": strconv.FormatInt(rank.Rank, 10), "ACCTD_NTASKS": rank.Size.String()}
	if !joins {
		own["ACCTD_JOB"], own["ACCTD_STEP"], own["ACCTD_ATTEMPT"] = rank.Job, rank.Step, strconv.Itoa(rank.Attempt)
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

// startAccounted returns a waiting child that the daemon has accepted. A daemon that hung up may have
// moved the child it was offered, so its successor gets a fresh one.
func (r Rank) startAccounted(ctx context.Context, request wire.Adopt, launcher int, env []string, ignored []syscall.Signal) (child *gather.Child, task *client.Task, err error) {
	offer := func() (err error) {
		if child, err = gather.StartChild(r.Command, env, ignored); err != nil {
			return err
		}
		if task, err = r.handOver(ctx, request, child.Process().PID, launcher); err != nil {
			_ = child.Abort()
		}
		return err
	}
	err = offer()
	for offers := 1; errors.Is(err, client.ErrHungUp) && offers < client.MaxOffers; offers++ {
		err = client.ThroughRestart(ctx, offer)
	}
	return child, task, err
}

func (r Rank) handOver(ctx context.Context, request wire.Adopt, child, launcher int) (*client.Task, error) {
	// Some launchers carry the variable to other nodes, where the node's daemon has to do.
	if socket := os.Getenv(socketVariable); socket != "" && !r.SkipRun {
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

// replaceSelf returns only if the program cannot be run.
func (r Rank) replaceSelf(signals *relay, env []string) (int, error) {
	if number, came := signals.pending(); came {
		dieBy(number)
		return 128 + int(number), nil
	}
	signals.restore()
	err := gather.Become(r.Command, env)
	return gather.StartStatus(err), err
}
