package gather

import (
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func (n *node) recoverAll() {
	n.t.Helper()
	testenv.Await(n.t, "the journals and steps to go", func() bool {
		if _, err := n.Recover(n.t.Context()); err != nil {
			n.t.Fatal(err)
		}
		return len(n.journalFiles()) == 0 && n.Health().Steps == 0
	})
}

func TestResidentRemovesWhatASelfTestLeft(t *testing.T) {
	n := cgroupNode(t, Options{Resident: true, Peak: PeakEstimate})
	loan, err := n.lendCgroup()
	if err != nil {
		t.Fatal(err)
	}
	release, err := loan.Hold(oneMiB)
	if err != nil {
		t.Fatal(err)
	}
	if loan.Return() == nil || len(n.journalFiles()) != 1 {
		t.Errorf("an occupied cgroup was returned; the journals are %v", n.journalFiles())
	}
	if err := release(); err != nil {
		t.Fatal(err)
	}
	n.recoverAll()
}

func TestResidentEndsAStepThatNobodyElseCan(t *testing.T) {
	first, job := cgroupNode(t, Options{Peak: PeakEstimate}), NewJobID()
	if _, err := first.Begin(t.Context(), StepSpec{StepKey: keyOf(job)}); err != nil {
		t.Fatal(err)
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	resident := nodeIn(t, first.state, Options{Resident: true, Peak: PeakEstimate})
	resident.recoverAll()
	resident.assertClean(job)
}
