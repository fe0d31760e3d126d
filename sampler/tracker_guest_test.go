//go:build guest

package sampler

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// hidePeakFile makes a cgroup look like one of a kernel before Linux 5.19, unless it is one.
func hidePeakFile(t *testing.T, paths testenv.Cgroup) {
	t.Helper()
	file := paths.Memory + "/memory.peak"
	if _, err := os.Stat(file); err != nil {
		return
	}
	if err := unix.Mount(os.DevNull, file, "", unix.MS_BIND, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(file, unix.MNT_DETACH) })
}

// Slurm's job holds slurmstepd, which has been at work before acctd hears of the job.
func TestGuestV2JobWithoutAPeakFile(t *testing.T) {
	s, paths := trackedSampler(t, ownNamespace(t)), testenv.NewCgroup(t)
	hidePeakFile(t, paths)
	stepd := paths.Child(t, "slurm")
	endHolder(holdIn(t, stepd, 12*mebibyte))
	holdIn(t, stepd, 2*mebibyte)
	job := newTask(t, s, paths, Target{Group: true, Foreign: true})

	wantEstimate(t, job.Meter)
	if job.usage.MaxChargedBytes.Known() || job.usage.MaxRSSHighBytes.Known() {
		t.Errorf("nothing has read the mark, yet the past is bounded: %+v", job.usage)
	}
	step := paths.Child(t, "user")
	endHolder(holdIn(t, step, 4*mebibyte))
	wantBoundedEstimate(t, job.Meter, 12)
	endHolder(holdIn(t, step, 32*mebibyte))
	wantTracked(t, job.Meter, record.Exact, 34)
}
