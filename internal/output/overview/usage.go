// Package overview writes what is true of a whole cluster: its usage, and how its nodes stand.
package overview

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/output/listing"
)

// usageLine is a row of `acctd usage`. Its keys are a stable interface. The first is written as what the rows are grouped by.
type usageLine struct {
	Key          string          `json:"key"`
	Jobs         int             `json:"jobs"`
	CPUAllocated listing.Decimal `json:"cpu_hours_allocated"`
	CPUUsed      listing.Decimal `json:"cpu_hours_used"`
	CPUWasted    listing.Decimal `json:"cpu_hours_wasted"`
	MemAllocated listing.Decimal `json:"mem_gib_hours_allocated"`
	MemNeeded    listing.Decimal `json:"mem_gib_hours_needed"`
	MemWasted    listing.Decimal `json:"mem_gib_hours_wasted"`
	GPUAllocated listing.Decimal `json:"gpu_hours_allocated"`
	GPUUsed      listing.Decimal `json:"gpu_hours_used"`
	GPUWasted    listing.Decimal `json:"gpu_hours_wasted"`
	JobsUnknown  int             `json:"jobs_unknown"`
	CPUUnknown   listing.Decimal `json:"cpu_hours_unknown"`

	row *usage.Row
}

func decimals(h usage.Hours) (allocated, used, wasted listing.Decimal) {
	return listing.Decimal{Value: h.Allocated, Known: h.HasAllocated}, listing.Decimal{Value: h.Used, Known: h.HasUsed},
		listing.Decimal{Value: h.Wasted, Known: h.Compared > 0}
}

func lineOf(row *usage.Row) usageLine {
	line := usageLine{
		Key: row.Key, Jobs: row.Jobs, JobsUnknown: row.UnknownJobs, CPUUnknown: listing.Decimal{Value: row.UnknownCPUHours, Known: true}, row: row,
	}
	line.CPUAllocated, line.CPUUsed, line.CPUWasted = decimals(row.CPU)
	line.MemAllocated, line.MemNeeded, line.MemWasted = decimals(row.Mem)
	line.GPUAllocated, line.GPUUsed, line.GPUWasted = decimals(row.GPU)
	return line
}

// Order returns the comparison for a key to sort by, which puts the largest first. It is nil for the rows' own key.
func Order(key string, by usage.By) (func(a, b usage.Row) int, error) {
	if key == "" || key == string(by) {
		return nil, nil
	}
	aliases := map[string]string{
		"waste": "cpu_hours_wasted", "cpu_waste": "cpu_hours_wasted", "mem_waste": "mem_gib_hours_wasted", "gpu_waste": "gpu_hours_wasted",
	}
	keys := listing.Keys[usageLine]()[1:]
	at := slices.IndexFunc(keys, func(k listing.Key[usageLine]) bool { return k.Name == cmp.Or(aliases[key], key) })
	if at < 0 {
		return nil, fmt.Errorf("%.40q is not waste, mem_waste, gpu_waste, or a key of --json such as jobs or cpu_hours_used", key)
	}
	value := func(row *usage.Row) float64 {
		line := lineOf(row)
		field := keys[at].In(&line)
		if field.CanInt() {
			return float64(field.Int())
		}
		return field.Interface().(listing.Decimal).Value
	}
	return func(a, b usage.Row) int { return cmp.Compare(value(&b), value(&a)) }, nil
}

// Usage writes one row for each group.
func Usage(w io.Writer, format listing.Format, by usage.By, totals *usage.Totals) error {
	lines := func(yield func(usageLine, error) bool) {
		for i := range totals.Rows {
			if !yield(lineOf(&totals.Rows[i]), nil) {
				return
			}
		}
	}
	var columns []listing.Column
	for i, title := range titles(by, totals) {
		columns = append(columns, listing.Column{Title: strings.ToUpper(title), Right: i > 0})
	}
	return listing.Rows(w, format, lines, listing.Shape[usageLine]{
		FirstKey: string(by), Columns: columns, Cells: func(line *usageLine) []string { return cells(line.row, totals) },
	})
}

func hasGPUs(totals *usage.Totals) bool { return totals.All.GPU.Allocated+totals.All.GPU.Used > 0 }

func titles(by usage.By, totals *usage.Totals) []string {
	all := []string{string(by), "jobs", "CPU hours", "used", "%", "GiB hours", "needed", "%"}
	if hasGPUs(totals) {
		all = append(all, "GPU hours", "used", "%")
	}
	return append(all, "unknown")
}

func cells(row *usage.Row, totals *usage.Totals) []string {
	all := []string{cmp.Or(listing.Cut(listing.Text(row.Key), 40), listing.Unknown), strconv.Itoa(row.Jobs)}
	resources := []usage.Hours{row.CPU, row.Mem}
	if hasGPUs(totals) {
		resources = append(resources, row.GPU)
	}
	for _, h := range resources {
		allocated, used, _ := decimals(h)
		all = append(all, hoursText(allocated), hoursText(used), percentText(h))
	}
	return append(all, strconv.Itoa(row.UnknownJobs))
}

func hoursText(hours listing.Decimal) string {
	switch {
	case !hours.Known:
		return listing.Unknown
	case hours.Value >= 100 || hours.Value == 0:
		return strconv.FormatFloat(hours.Value, 'f', 0, 64)
	case hours.Value >= 1:
		return strconv.FormatFloat(hours.Value, 'f', 1, 64)
	}
	return strconv.FormatFloat(hours.Value, 'f', 3, 64)
}

// usedPercent is of the hours whose use is known.
func usedPercent(h usage.Hours) float64 { return 100 * (1 - h.Wasted/h.Compared) }

func percentText(h usage.Hours) string {
	if h.Compared == 0 {
		return listing.Unknown
	}
	return strconv.FormatFloat(usedPercent(h), 'f', 0, 64) + "%"
}
