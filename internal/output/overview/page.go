package overview

import (
	"cmp"
	"context"
	_ "embed" // for the page
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"time"

	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/internal/output/report"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

//go:embed page.html
var pageTemplate string

// maxPageRows bounds the table of groups, which --json has whole.
const maxPageRows = 200

type page struct {
	Style     template.CSS
	Facts     []string
	Resources []resourcePage
	Titles    []string
	Rows      [][]string
	MoreRows  int
}

type resourcePage struct {
	Title, Unit, Verb string
	Allocated, Used   string
	Percent           string
	Trend             trend
	Waste             []wasteRow
}

type wasteRow struct{ Job, User, Name, Allocated, Wasted, Request string }

// Page writes the totals as one page that needs nothing else. It reads the records of the jobs that wasted the most.
func Page(ctx context.Context, w io.Writer, reader store.Reader, by usage.By, totals *usage.Totals) error {
	p := page{Style: report.Style(), Titles: titles(by, totals), MoreRows: max(len(totals.Rows)-maxPageRows, 0)}
	if days := totals.Days; len(days) > 0 {
		p.Facts = append(p.Facts, days[0].Start.Time().Format(time.DateOnly)+" to "+days[len(days)-1].Start.Time().Format(time.DateOnly))
	}
	p.Facts = append(p.Facts, fmt.Sprint(totals.All.Jobs, " jobs"))
	if totals.All.UnknownJobs > 0 {
		p.Facts = append(p.Facts, fmt.Sprintf("%d of unknown use, whose %s CPU hours are left out",
			totals.All.UnknownJobs, hoursText(listing.Decimal{Value: totals.All.UnknownCPUHours, Known: true})))
	}
	for i := range totals.Rows[:len(totals.Rows)-p.MoreRows] {
		p.Rows = append(p.Rows, cells(&totals.Rows[i], totals))
	}
	for _, resource := range []struct {
		resourcePage
		of    func(*usage.Row) usage.Hours
		waste []usage.Waste
	}{
		{resourcePage{Title: "CPU", Unit: "CPU hours", Verb: "used"}, func(r *usage.Row) usage.Hours { return r.CPU }, totals.CPUWaste},
		{resourcePage{Title: "Memory", Unit: "GiB hours", Verb: "needed"}, func(r *usage.Row) usage.Hours { return r.Mem }, totals.MemWaste},
		{resourcePage{Title: "GPU", Unit: "GPU hours", Verb: "used"}, func(r *usage.Row) usage.Hours { return r.GPU }, totals.GPUWaste},
	} {
		all := resource.of(&totals.All)
		if all.Allocated+all.Used == 0 {
			continue
		}
		allocated, used, _ := decimals(all)
		resource.Allocated, resource.Used, resource.Percent = hoursText(allocated), hoursText(used), percentText(all)
		resource.Trend = trendOf(totals.Days, resource.of)
		for i := range resource.waste {
			row, err := wasteRowOf(ctx, reader, &resource.waste[i])
			if err != nil {
				return err
			}
			resource.Waste = append(resource.Waste, row)
		}
		p.Resources = append(p.Resources, resource.resourcePage)
	}
	layout, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return err
	}
	return layout.Execute(w, p)
}

func wasteRowOf(ctx context.Context, reader store.Reader, waste *usage.Waste) (wasteRow, error) {
	job := &waste.Job
	allocated, _, wasted := decimals(waste.Hours)
	query := record.Query{
		Jobs: []record.Selector{record.Selector(job.Job)}, Duplicates: true, UIDs: []uint32{job.UID}, Since: job.Start, Until: job.End,
	}
	request, err := report.RequestFor(ctx, reader, query, job.JobKey)
	return wasteRow{
		job.Job, listing.Text(cmp.Or(job.User, fmt.Sprint(job.UID))), listing.Cut(listing.Text(job.Name), 30),
		hoursText(allocated), hoursText(wasted), cmp.Or(request, "its records have been pruned"),
	}, err
}

// trend has a column for each day, or for each few days.
type trend struct {
	Allocated, Used string // paths
	DaysPerColumn   int
	Values, Dates   []label
}

type label struct {
	At   float64
	Text string
}

func trendOf(days []usage.Day, of func(*usage.Row) usage.Hours) (t trend) {
	const left, width, top, height, maxColumns, day = 62.0, 1020.0, 10.0, 150.0, 180, 24 * time.Hour
	if len(days) == 0 {
		return t
	}
	first := days[0].Start.Time()
	indexOf := func(d *usage.Day) int { return int((d.Start.Time().Unix() - first.Unix()) / int64(day.Seconds())) }
	span := indexOf(&days[len(days)-1]) + 1
	t.DaysPerColumn = (span + maxColumns - 1) / maxColumns
	count := (span + t.DaysPerColumn - 1) / t.DaysPerColumn
	allocated, used := make([]float64, count), make([]float64, count)
	for i := range days {
		hours, column := of(&days[i].Row), indexOf(&days[i])/t.DaysPerColumn
		allocated[column], used[column] = allocated[column]+hours.Allocated, used[column]+hours.Used
	}
	highest := max(slices.Max(allocated), slices.Max(used), 1e-9)
	y := func(hours float64) float64 { return top + height*(1-hours/highest) }
	for _, hours := range []float64{0, highest / 2, highest} {
		t.Values = append(t.Values, label{math.Round(y(hours)), hoursText(listing.Decimal{Value: hours, Known: true})})
	}
	pitch := width / float64(count)
	bar := min(0.85*pitch, 80)
	for i := range count {
		middle := left + pitch*(float64(i)+0.5)
		path := func(hours float64) string {
			return fmt.Sprintf("M%.1f %.1fh%.1fV%.1fh-%.1fz", middle-bar/2, y(hours), bar, y(0), bar)
		}
		t.Allocated, t.Used = t.Allocated+path(allocated[i]), t.Used+path(used[i])
		if i%((count+9)/10) == 0 {
			t.Dates = append(t.Dates, label{math.Round(middle), first.AddDate(0, 0, i*t.DaysPerColumn).Format(time.DateOnly)})
		}
	}
	return t
}
