package sitesacct

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/analysis/comparison"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
)

// format lists the fields that are asked for. None holds text from users, so none can hold the delimiter.
const format = "JobID,Cluster,Start,End,NNodes,NTasks,MaxRSS,MaxRSSNode,TotalCPU,TRESUsageInTot,TRESUsageOutTot"

// parse returns the steps in sacct's output, and leaves out the rows of whole jobs.
func parse(output string) ([]comparison.SacctStep, error) {
	names := strings.Split(format, ",")
	var steps []comparison.SacctStep
	for line := range strings.Lines(output) {
		cells := strings.Split(strings.TrimSpace(line), "|")
		if len(cells) != len(names) {
			return nil, fmt.Errorf("the line %.100q does not have the %d fields that were asked for", line, len(names))
		}
		r := row{cells: map[string]string{}}
		for i, name := range names {
			r.cells[name] = cells[i]
		}
		if !strings.Contains(r.cells["JobID"], ".") {
			continue
		}
		steps = append(steps, r.step())
		if r.err != nil {
			return nil, r.err
		}
	}
	return steps, nil
}

// row is one line of output. It keeps the first error in any of its cells.
type row struct {
	cells map[string]string
	err   error
}

func (r *row) step() comparison.SacctStep {
	job, step, _ := strings.Cut(r.cells["JobID"], ".")
	s := comparison.SacctStep{
		Cluster: r.cells["Cluster"], Job: job, Step: step,
		Start:       record.AtUnixMilli(r.read("Start", parseTimeMS)),
		End:         record.AtUnixMilli(r.read("End", parseTimeMS)),
		Nodes:       r.read("NNodes", parseAmount),
		Tasks:       r.read("NTasks", parseAmount),
		MaxRSSBytes: r.read("MaxRSS", parseAmount),
		MaxRSSNode:  r.cells["MaxRSSNode"],
		CPUUS:       r.read("TotalCPU", parseSpanUS),
		ReadBytes:   r.read("TRESUsageInTot", parseDiskBytes),
		WriteBytes:  r.read("TRESUsageOutTot", parseDiskBytes),
	}
	// Where Slurm has gathered nothing, sacct leaves the other figures empty and prints a CPU time of 0.
	if r.cells["TRESUsageInTot"] == "" && s.CPUUS.Or(0) == 0 {
		s.CPUUS = record.Int{}
	}
	return s
}

// read returns the number in a cell, which is unknown if the cell is empty.
func (r *row) read(name string, parse func(string) (record.Int, bool)) record.Int {
	text := r.cells[name]
	if text == "" {
		return record.Int{}
	}
	n, ok := parse(text)
	if !ok && r.err == nil {
		r.err = fmt.Errorf("step %.40q has the %s %.100q, which acctd cannot read", r.cells["JobID"], name, text)
	}
	return n
}

// parseTimeMS reads seconds since the Unix epoch.
func parseTimeMS(text string) (record.Int, bool) {
	if text == "Unknown" || text == "None" {
		return record.Int{}, true
	}
	seconds, err := strconv.ParseUint(text, 10, 40)
	return record.Known(int64(seconds) * 1000), err == nil
}

func parseAmount(text string) (record.Int, bool) {
	n, ok := units.ParseAmount(text)
	return record.Known(n), ok
}

// parseDiskBytes reads fs/disk from a list such as cpu=00:00:01,fs/disk=3981,mem=0.
func parseDiskBytes(list string) (record.Int, bool) {
	if amount := units.TRES(list, "fs/disk"); amount != "" {
		return parseAmount(amount)
	}
	return record.Int{}, true
}

func parseSpanUS(text string) (record.Int, bool) {
	us, ok := units.ParseClockUS(text)
	return record.Known(us), ok
}
