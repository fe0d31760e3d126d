package sampler

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/sampler/internal/peak"
)

// Tracker follows memory inside the kernel, which makes peaks exact. All the collectors of a host share
// one. It is safe for concurrent use. See docs/internals/tracker.md.
type Tracker struct{ kernel *peak.Tracker }

// Loan is an empty memory cgroup that the caller provides for the self-test of a new tracker. Its parent
// must be the caller's too, since the test tracks both.
type Loan struct {
	Cgroup Cgroup
	// Hold starts a process in the cgroup, and returns once that holds so much anonymous memory.
	// Release ends and reaps the process. Hold may be called again after that.
	Hold func(bytes int) (release func() error, err error)
	// Return gives the cgroup back.
	Return func() error
}

// OpenTracker joins the host's tracker, or else loads one and tests it. It calls lend only for that test,
// and at most once.
// The error says why there can be no exact peaks, and what would help.
func OpenTracker(ctx context.Context, lend func() (Loan, error)) (*Tracker, error) {
	return openTracker(ctx, lend, peak.Options{})
}

func openTracker(ctx context.Context, lend func() (Loan, error), options peak.Options) (*Tracker, error) {
	var loan *Loan
	options.SelfTest = func(t *peak.Tracker) error {
		if loan == nil {
			lent, err := lend()
			if err != nil {
				return fmt.Errorf("no cgroup to test the tracker in: %w", err)
			}
			loan = &lent
		}
		return selfTest(ctx, t, loan)
	}
	kernel, err := peak.Open(ctx, options)
	if loan != nil {
		_ = loan.Return()    // a cgroup that lingers is the lender's to remove, and no fault of the tracker
		debug.FreeOSMemory() // loading parsed the kernel's BTF, which is larger than all that a collector keeps
	}
	if err != nil {
		return nil, err
	}
	return &Tracker{kernel}, nil
}

// Hook names the kernel hook in use: tracepoint, fentry or kprobe.
func (t *Tracker) Hook() string { return string(t.kernel.Hook()) }

// FindsRanks reports whether the tracker also follows processes. Otherwise ranks are found in /proc.
func (t *Tracker) FindsRanks() bool { return t.kernel.FindsRanks() }

// Pinned reports whether the tracker outlives its users, so that peaks stay exact across a crash or
// restart. That needs a BPF filesystem at /sys/fs/bpf.
func (t *Tracker) Pinned() bool { return t.kernel.Pinned() }

// Sweep drops the entries of cgroups that no longer exist, and returns their number. Call it after
// recovery, which may still read them.
func (t *Tracker) Sweep() (int, error) { return t.kernel.Sweep() }

// Rest detaches the hook that page faults pay for, if no cgroup is tracked. The next meter attaches it again.
func (t *Tracker) Rest() { t.kernel.Rest() }

// Close lets go of the tracker. The last user removes it, unless it is pinned and still tracks a
// cgroup that exists. Meters that are still open fall back to estimates.
func (t *Tracker) Close() error { return t.kernel.Close() }

// Detach is Close for a collector whose tasks go on: a pinned tracker stays as it is.
func (t *Tracker) Detach() error { return t.kernel.Detach() }

// selfTestBytes is far more than a process needs to start, and takes about a millisecond to touch.
const selfTestBytes = 4 << 20

// selfTest checks that the tracker sees a known allocation come and go, in the cgroup and in its parent.
func selfTest(ctx context.Context, t *peak.Tracker, loan *Loan) (err error) {
	memory := directory{Dir: loan.Cgroup.Memory, budget: new(descriptorBudget)}
	defer memory.close()
	var parent unix.Stat_t
	if !memory.open() || unix.Fstatat(memory.fd, "..", &parent, 0) != nil {
		return errors.New("exact peaks need a memory cgroup, and acctd has none of its own here")
	}
	for _, id := range [...]uint64{memory.Inode, parent.Ino} {
		defer t.Forget(id)
		if _, err := t.Register(id, false); err != nil {
			return err
		}
	}
	release, err := loan.Hold(selfTestBytes)
	if err != nil {
		return fmt.Errorf("starting the tracker's self-test: %w", err)
	}
	held, _ := t.ReadAll(memory.Inode)
	above, _ := t.ReadAll(parent.Ino)
	charged := readCurrent(&memory, loan.Cgroup.Memory != loan.Cgroup.Unified, new(buffer))
	if err := release(); err != nil {
		return fmt.Errorf("ending the tracker's self-test: %w", err)
	}
	switch {
	case held.Total+held.Error < selfTestBytes || held.Total-held.Error > charged.Or(maxNumber):
		return fmt.Errorf("%w: it saw %d of %d bytes", peak.ErrSelfTest, held.Total, selfTestBytes)
	case above.High < selfTestBytes/2:
		return fmt.Errorf("%w: the parent cgroup saw %d of %d bytes", peak.ErrSelfTest, above.Peak, selfTestBytes)
	}
	// Whoever reads a process's files in /proc keeps its memory alive for a moment after its end.
	for pause := time.Millisecond; ; pause *= 2 {
		after, _ := t.ReadAll(memory.Inode)
		if abs(after.Total) < selfTestBytes/16 && after.Peak >= held.Total-held.Error {
			return nil
		}
		if pause > time.Second || ctx.Err() != nil {
			return fmt.Errorf("%w: %d bytes remained after the process had ended", peak.ErrSelfTest, after.Total)
		}
		time.Sleep(pause)
	}
}

func abs(n int64) int64 { return max(n, -n) }
