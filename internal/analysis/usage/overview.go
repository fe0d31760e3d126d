package usage

import (
	"cmp"
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

// Overview is the whole period at a glance. All but All is empty unless the request asks for it.
type Overview struct {
	All  Row   `json:"all"`
	Days []Day `json:"days"` // in order, and only those on which something ran
	// These have at most one job of each user and name, so that one array does not fill them.
	CPUWaste []Waste `json:"cpu_waste"`
	MemWaste []Waste `json:"mem_waste"`
	GPUWaste []Waste `json:"gpu_waste"`
}

// Day is the usage of one day in UTC.
type Day struct {
	Start record.Time `json:"start"`
	Row
}

// Waste is one job with its hours in the period.
type Waste struct {
	Job   Job   `json:"job"`
	Hours Hours `json:"hours"`
}

const (
	day       = 24 * time.Hour
	mostWaste = 8
	// mostDays bounds the work for one job whose times are absurd.
	mostDays = 3660
)

func (o *Overview) add(job *Job, part float64, r *Request) {
	o.All.add(job, &job.Amounts, part)
	if !r.Overview {
		return
	}
	from, to := job.Start.Max(r.Since), job.End.Min(r.Until)
	start := from.Time().Truncate(day)
	for count := 0; count < mostDays && !start.After(to.Time()); count, start = count+1, start.Add(day) {
		part, some := job.partBetween(record.At(start).Max(r.Since), record.At(start.Add(day)).Min(r.Until))
		if !some {
			continue
		}
		at, has := slices.BinarySearchFunc(o.Days, start, func(d Day, t time.Time) int { return d.Start.Time().Compare(t) })
		if !has {
			o.Days = slices.Insert(o.Days, at, Day{Start: record.At(start)})
		}
		o.Days[at].add(job, &job.Amounts, part)
	}
	var own Row
	own.add(job, &job.Amounts, part)
	o.CPUWaste, o.MemWaste, o.GPUWaste = offer(o.CPUWaste, job, own.CPU), offer(o.MemWaste, job, own.Mem), offer(o.GPUWaste, job, own.GPU)
}

// offer keeps the largest waste, in order.
func offer(largest []Waste, job *Job, hours Hours) []Waste {
	if hours.Wasted <= 0 || len(largest) == mostWaste && hours.Wasted <= largest[mostWaste-1].Hours.Wasted {
		return largest
	}
	alike := slices.IndexFunc(largest, func(w Waste) bool { return job.Name != "" && w.Job.UID == job.UID && w.Job.Name == job.Name })
	switch {
	case alike < 0:
		largest = append(largest, Waste{*job, hours})
	case hours.Wasted > largest[alike].Hours.Wasted:
		largest[alike] = Waste{*job, hours}
	}
	slices.SortStableFunc(largest, func(a, b Waste) int { return cmp.Compare(b.Hours.Wasted, a.Hours.Wasted) })
	return largest[:min(len(largest), mostWaste)]
}
