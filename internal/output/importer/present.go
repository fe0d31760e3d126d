package importer

import (
	"context"
	"slices"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// jobsPerLookup is for how many of sacct's jobs one query looks for records.
const jobsPerLookup = 256

// knownJobs leaves out those of sacct's jobs that have records already, measured or imported. It looks them up in batches.
type knownJobs struct {
	reader  store.Reader
	waiting []store.ImportedTask
	ids     []record.Selector
	present int
}

// add takes the next step, and passes on those that are new once it has enough of them.
func (k *knownJobs) add(ctx context.Context, step store.ImportedTask, yield func(store.ImportedTask, error) bool) bool {
	if id := record.Selector(step.Job); len(k.ids) == 0 || k.ids[len(k.ids)-1] != id {
		if len(k.ids) == jobsPerLookup && !k.flush(ctx, yield) {
			return false
		}
		k.ids = append(k.ids, id)
	}
	k.waiting = append(k.waiting, step)
	return true
}

func (k *knownJobs) flush(ctx context.Context, yield func(store.ImportedTask, error) bool) bool {
	if len(k.ids) == 0 {
		return true
	}
	type known struct {
		record.JobKey
		start, end time.Time
	}
	byID := map[string][]known{}
	for step, err := range k.reader.Steps(ctx, record.Query{Jobs: k.ids, Duplicates: true}) {
		if err != nil {
			yield(store.ImportedTask{}, err)
			return false
		}
		if step.Origin == record.OriginSlurm || step.Flags.Has(record.FromSacct) {
			span := known{step.JobKey, step.Start.Time(), step.End.Max(step.Start).Time()}
			byID[step.Job] = append(byID[step.Job], span)
			if step.JobRaw != step.Job {
				byID[step.JobRaw] = append(byID[step.JobRaw], span)
			}
		}
	}
	for _, each := range k.waiting {
		job := each.Step
		if slices.ContainsFunc(byID[job.Job], func(other known) bool {
			if other.Origin == record.OriginImport {
				return other.Run == job.Run && other.Cluster == job.Cluster
			}
			return (other.UID == job.UID || other.Cluster == job.Cluster) &&
				other.start.Before(job.JobEnd.Time().Add(time.Second)) && other.end.After(job.JobStart.Time())
		}) {
			k.present++
		} else if !yield(each, nil) {
			return false
		}
	}
	k.waiting, k.ids = k.waiting[:0], nil
	return true
}
