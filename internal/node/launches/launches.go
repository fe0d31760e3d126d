// Package launches puts each rank that "acctd exec" hands over into the step of its launch.
//
// A launch is one use of a launcher such as mpirun. Nobody announces it: its ranks arrive one by one,
// and each says only which ids it claims and which process launched it. The first rank begins a step,
// and the others with the same claim and launcher join it. Package runs decides when a rank begins
// the next launch instead, and what that is called. This package keeps the launches that are open,
// ends those that fall idle, and finds them again after a restart.
package launches

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/internal/node/intake"
	"github.com/acctd/acctd/internal/node/notes"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Rank is a process that waits before its exec, and what its client says about its launch.
type Rank struct {
	Task gather.TaskSpec
	// Step describes the step to begin if the rank is the first of its launch. Owner is the launcher.
	Step gather.StepSpec
	// OnRepeat and Reused are as in [runs.Claim].
	OnRepeat runs.Repeat
	Reused   bool
	// Join asks to become part of Step.Within, a step of "acctd run". Only the first launch there can.
	Join bool
}

func (r *Rank) key() launchKey { return launchKey{StepKey: r.Step.StepKey, Launcher: r.Step.Owner} }

func (r *Rank) claim() runs.Claim {
	return runs.Claim{Key: r.Step.StepKey, OnRepeat: r.OnRepeat, Reused: r.Reused}
}

// launchKey tells launchers apart: by the ids that their ranks claim, and by their process.
type launchKey struct {
	record.StepKey
	Launcher gather.Process `json:"launcher"`
}

// stepLabel is kept in the journal of a launch's step, so that the next daemon knows the launch.
type stepLabel struct {
	Key    launchKey   `json:"key"`
	Repeat runs.Repeat `json:"repeat,omitempty"`
	Number int         `json:"ordinal"` // see [runs.Launch.Number]
}

// Options is what a [Registry] works with.
type Options struct {
	Gatherer *gather.Gatherer
	Intake   *intake.Intake
	Store    *store.Store
	Notes    *notes.Dir // may be nil
}

// Registry knows the open launches of one collector.
type Registry struct {
	gatherer *gather.Gatherer
	intake   *intake.Intake
	store    *store.Store
	idleTime time.Duration // after which a step without tasks ends

	joined joinedLaunches
	reused reusedLaunchers

	// Each open launch has a goroutine that waits for its end. All return when ctx ends.
	ctx     context.Context
	cancel  context.CancelFunc
	waiters sync.WaitGroup

	mu        sync.Mutex
	launchers map[launchKey]*launcher
}

// launcher is where the ranks with one key meet. It has one launch at a time.
type launcher struct {
	key launchKey

	// mu is held while a rank is on its way in, so that the ranks agree on one step. Only the ranks
	// of this launcher wait for it.
	mu       sync.Mutex
	launch   *runs.Launch       // nil before the first rank
	step     *gather.Step       // of that launch
	retire   context.CancelFunc // has that step end with its last task
	arrivals int                // counts the ranks of all its launches
	removed  bool               // it has left Registry.launchers, so a rank must look again
}

// New returns an empty Registry, which the caller must close.
func New(options Options) *Registry {
	r := &Registry{
		gatherer: options.Gatherer, intake: options.Intake, store: options.Store, idleTime: idleTime,
		joined:    joinedLaunches{notes: options.Notes, byStep: map[*gather.Step]*joinedLaunch{}},
		reused:    reusedLaunchers{byUID: map[uint32][]retirableStep{}},
		launchers: map[launchKey]*launcher{},
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Close stops waiting for the launches to end. Their steps stay open, for the next daemon.
func (r *Registry) Close() {
	r.cancel()
	r.waiters.Wait()
}

// Place puts a rank into the step of its launch. It is for the function that [intake.Intake.Accept] calls.
func (r *Registry) Place(ctx context.Context, rank Rank) (intake.Placed, error) {
	if rank.Join && r.joinsOuterStep(&rank) {
		return r.intake.Place(rank.Step.Within, rank.Task)
	}
	placed, err := r.placeInLaunch(ctx, &rank)
	if errors.Is(err, gather.ErrEnded) {
		// The launcher exited before this rank came. The rank still gets a record, in a step of its own.
		rank.Step.Owner = rank.Task.Reporter
		rank.Step.Within = nil
		return r.placeInLaunch(ctx, &rank)
	}
	return placed, err
}

// placeInLaunch puts a rank into its launcher's current launch, or begins the next with it.
func (r *Registry) placeInLaunch(ctx context.Context, rank *Rank) (intake.Placed, error) {
	l := r.lockLauncher(rank.key())
	defer l.mu.Unlock()
	claim := rank.claim()
	var err error
	switch {
	case l.launch == nil:
		err = r.beginLaunch(ctx, l, r.firstLaunch(ctx, rank), rank)
		if err != nil {
			r.removeLauncher(l)
		}
	case !l.launch.Joins(claim, rank.Task.Rank):
		err = r.beginLaunch(ctx, l, l.launch.Next(claim), rank)
	}
	if err != nil {
		return intake.Placed{}, err
	}
	l.arrivals++
	placed, err := r.intake.Place(l.step, rank.Task)
	if err == nil {
		l.launch.Add(claim, rank.Task.Rank)
	}
	return placed, err
}

// lockLauncher returns the launcher with the given key, locked. It makes one if there is none.
func (r *Registry) lockLauncher(key launchKey) *launcher {
	for {
		r.mu.Lock()
		l := r.launchers[key]
		if l == nil {
			l = &launcher{key: key}
			r.launchers[key] = l
		}
		r.mu.Unlock()
		l.mu.Lock()
		if !l.removed {
			return l
		}
		l.mu.Unlock()
	}
}

// removeLauncher is called with l.mu held.
func (r *Registry) removeLauncher(l *launcher) {
	l.removed = true
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.launchers, l.key)
}

// firstLaunch names the launch of a launcher that has none open, from the steps that came before.
func (r *Registry) firstLaunch(ctx context.Context, rank *Rank) *runs.Launch {
	claim := rank.claim()
	if claim.Key.Run == "" {
		// The gatherer finds the run as it begins the step, because only it knows which journals exist.
		return runs.Numbered(claim, 1)
	}
	claim.LauncherStart = earliestStart(rank.Step.Owner)
	return runs.Find(ctx, claim, runs.Earlier{Store: r.store, Open: r.openSteps, Failed: func(err error) {
		r.store.CountLoss(store.Loss{Kind: store.LostRunNames, Detail: runs.MayMerge(claim.Key.Job, err)})
	}})
}

// earliestStart returns a time that is at most one clock tick before a process started.
func earliestStart(process gather.Process) record.Time {
	const tick = 10 * time.Millisecond
	age := time.Duration(gather.ProcessNow(0).Ticks-process.Ticks+1) * tick
	return record.At(time.Now().Add(-age))
}

func (r *Registry) openSteps(yield func(runs.OpenStep) bool) {
	for _, step := range r.gatherer.Steps() {
		spec := step.Spec()
		launcher := spec.Owner
		if !yield(runs.OpenStep{Key: spec.StepKey, Ended: func() bool { return !launcher.Alive() }}) {
			return
		}
	}
}

// beginLaunch begins the step of a launch, whose first rank is given. It is called with l.mu held.
func (r *Registry) beginLaunch(ctx context.Context, l *launcher, launch *runs.Launch, rank *Rank) error {
	label, err := json.Marshal(stepLabel{Key: l.key, Repeat: rank.OnRepeat, Number: launch.Number()})
	if err != nil {
		return err
	}
	spec := rank.Step
	spec.StepKey = launch.Key()
	spec.Label = string(label)
	if spec.Run == "" { // the gatherer then chooses a run that does not have this rank yet
		spec.FirstRank = int(rank.Task.Rank.Or(0))
		spec.Tasks = 1
	}
	step, err := r.intake.BeginStep(ctx, spec)
	if err != nil {
		return err
	}
	r.makeCurrent(l, launch, step, rank.OnRepeat)
	return nil
}

// makeCurrent makes a launch the one that further ranks join, and retires the one before it. It is
// called with l.mu held.
func (r *Registry) makeCurrent(l *launcher, launch *runs.Launch, step *gather.Step, repeat runs.Repeat) {
	if l.retire != nil {
		l.retire()
	}
	retired, retire := context.WithCancel(context.Background())
	l.launch = launch
	l.step = step
	l.retire = retire
	if repeat != "" {
		r.reused.add(l.key.UID, retirableStep{step: step, retire: retire})
	}
	r.waiters.Go(func() {
		defer retire()
		r.endWhenIdle(l, step, retired.Done())
		select {
		case <-step.Done():
		case <-r.ctx.Done():
		}
		r.reused.remove(l.key.UID, step)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.step == step {
			r.removeLauncher(l)
		}
	})
}
