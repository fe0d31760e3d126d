package importer

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/acctd/acctd/record"
)

// defaultRun groups the rows of a job that name no run, even across files.
const defaultRun = "import"

// identify checks the keys from which a task's id is derived, and derives it.
func (b *builder) identify(r *row) error {
	task := &b.task
	givenID := strings.ToLower(task.ID)
	task.ID = task.TaskID(task.Rank, task.Start)
	idMatches := givenID == task.ID
	for _, id := range [...]struct{ key, value string }{
		{"job", task.Job}, {"step", task.Step}, {"node", task.Node}, {"run", task.Run}, {"cluster", task.Cluster},
	} {
		if id.value == "" {
			return fmt.Errorf("%s is empty", id.key)
		}
		if b.isCSV() && !idMatches && looksConverted(id.value) {
			return fmt.Errorf("%s %.70q looks like an id that a spreadsheet turned into a number or date; %s",
				id.key, id.value, adviseText)
		}
		if err := record.CheckID(id.key, id.value); err != nil {
			return err
		}
	}
	// A launcher has no rank. An empty cell means that only if the rest of the row agrees.
	isLauncher := b.cell(r, "rank").kind == null || idMatches || task.Origin == record.OriginExec
	switch {
	case !task.Start.Known():
		return errors.New("start is empty")
	case !task.Rank.Known() && !isLauncher:
		return errors.New("rank is empty")
	case task.Rank.Or(0) > math.MaxInt32:
		return fmt.Errorf("rank %s is above %d", task.Rank, math.MaxInt32)
	case task.Attempt < 1:
		return errors.New("attempt counts from 1")
	case !idMatches && b.idIsChecksum(r, givenID):
		return errors.New("id does not match the row's job, run, step, rank, node and start: " +
			"a spreadsheet may have dropped leading zeros or milliseconds; " + adviseText +
			", or delete the id column if the change is meant")
	}
	return nil
}

const adviseText = "export it again and load the columns as text"

// idIsChecksum reports whether a row came from acctd with all that its id is derived from. The id
// then exposes damage that nothing else can, such as job 007 saved as 7.
func (b *builder) idIsChecksum(r *row, id string) bool {
	isOurs := len(id) == len(b.task.ID) && strings.Trim(id, digits+"abcdef") == ""
	lacks := func(key string) bool { return !b.given(r, key) }
	return b.isCSV() && isOurs && !slices.ContainsFunc([]string{"cluster", "run", "attempt", "uid", "origin"}, lacks)
}

// looksConverted reports whether an id has a form such as 1.23E+11, 42.0, 1-Mar or Mar-01.
func looksConverted(id string) bool {
	allDigits := func(text string) bool { return text != "" && strings.Trim(text, digits) == "" }
	if mantissa, exponent, found := strings.Cut(strings.ToUpper(id), "E+"); found {
		return allDigits(exponent) && allDigits(strings.NewReplacer(".", "", ",", "").Replace(mantissa))
	}
	if whole, fraction, found := strings.Cut(id, "."); found {
		return allDigits(whole) && fraction != "" && strings.Trim(fraction, "0") == ""
	}
	isDate := func(layout string) bool {
		_, err := time.Parse(layout, id)
		return err == nil && id != strings.ToLower(id) // a spreadsheet gives the month a capital
	}
	return strings.Contains(id, "-") && slices.ContainsFunc([]string{"2-Jan", "Jan-06", "2-Jan-06"}, isDate)
}

// completeOutcome refuses an outcome that contradicts itself, and derives a state that is missing.
func completeOutcome(o *record.Outcome) error {
	if o.Signal == record.Known(0) {
		o.Signal = record.Int{}
	}
	if o.Signal.Known() && (o.ExitCode == record.Known(0) || o.ExitCode == o.Status()) {
		o.ExitCode = record.Int{} // as sacct and shells write a death by signal
	}
	switch {
	case o.ExitCode.Or(0) > 255:
		return fmt.Errorf("exit_code %s is above 255", o.ExitCode)
	case o.Signal.Or(0) > 127:
		return fmt.Errorf("signal %s is above 127", o.Signal)
	case o.Signal.Known() && o.ExitCode.Known():
		return fmt.Errorf("exit_code %s and signal %s exclude each other", o.ExitCode, o.Signal)
	case o.End.Known() && o.End.Time().Before(o.Start.Time()):
		return fmt.Errorf("end %s is before start %s", o.End, o.Start)
	case o.State != "": // the row's own state stands
	case !o.Status().Known():
		o.State = record.Unknown
	case o.Status() == record.Known(0):
		o.State = record.Completed
	default:
		o.State = record.Failed
	}
	return nil
}

// completePeak refuses bounds in the wrong order, and gives an exact peak the bounds that it lacks.
func completePeak(p *record.Peak) error {
	low, high := p.MaxRSSLowBytes, p.MaxRSSHighBytes
	if low.Or(0) > high.Or(math.MaxInt64) {
		return fmt.Errorf("max_rss_low_bytes %s is above max_rss_high_bytes %s", low, high)
	}
	if p.MaxRSSSource == record.Exact && !low.Known() && !high.Known() {
		p.MaxRSSLowBytes, p.MaxRSSHighBytes = p.MaxRSSBytes, p.MaxRSSBytes
	}
	return nil
}
