// Package top draws the table of running steps and ranks.
package top

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/gather"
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

const (
	textColumns = 5 // the first columns are aligned to the left
	nameWidth   = 20
)

// Table turns one look at the daemon after another into lines of text.
type Table struct {
	Order Order
	paces map[string]pace // by the id of a step or task
}

// pace is the CPU use of a step or task between its last two samples.
type pace struct {
	at      record.Time
	cpuUS   record.Int
	percent record.Int
}

// next gives the average since the start, until there are two samples.
func (p pace) next(start record.Time, now record.Sample) pace {
	if !p.at.Known() {
		p = pace{at: start, cpuUS: record.Known(0)}
	}
	cpu := now.CPUUserUS.Add(now.CPUSystemUS)
	elapsedMS := now.At.UnixMilli().Or(0) - p.at.UnixMilli().Or(0)
	if !cpu.Known() || elapsedMS <= 0 {
		return p
	}
	return pace{now.At, cpu, record.Known((max(cpu.Or(0)-p.cpuUS.Or(0), 0)/elapsedMS + 5) / 10)}
}

// Lines returns the table, with the titles first. If maxLines is above 0 and too few for all ranks,
// each step shows only its first ones.
func (t *Table) Lines(steps []gather.LiveStep, now time.Time, maxLines int) []string {
	slices.SortFunc(steps, func(a, b gather.LiveStep) int { return a.Step.Compare(&b.Step) })
	paces := map[string]pace{}
	rows := [][]string{{"JOB", "STEP", "RANK", "USER", "NAME", "ELAPSED", "CPU%", "CPU TIME", "RSS", "MAX RSS", "READ", "WRITTEN", "OOM"}}
	perStep := ranksThatFit(steps, maxLines)
	for i := range steps {
		live, step := &steps[i], &steps[i].Step
		row := func(id, rank string, start record.Time, usage record.Usage, sample record.Sample) []string {
			user := cmp.Or(step.User, strconv.FormatUint(uint64(step.UID), 10))
			who := []string{listing.Text(step.Job), listing.Text(step.Step), rank, listing.Text(user), listing.Cut(listing.Text(step.Name), nameWidth)}
			return append(who, figures(now.Sub(start.Time()), paces[id].percent, usage, sample)...)
		}
		paces[step.ID] = t.paces[step.ID].next(step.Start, live.Now)
		for _, task := range live.Tasks {
			paces[task.Task.ID] = t.paces[task.Task.ID].next(task.Task.Start, task.Now)
		}
		t.sort(live.Tasks, paces)
		rows = append(rows, row(step.ID, "all", step.Start, step.Usage, live.Now))
		for n, task := range live.Tasks {
			if len(live.Tasks) > perStep && n >= perStep-1 {
				if perStep > 0 {
					rows = append(rows, []string{"", "", fmt.Sprintf("+%d", len(live.Tasks)-n)})
				}
				break
			}
			rows = append(rows, row(task.Task.ID, cmp.Or(task.Task.Rank.String(), "-"), task.Task.Start, task.Task.Usage, task.Now))
		}
	}
	t.paces = paces
	if maxLines > 0 && len(rows) > maxLines {
		rows = rows[:maxLines]
	}
	return align(rows)
}

// ranksThatFit returns the most lines that any one step can have below its own.
func ranksThatFit(steps []gather.LiveStep, maxLines int) int {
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

func (t *Table) sort(tasks []gather.LiveTask, paces map[string]pace) {
	slices.SortFunc(tasks, func(a, b gather.LiveTask) int {
		first := 0
		switch t.Order {
		case ByMemory:
			first = cmp.Compare(b.Now.RSSBytes.Or(-1), a.Now.RSSBytes.Or(-1))
		case ByCPU:
			first = cmp.Compare(paces[b.Task.ID].percent.Or(-1), paces[a.Task.ID].percent.Or(-1))
		}
		return cmp.Or(first, cmp.Compare(a.Task.Rank.Or(-1), b.Task.Rank.Or(-1)), cmp.Compare(a.Task.ID, b.Task.ID))
	})
}

func figures(elapsed time.Duration, percent record.Int, usage record.Usage, now record.Sample) []string {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	peak := show(usage.MaxRSSBytes, units.Size)
	if usage.MaxRSSBytes.Known() && usage.MaxRSSSource != record.Exact {
		peak = "~" + peak
	}
	return []string{
		units.Clock(max(int64(elapsed.Seconds()), 0)), show(percent, number), show(usage.CPUUS(), units.Span),
		show(now.RSSBytes, units.Size), peak, show(usage.ReadBytes, units.Size), show(usage.WriteBytes, units.Size), show(usage.OOMKills, number),
	}
}

func show(figure record.Int, format func(int64) string) string {
	if n, known := figure.Get(); known {
		return format(n)
	}
	return "-"
}

func align(rows [][]string) []string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], listing.Width(cell))
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-listing.Width(cell))
			if row[i] = padding + cell; i < textColumns {
				row[i] = cell + padding
			}
		}
		lines[n] = strings.TrimRight(strings.Join(row, "  "), " ")
	}
	return lines
}
