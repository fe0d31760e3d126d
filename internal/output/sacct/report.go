// Package sacct prints acctd's records as Slurm's sacct would, from sacct's own flags.
package sacct

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/users"
	"github.com/acctd/acctd/internal/output/listing"
)

// Environment is what a report depends on besides its flags.
type Environment struct {
	Now    time.Time // its zone is that of all times read and written
	UID    uint32
	Getenv func(string) string
	Warn   func(error)
}

// Report is a command line that has been checked.
type Report struct {
	*Options
	filter *filter
	fields []field
	style  style
}

// New checks the options.
func New(o *Options, env Environment) (*Report, error) {
	if err := o.checkSupported(); err != nil {
		return nil, err
	}
	r := &Report{Options: o, style: style{now: env.Now, userNames: new(users.Names)}}
	var err error
	r.fields, err = parseFormat(o.chosenFormat(env))
	if err != nil {
		return nil, err
	}
	r.filter, err = newFilter(o, env)
	if err != nil {
		return nil, err
	}
	r.style.units, err = parseScale(o.units, o.noConvert)
	if err != nil {
		return nil, err
	}
	r.style.timeFormat, err = parseTimeFormat(env.Getenv("SLURM_TIME_FORMAT"))
	if err != nil {
		env.Warn(err)
	}
	if o.truncate {
		r.style.truncate = &r.filter.window
	}
	return r, nil
}

func (o *Options) chosenFormat(env Environment) string {
	lists := slices.Clone(o.format)
	if o.brief {
		lists = append(lists, briefFormat)
	}
	if o.long {
		lists = append(lists, longFormat)
	}
	if len(lists) > 0 {
		return strings.Join(lists, ",")
	}
	if format := env.Getenv("SACCT_FORMAT"); format != "" {
		return format
	}
	return defaultFormat
}

// Write prints the report. It holds the ids of the selected jobs in memory, but never their tasks.
func (r *Report) Write(ctx context.Context, w io.Writer, source Source) error {
	ids, err := r.jobIDs(ctx, source)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	r.writeHeader(out)
	for some := range slices.Chunk(ids, idsPerLoad) {
		jobs, err := r.load(ctx, source, some)
		for _, j := range jobs {
			r.writeJob(out, j)
		}
		if err := errors.Join(err, out.Flush()); err != nil {
			return err
		}
	}
	return out.Flush()
}

func (r *Report) writeHeader(out *bufio.Writer) {
	if r.noHeader {
		return
	}
	r.writeLine(out, func(f field) string {
		if r.parsable {
			return f.name
		}
		return f.name[:min(len(f.name), f.columns())]
	})
	if !r.parsable {
		r.writeLine(out, func(f field) string { return strings.Repeat("-", f.columns()) })
	}
}

func (r *Report) writeJob(out *bufio.Writer, j *job) {
	write := func(row *row) {
		r.writeLine(out, func(f field) string { return listing.Text(f.value(cells{row, &r.style})) })
	}
	whole := r.filter.asksFor(j, "")
	steps := slices.DeleteFunc(j.steps, func(step *row) bool { return !whole && !r.filter.asksFor(j, "."+step.step) })
	if whole || (r.allocations && len(steps) > 0) {
		write(&j.row)
	}
	if !r.allocations {
		for _, step := range steps {
			write(step)
		}
	}
}

// writeLine leaves errors to the next Flush.
func (r *Report) writeLine(out *bufio.Writer, text func(field) string) {
	for i, f := range r.fields {
		switch {
		case !r.parsable:
			_, _ = out.WriteString(f.fit(text(f)) + " ")
		case r.trailingDelimiter || i < len(r.fields)-1:
			_, _ = out.WriteString(text(f) + r.delimiter)
		default:
			_, _ = out.WriteString(text(f))
		}
	}
	_ = out.WriteByte('\n')
}

func (f field) columns() int { return max(f.width, -f.width) }

func (f field) fit(text string) string {
	if f.width == 0 {
		return ""
	}
	text = listing.Cut(text, f.columns())
	padding := strings.Repeat(" ", f.columns()-listing.Width(text))
	if f.width < 0 {
		return text + padding
	}
	return padding + text
}
