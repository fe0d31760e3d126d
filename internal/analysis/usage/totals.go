package usage

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// By is what the jobs are grouped by.
type By string

// ByNode splits each job, where the others only group them.
const ByNode By = "node"

// Groupings returns the values of [By].
func Groupings() []string { return []string{"user", "account", "partition", "name", "node", "job"} }

// Request asks for the usage of the selected jobs, between the selection's Since and Until.
type Request struct {
	selection.Selection
	By       By   `json:"by"`
	Overview bool `json:"overview,omitempty"` // also the trend and the largest waste
}

// NeedsNodes reports whether the jobs must have their nodes.
func (r *Request) NeedsNodes() bool { return r.By == ByNode || r.Nodes != "" }

// Hours is an amount times hours.
type Hours struct {
	Allocated float64 `json:"allocated"`
	Used      float64 `json:"used"`
	// Compared is the part of Allocated whose use is known, and Wasted what went unused of that.
	Compared float64 `json:"compared"`
	Wasted   float64 `json:"wasted"`

	HasAllocated bool `json:"has_allocated"`
	HasUsed      bool `json:"has_used"`
}

func (h *Hours) add(allocated, used record.Int, perAllocated, perUsed float64) {
	had, took := float64(allocated.Or(0))*perAllocated, float64(used.Or(0))*perUsed
	h.Allocated, h.HasAllocated = h.Allocated+had, h.HasAllocated || allocated.Known()
	h.Used, h.HasUsed = h.Used+took, h.HasUsed || used.Known()
	if allocated.Known() && used.Known() {
		h.Compared, h.Wasted = h.Compared+had, h.Wasted+max(had-took, 0)
	}
}

// Row is the usage of one group.
type Row struct {
	Key  string `json:"key"`
	Jobs int    `json:"jobs"`
	CPU  Hours  `json:"cpu"`
	Mem  Hours  `json:"mem"` // in GiB
	GPU  Hours  `json:"gpu"`
	// A job whose CPU time or length is unknown counts in Jobs and in these, and in none of the hours above.
	UnknownJobs     int     `json:"unknown_jobs"`
	UnknownCPUHours float64 `json:"unknown_cpu_hours"`
}

// add counts the given part of a job.
func (r *Row) add(job *Job, amounts *Amounts, part float64) {
	const hourUS, gib = 3.6e9, 1 << 30
	hours := part * float64(job.RanMS.Or(0)) * 1000 / hourUS
	r.Jobs++
	if !job.CPUUS.Known() || !job.RanMS.Known() {
		r.UnknownJobs++
		r.UnknownCPUHours += float64(amounts.CPUs.Or(0)) * hours
		return
	}
	r.CPU.add(amounts.CPUs, amounts.CPUUS, hours, part/hourUS)
	r.Mem.add(amounts.MemBytes, amounts.NeededBytes, hours/gib, hours/gib)
	r.GPU.add(amounts.GPUs, amounts.GPUBusyUS, hours, part/hourUS)
}

// Totals answers a [Request].
type Totals struct {
	Rows []Row // in order of key
	Overview
}

// Add returns the totals of those jobs that the request selects. A job that crosses an edge of the period counts
// for its part in it, as if it had used the same all along.
func Add(jobs iter.Seq2[Job, error], r *Request) (*Totals, error) {
	if !slices.Contains(Groupings(), string(r.By)) {
		return nil, fmt.Errorf("%.40q is not one of %s", r.By, strings.Join(Groupings(), ", "))
	}
	rows := map[string]*Row{}
	rowFor := func(key string) *Row {
		if rows[key] == nil {
			rows[key] = &Row{Key: key}
		}
		return rows[key]
	}
	totals, userNames := &Totals{}, map[string]string{}
	var job Job // taking its address makes it escape to the heap, so all share this one
	for each, err := range jobs {
		if err != nil {
			return nil, err
		}
		job = each
		part, inPeriod := job.partBetween(r.Since, r.Until)
		request := record.Request{User: job.User, Account: job.Account, Name: job.Name}
		if !inPeriod || !r.HasRequest(job.UID, &request) || !r.HasState(job.State, "") || !job.narrowTo(r) {
			continue
		}
		if r.By == ByNode {
			for i := range job.Nodes {
				rowFor(job.Nodes[i].Name).add(&job, &job.Nodes[i].Amounts, part)
			}
		} else {
			rowFor(job.key(r.By, userNames)).add(&job, &job.Amounts, part)
		}
		totals.add(&job, part, r)
	}
	totals.Rows = make([]Row, 0, len(rows))
	for row := range maps.Values(rows) {
		row.Key = cmp.Or(userNames[row.Key], row.Key)
		totals.Rows = append(totals.Rows, *row)
	}
	slices.SortFunc(totals.Rows, func(a, b Row) int { return hostlist.CompareNatural(a.Key, b.Key) })
	return totals, nil
}

// UnknownUID stands for a user of whom an import knew only the name.
const UnknownUID = math.MaxUint32 - 1

// key goes by the uid, since not every node may know a user's name. It notes the name of each uid.
func (j *Job) key(by By, userNames map[string]string) string {
	switch by {
	case "account":
		return j.Account
	case "partition":
		return j.Partition
	case "name":
		return j.Name
	case "job":
		return j.Job
	}
	if j.UID == UnknownUID {
		return j.User
	}
	uid := strconv.FormatUint(uint64(j.UID), 10)
	if j.User != "" {
		userNames[uid] = j.User
	}
	return uid
}

// partBetween returns the share of the job's time that lies between two instants, either of which may be unknown.
func (j *Job) partBetween(since, until record.Time) (part float64, some bool) {
	from, to := j.Start.Max(since), j.End.Min(until)
	if j.Start == j.End {
		return 1, from == j.Start && to == j.End && until != j.Start
	}
	inside := to.UnixMilli().Or(0) - from.UnixMilli().Or(0)
	return float64(inside) / float64(j.End.UnixMilli().Or(0)-j.Start.UnixMilli().Or(0)), inside > 0
}

// narrowTo cuts the job down to the selected nodes, and reports whether it has any.
func (j *Job) narrowTo(r *Request) bool {
	if r.Nodes == "" {
		return true
	}
	known := j.CPUUS.Known()
	j.Nodes = slices.DeleteFunc(j.Nodes, func(node Node) bool { return !r.HasNode(node.Name) })
	j.Amounts = Amounts{}
	for i := range j.Nodes {
		for field, amount := range j.Nodes[i].Fields() {
			*j.Fields()[field] = j.Fields()[field].AddKnown(*amount)
		}
	}
	if !known {
		j.CPUUS = record.Int{}
	}
	return len(j.Nodes) > 0
}

// Read works the totals out from the steps in any reader.
func Read(ctx context.Context, reader store.Reader, r *Request, now record.Time) (*Totals, error) {
	query, err := r.WholeQuery(ctx, reader)
	if err != nil {
		return nil, err
	}
	query.Duplicates = query.Duplicates || len(query.Jobs) == 0
	return Add(Of(reader.Steps(ctx, query), now), r)
}
