package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/analysis/advice"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/analysis/sweep"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// sweepReport is the report of many jobs. It fits one screen, however many they are.
type sweepReport struct {
	*sweep.Sweep
	id     string // of the array, or the name
	byName bool
	wholeness
}

func newSweepReport(s *sweep.Sweep, name string) *sweepReport {
	if name != "" {
		return &sweepReport{Sweep: s, id: name, byName: true}
	}
	return &sweepReport{Sweep: s, id: jobview.ArrayOf(s.Members[0].Job.Job)}
}

// measureWords says how to speak of a measure.
type measureWords struct {
	noun, verb string
	format     func(int64) string
}

func wordsForMeasure(measure sweep.Measure) measureWords {
	percent := func(n int64) string { return strconv.FormatInt(n, 10) + "%" }
	return map[string]measureWords{
		sweep.Memory:           {"memory needed", "needed", units.Size},
		sweep.Elapsed:          {"elapsed time", "took", listing.SpanOfMS},
		sweep.CPUEfficiency:    {"CPU efficiency", "had a CPU efficiency of", percent},
		sweep.MemoryEfficiency: {"memory efficiency", "", percent},
	}[measure.Key]
}

type sweepRow struct{ Measure, Min, Median, Most, Max, Largest string }

func (r *sweepReport) rows() (rows []sweepRow) {
	for i := range r.Spreads {
		s := &r.Spreads[i]
		words := wordsForMeasure(s.Measure)
		rows = append(rows, sweepRow{
			words.noun, words.format(s.At(0)), words.format(s.At(0.5)), words.format(s.At(0.9)), words.format(s.At(1)),
			s.Sorted[len(s.Sorted)-1].Job.Job,
		})
	}
	return rows
}

// idsText names some members in the order of their ids, with the indexes of an array as ranges, such as 900_[3,7-9].
func idsText(members []*sweep.Member) string {
	const maxNamed = 8
	members = slices.SortedFunc(slices.Values(members), func(a, b *sweep.Member) int { return a.Compare(b.JobKey) })
	var parts []string
	for len(members) > 0 && len(parts) < maxNamed {
		run := 1
		for run < len(members) && follows(members[run-1].Job.Job, members[run].Job.Job) {
			run++
		}
		part := members[0].Job.Job
		if array := jobview.ArrayOf(part); run > 1 {
			part = fmt.Sprintf("%s_[%s-%s]", array, part[len(array)+1:], members[run-1].Job.Job[len(array)+1:])
		}
		parts, members = append(parts, part), members[run:]
	}
	if len(members) > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(parts, ", "), len(members))
	}
	return strings.Join(parts, ", ")
}

// follows reports whether the second job is the next member of the first one's array.
func follows(first, second string) bool {
	array := jobview.ArrayOf(first)
	index, _ := strconv.Atoi(strings.TrimPrefix(first, array+"_"))
	return array != "" && second == array+"_"+strconv.Itoa(index+1)
}

// oddText is the sentence for the members on one side of a spread, the furthest out first.
func oddText(s *sweep.Spread, odd []*sweep.Member) string {
	words := wordsForMeasure(s.Measure)
	value, median := s.Of(odd[0]).Or(0), s.At(0.5)
	text := fmt.Sprintf("%s %s %s", odd[0].Job.Job, words.verb, words.format(value))
	if value > median && median > 0 {
		text += fmt.Sprintf(", %s times the median of %s", ratioText(float64(value)/float64(median)), words.format(median))
	} else {
		text += ", against a median of " + words.format(median)
	}
	if len(odd) > 1 {
		text += "; also far out: " + idsText(odd[1:])
	}
	return text
}

func (r *sweepReport) findings() (lines []string) {
	for _, in := range r.States {
		if in.State != record.Completed && in.State != record.Running {
			lines = append(lines, fmt.Sprintf("%s: %s", in.State, idsText(in.Members)))
		}
	}
	for i := range r.Spreads {
		s := &r.Spreads[i]
		for _, odd := range [][]*sweep.Member{s.High, s.Low} {
			if len(odd) > 0 {
				lines = append(lines, oddText(s, odd))
			}
		}
	}
	return lines
}

func (r *sweepReport) summarise() summary {
	first := r.Members[0]
	sum := summary{Title: "Array " + r.id, Name: nameText(first.Name()), State: r.State, Notes: r.notes(), Advice: r.adviceHeadline().headline}
	if r.byName {
		sum.Title, sum.Name = "Jobs of one name", nameText(r.id)
	}
	var start record.Time
	for _, m := range r.Members {
		start = start.Min(m.Last.Start)
	}
	sum.Facts = []string{countText(len(r.Members), "job"), "user " + nameText(cmp.Or(first.Last.Nodes[0].User, fmt.Sprint(first.UID)))}
	if start.Known() {
		sum.Facts = append(sum.Facts, "first started "+start.Time().Format("2006-01-02 15:04:05 UTC"))
	}
	if first.Origin != record.OriginRun {
		sum.Facts = append(sum.Facts, "origin "+string(first.Origin))
	}
	return sum
}

func (r *sweepReport) statesText() string {
	var parts []string
	for _, in := range r.States {
		parts = append(parts, fmt.Sprintf("%d %s", len(in.Members), in.State))
	}
	return strings.Join(parts, ", ")
}

func (r *sweepReport) adviceHeadline() adviceText {
	h := adviceText{headline: headline{Label: "Next time", Value: requestText(r.All)}}
	if len(r.Few) > 0 {
		h.Value = requestText(r.ForMost)
		h.note("That is for all but %s, which should ask for %s.", idsText(r.Few), requestText(r.ForFew))
	} else {
		h.note("That covers every job, with headroom.")
	}
	for _, kind := range []struct {
		applies func(*sweep.Member) bool
		text    string
	}{
		{func(m *sweep.Member) bool { return m.Memory == nil }, "The memory of %s is unknown."},
		{withBasis(advice.OOMKilled, advice.Swapped, advice.Squeezed), "Memory was too short for %s; this is only a next try."},
		{withBasis(advice.NoUpperBound, advice.WideEstimate), "The memory of %s is an estimate, and may be higher."},
		{func(m *sweep.Member) bool { return m.State() == record.Timeout }, "Time was too short for %s; this is only a next try."},
		{func(m *sweep.Member) bool { return m.Time != nil && m.Time.Basis == advice.NearLimit }, "The time limit was close for %s."},
		{func(m *sweep.Member) bool { return !m.State().Final() }, "Still running, and so not known yet: %s."},
	} {
		if some := slices.DeleteFunc(slices.Clone(r.Members), func(m *sweep.Member) bool { return !kind.applies(m) }); len(some) > 0 {
			h.warn(kind.text, r.someText(some))
		}
	}
	if neediest := r.neediest(); neediest != nil {
		if parts := partsText(neediest.Memory); parts != "" {
			h.note("%s needed the most, %s. %s", neediest.Job.Job, neededText(&neediest.Memory.Fullest.Usage), parts)
		}
		h.warnOfMemory(neediest.Memory)
		if neediest.CPUs != nil {
			h.warnOfCPUs(neediest.CPUs)
		}
	}
	return h
}

func (r *sweepReport) someText(some []*sweep.Member) string {
	if len(some) == len(r.Members) {
		return "all jobs"
	}
	return idsText(some)
}

func withBasis(bases ...advice.Basis) func(*sweep.Member) bool {
	return func(m *sweep.Member) bool { return m.Memory != nil && slices.Contains(bases, m.Memory.Basis) }
}

// neediest returns the member that is advised the most memory, or nil.
func (r *sweepReport) neediest() (most *sweep.Member) {
	for _, m := range r.Members {
		if m.Memory != nil && (most == nil || m.Memory.Bytes > most.Memory.Bytes) {
			most = m
		}
	}
	return most
}

func (r *sweepReport) writeText(s screen) {
	sum := r.summarise()
	s.heading(sum.Title, sum.Name, sum.State, sum.Facts)
	for _, note := range sum.Notes {
		s.wrapped("  ", note)
	}
	fmt.Fprintln(s)
	s.headline(headline{Label: "States", Value: r.statesText()})
	s.headline(sum.Advice)
	fmt.Fprintln(s)
	for _, row := range append([]sweepRow{{"", "MIN", "MEDIAN", "90%", "MAX", "LARGEST"}}, r.rows()...) {
		fmt.Fprintf(s, "  %-17s %10s %10s %10s %10s  %s\n", row.Measure, row.Min, row.Median, row.Most, row.Max, listing.Text(row.Largest))
	}
	s.findings("  ", r.findings())
	s.wrapped("  ", fmt.Sprintf("For the ranks of one job: acctd report -j %s", cmp.Or(r.neediest(), r.Members[0]).Job.Job))
}
