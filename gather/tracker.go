package gather

import (
	"context"
	"errors"
	"fmt"
	"os"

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

func (g *Gatherer) openTracker(ctx context.Context) error {
	if g.options.Peak == PeakEstimate {
		g.host.whyNoTracker = errors.New("estimates were asked for")
		return nil
	}
	// A daemon can use a running tracker for others' cgroups even if it can make none of its own.
	if g.host.site.HasMemory() || g.options.Resident {
		g.tracker, g.host.whyNoTracker = sampler.OpenTracker(ctx, g.lendCgroup)
	} else {
		g.host.whyNoTracker = g.noMemoryCgroup()
	}
	if g.tracker == nil && g.options.Peak == PeakExact {
		return fmt.Errorf("exact peaks cannot be had: %w", g.host.whyNoTracker)
	}
	return nil
}

func (g *Gatherer) noMemoryCgroup() error {
	return fmt.Errorf("%s; %s", g.host.site.Lack, g.host.site.Fix)
}

// closeTracker leaves the tracker in the kernel if tasks still run, so that they keep their peaks.
func (g *Gatherer) closeTracker(inUse bool) error {
	switch {
	case g.tracker == nil:
		return nil
	case inUse:
		return g.tracker.Detach()
	}
	return g.tracker.Close()
}

// lendCgroup makes a step without tasks for the tracker's self-test. It has a journal like any
// other, so that a crash cannot leak it.
func (g *Gatherer) lendCgroup() (sampler.Loan, error) {
	if !g.host.site.HasMemory() {
		return sampler.Loan{}, g.noMemoryCgroup()
	}
	spec := StepSpec{KillLeftovers: true, Owner: gonePID} // whoever takes it over is to end it at once
	spec.JobKey = record.JobKey{Job: NewJobID(), UID: uint32(os.Geteuid())}
	spec.Step = "selftest"
	j, err := g.createJournal(spec.Job, beginEntry{Spec: spec})
	if err != nil && !g.options.Resident {
		return sampler.Loan{}, err
	}
	cgroup, err := g.host.site.Create(hierarchy.Plan{Key: spec.StepKey, Intend: j.intend})
	if err != nil {
		j.remove()
		return sampler.Loan{}, err
	}
	j.cgroups(cgroup)
	loan := sampler.Loan{
		Hold: func(bytes int) (func() error, error) { return holdBallast(cgroup, bytes) },
		Return: func() error {
			defer cgroup.Close()
			if err := cgroup.Discard(); err != nil {
				j.close()
				return err
			}
			j.remove()
			return nil
		},
	}
	if loan.Cgroup, err = cgroup.Aux(); err != nil {
		return sampler.Loan{}, errors.Join(err, loan.Return())
	}
	return loan, nil
}

func holdBallast(cgroup *hierarchy.Step, bytes int) (release func() error, err error) {
	child, err := launch.StartBallast(bytes)
	if err != nil {
		return nil, err
	}
	if err = cgroup.PlaceAux(hierarchy.Arrival{PID: child.PID}); err == nil {
		err = child.Open()
	}
	if err != nil {
		return nil, errors.Join(err, child.Discard())
	}
	return child.Discard, nil
}
