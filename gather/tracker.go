package gather

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// PeakMode says how peak memory is to be measured.
type PeakMode string

// The modes.
const (
	PeakAuto     PeakMode = "auto"     // exact where the host allows
	PeakExact    PeakMode = "exact"    // exact, or refuse to start
	PeakEstimate PeakMode = "estimate" // load nothing into the kernel
)

// Check returns an error unless m is one of the modes above.
func (m PeakMode) Check() error {
	if m != PeakAuto && m != PeakExact && m != PeakEstimate {
		return fmt.Errorf("%.40q is not a peak mode; choose auto, exact or estimate", string(m))
	}
	return nil
}

// peakTracker is the in-kernel tracker of exact peaks, or the reason why peaks are estimated.
type peakTracker struct {
	*sampler.Tracker
	whyNot error
}

func (t peakTracker) loaded() bool { return t.Tracker != nil }

// close leaves the tracker in the kernel if tasks still run, so that they keep their peaks.
func (t peakTracker) close(inUse bool) error {
	switch {
	case !t.loaded():
		return nil
	case inUse:
		return t.Detach()
	}
	return t.Close()
}

func (g *Gatherer) openTracker(ctx context.Context) peakTracker {
	if g.options.Peak == PeakEstimate {
		return peakTracker{whyNot: errors.New("estimates were asked for")}
	}
	// A daemon can use a running tracker for others' cgroups even if it can make none of its own.
	if !g.host.parent.HasMemory() && g.role != roleDaemon {
		return peakTracker{whyNot: g.host.whyNoMemoryCgroup()}
	}
	tracker, err := sampler.OpenTracker(ctx, g.lendCgroup)
	return peakTracker{Tracker: tracker, whyNot: err}
}

// lendCgroup makes a step without tasks for the tracker's self-test. It has a journal like any
// other, so that a crash cannot leak it.
func (g *Gatherer) lendCgroup() (sampler.Loan, error) {
	if !g.host.parent.HasMemory() {
		return sampler.Loan{}, g.host.whyNoMemoryCgroup()
	}
	spec := StepSpec{KillLeftovers: true, Owner: goneProcess()} // whoever takes it over is to end it at once
	spec.JobKey = record.JobKey{Job: NewJobID(), UID: uint32(os.Geteuid())}
	spec.Step = "selftest"
	j, err := g.createJournal(spec.Job, &spec)
	if err != nil && g.role.refusesStep(err) {
		return sampler.Loan{}, err
	}
	cgroup, err := g.host.parent.Create(hierarchy.Plan{Key: spec.StepKey, BeforeMkdir: j.LogMkdir})
	if err != nil {
		j.Remove()
		return sampler.Loan{}, err
	}
	logCgroups(j, cgroup)
	loan := sampler.Loan{
		Hold: func(bytes int) (func() error, error) { return holdBallast(cgroup, bytes) },
		Return: func() error {
			defer cgroup.Close()
			if err := cgroup.Discard(); err != nil {
				j.Close()
				return err
			}
			j.Remove()
			return nil
		},
	}
	if loan.Cgroup, err = cgroup.Aux(); err != nil {
		return sampler.Loan{}, errors.Join(err, loan.Return())
	}
	return loan, nil
}

// holdBallast starts a process in the step that holds a known amount of memory, until release is called.
func holdBallast(cgroup *hierarchy.Step, bytes int) (release func() error, err error) {
	child, err := launch.StartBallast(bytes)
	if err != nil {
		return nil, err
	}
	if err = cgroup.PlaceAux(hierarchy.Process{PID: child.PID}); err == nil {
		err = child.Open()
	}
	if err != nil {
		return nil, errors.Join(err, child.Discard())
	}
	return child.Discard, nil
}

// restTracker spares an idle node the cost of the tracker. It waits a little, since one step often follows another.
func (g *Gatherer) restTracker() {
	const idleFor = 5 * time.Second
	if end := g.lastEnd.Load(); g.tracker.loaded() && len(g.steps.all()) == 0 && (end == nil || time.Since(*end) > idleFor) {
		g.tracker.Rest()
	}
}
