package top

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// Order is what ranks are sorted by.
type Order string

// The orders.
const (
	ByRank   Order = "rank"
	ByMemory Order = "rss"
	ByCPU    Order = "cpu"
)

// Valid reports whether o is one of the orders above.
func (o Order) Valid() bool { return o == ByRank || o == ByMemory || o == ByCPU }

const nameWidth = 20

func columns(withGPUs bool) []listing.Column {
	var all []listing.Column
	for _, title := range []string{"JOB", "STEP", "RANK", "USER", "NAME"} {
		all = append(all, listing.Column{Title: title})
	}
	titles := []string{"ELAPSED", "CPU%", "CPU TIME", "RSS", "MAX RSS", "READ", "WRITTEN", "OOM"}
	if withGPUs {
		titles = append(titles, "GPU%", "GPU MEM")
	}
	for _, title := range titles {
		all = append(all, listing.Column{Title: title, Right: true})
	}
	return all
}

// Table turns running steps into lines of text. It remembers their last samples, to show CPU use since then.
type Table struct {
	Order    Order
	rates    map[string]cpuRate // by the id of a step or task
	gpuRates map[string]cpuRate // likewise, for the steps that use a GPU
}

// cpuRate is the CPU use of a step or task between its last two samples.
type cpuRate struct {
	at      record.Time
	cpuUS   record.Int
	percent record.Int
}

// next returns the rate up to a new sample. For the first sample, that is the average since the start.
func (r cpuRate) next(start record.Time, now record.Sample) cpuRate {
	if !r.at.Known() {
		r = cpuRate{at: start, cpuUS: record.Known(0)}
	}
	cpu := now.CPUUserUS.Add(now.CPUSystemUS)
	elapsedMS := now.At.UnixMilli().Or(0) - r.at.UnixMilli().Or(0)
	if !cpu.Known() || elapsedMS <= 0 {
		return r
	}
	return cpuRate{now.At, cpu, record.Known((max(cpu.Or(0)-r.cpuUS.Or(0), 0)/elapsedMS + 5) / 10)}
}

// Lines returns the table, with the titles first. If maxLines is above 0 and too few for all ranks,
// each step shows only its first ones.
func (t *Table) Lines(steps []Step, now time.Time, maxLines int) []string {
	slices.SortFunc(steps, func(a, b Step) int { return a.Step.Compare(&b.Step) })
	t.updateRates(steps)
	aligner := listing.NewAligner(columns(len(t.gpuRates) > 0))
	rows := [][]string{aligner.Titles()}
	perStep := ranksThatFit(steps, maxLines)
	for i := range steps {
		rows = append(rows, t.stepRows(&steps[i], now, perStep)...)
	}
	if maxLines > 0 && len(rows) > maxLines {
		rows = rows[:maxLines]
	}
	for _, row := range rows {
		aligner.Fit(row)
	}
	lines := make([]string, len(rows))
	for i, row := range rows {
		lines[i] = aligner.Line(row)
	}
	return lines
}

// updateRates takes in the latest samples, and forgets the steps and tasks that have ended.
func (t *Table) updateRates(steps []Step) {
	rates := map[string]cpuRate{}
	for _, live := range steps {
		rates[live.Step.ID] = t.rates[live.Step.ID].next(live.Step.Start, live.Now)
		for _, task := range live.Tasks {
			rates[task.Task.ID] = t.rates[task.Task.ID].next(task.Task.Start, task.Now)
		}
	}
	gpuRates := map[string]cpuRate{}
	addGPU := func(id string, start record.Time, now *record.Sample) {
		gpuRates[id] = t.gpuRates[id].next(start, record.Sample{At: now.At, CPUUserUS: now.GPUBusyUS, CPUSystemUS: record.Known(0)})
	}
	for _, live := range steps {
		if live.Step.GPUList == "" {
			continue
		}
		addGPU(live.Step.ID, live.Step.Start, &live.Now)
		for _, task := range live.Tasks {
			addGPU(task.Task.ID, task.Task.Start, &task.Now)
		}
	}
	t.rates, t.gpuRates = rates, gpuRates
}

// stepRows returns the row of a step, and at most maxRows rows for its tasks. If the tasks do not all
// fit, the last row says how many are left out.
func (t *Table) stepRows(live *Step, now time.Time, maxRows int) [][]string {
	step := &live.Step
	user := listing.Text(cmp.Or(step.User, strconv.FormatUint(uint64(step.UID), 10)))
	row := func(id, rank, name string, start record.Time, usage record.Usage, sample record.Sample) []string {
		name = listing.Cut(listing.Text(cmp.Or(name, step.Name)), nameWidth)
		cells := []string{listing.Text(step.Job), listing.Text(step.Step), rank, user, name}
		cells = append(cells, figureCells(now.Sub(start.Time()), t.rates[id].percent, usage, sample)...)
		if len(t.gpuRates) > 0 {
			percent := cmp.Or(t.gpuRates[id].percent.String(), listing.Unknown)
			cells = append(cells, percent, listing.Figure(sample.GPUMemoryBytes, units.Size, listing.Unknown))
		}
		return cells
	}
	rows := [][]string{row(step.ID, "all", step.Name, step.Start, step.Usage, live.Now)}
	t.sort(live.Tasks)
	shown := live.Tasks
	if len(shown) > maxRows {
		shown = shown[:max(maxRows-1, 0)]
	}
	for i := range shown {
		task := &shown[i].Task
		rank := cmp.Or(task.Rank.String(), listing.Unknown)
		rows = append(rows, row(task.ID, rank, task.Name, task.Start, task.Usage, shown[i].Now))
	}
	if hidden := len(live.Tasks) - len(shown); hidden > 0 && maxRows > 0 {
		rows = append(rows, []string{"", "", fmt.Sprintf("+%d", hidden)})
	}
	return rows
}

// ranksThatFit returns the most lines that any one step can have below its own.
func ranksThatFit(steps []Step, maxLines int) int {
	most := 0
	for i := range steps {
		most = max(most, len(steps[i].Tasks))
	}
	for ; maxLines > 0 && most > 0; most-- {
		lines := 1
		for i := range steps {
			lines += 1 + min(len(steps[i].Tasks), most)
		}
		if lines <= maxLines {
			break
		}
	}
	return most
}

func (t *Table) sort(tasks []Task) {
	slices.SortFunc(tasks, func(a, b Task) int {
		first := 0
		switch t.Order {
		case ByMemory:
			first = cmp.Compare(b.Now.RSSBytes.Or(-1), a.Now.RSSBytes.Or(-1))
		case ByCPU:
			first = cmp.Compare(t.rates[b.Task.ID].percent.Or(-1), t.rates[a.Task.ID].percent.Or(-1))
		}
		return cmp.Or(first, cmp.Compare(a.Task.Rank.Or(-1), b.Task.Rank.Or(-1)), cmp.Compare(a.Task.ID, b.Task.ID))
	})
}

func figureCells(elapsed time.Duration, cpuPercent record.Int, usage record.Usage, now record.Sample) []string {
	return []string{
		units.Clock(max(int64(elapsed.Seconds()), 0)),
		cmp.Or(cpuPercent.String(), listing.Unknown),
		listing.Figure(usage.CPUUS(), units.Span, listing.Unknown),
		listing.Figure(now.RSSBytes, units.Size, listing.Unknown),
		listing.Peak(usage.Peak),
		listing.Figure(usage.ReadBytes, units.Size, listing.Unknown),
		listing.Figure(usage.WriteBytes, units.Size, listing.Unknown),
		cmp.Or(usage.OOMKills.String(), listing.Unknown),
	}
}
