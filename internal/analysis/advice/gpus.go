package advice

import (
	"github.com/acctd/acctd/internal/analysis/diagnosis"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/record"
)

// gpusFor returns the GPUs for each node. It lowers the number only after a whole run of which everything was seen,
// and never to 0, since a short use between two polls may have been missed.
func gpusFor(job *jobview.Job) record.Int {
	use := diagnosis.OfGPUs(job)
	if use == nil || !use.Allocated.Known() || use.Used == 0 {
		return record.Int{}
	}
	if use.Partial || use.SharedByRanks || job.Last.State != record.Completed {
		nodes := max(job.Last.JobNodes.Or(0), int64(len(job.Last.Nodes)))
		return record.Known(max(divideUp(use.Allocated.Or(0), nodes), use.MostPerNode))
	}
	return record.Known(use.MostPerNode)
}
