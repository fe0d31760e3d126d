package sampler

import (
	"testing"

	"github.com/acctd/acctd/record"
)

func TestTimeThatNoCollectorSampledCountsAsError(t *testing.T) {
	var prior, usage record.Usage
	prior.CPUUserUS, prior.CPUSystemUS = record.Known(1_000_000), record.Known(0)
	prior.MPIUS, prior.OpenMPUS, prior.SamplingErrorUS = record.Known(250_000), record.Known(0), record.Known(0)
	usage.CPUUserUS, usage.CPUSystemUS = record.Known(3_000_000), record.Known(0)
	var sum waitSum
	sum.carryOver(&prior, 3_000_000)
	sum.writeTo(&usage)
	within(t, "the time in MPI", usage.MPIUS, 750_000, 1)
	within(t, "its error", usage.SamplingErrorUS, 1_000_000, 1)
}
