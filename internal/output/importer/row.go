package importer

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

type cellKind int

const (
	absent cellKind = iota
	null
	plain    // a CSV cell or JSON string
	number   // a JSON number, which is exact however it is written
	compound // any other JSON
)

type cell struct {
	kind cellKind
	text string
}

// row has a cell for each key of a task.
type row struct {
	keys  []listing.Key[record.Task]
	cells []cell
}

func (r *row) set(key int, value cell) error {
	if r.cells[key].kind != absent {
		return fmt.Errorf("%s appears twice", r.keys[key].Name)
	}
	r.cells[key] = value
	return nil
}

// maxNotices bounds what a file of nothing but unknown keys can make us remember and print.
const maxNotices = 20

// builder turns the rows of one file into tasks.
type builder struct {
	Options
	separator rune // 0 for JSON
	keys      []listing.Key[record.Task]
	index     map[string]int // of keys, by name and by folded name
	notify    func(string)
	noticed   []string
	task      record.Task
}

func newBuilder(options Options, notify func(string)) *builder {
	b := &builder{Options: options, notify: notify, keys: listing.Keys[record.Task](), index: map[string]int{}}
	for i, key := range b.keys {
		b.index[key.Name], b.index[fold(key.Name)] = i, i
	}
	return b
}

func (b *builder) newRow() *row { return &row{b.keys, make([]cell, len(b.keys))} }

func (b *builder) isCSV() bool { return b.separator != 0 }

// fold makes "Max RSS bytes" and max_rss_bytes the same.
func fold(name string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			return unicode.ToLower(c)
		}
		return -1
	}, name)
}

// keyOf returns the index of a key, or -1.
func (b *builder) keyOf(name string) int {
	if key, ok := b.index[name]; ok {
		return key
	}
	if key, ok := b.index[fold(name)]; ok {
		return key
	}
	return -1
}

func (b *builder) notice(text string) {
	if b.notify != nil && len(b.noticed) < maxNotices && !slices.Contains(b.noticed, text) {
		b.noticed = append(b.noticed, text)
		b.notify(text)
	}
}

func (b *builder) ignore(name string) {
	b.notice(fmt.Sprintf("ignoring %.40q, which is not a key of a task", name))
}

func (b *builder) cell(r *row, name string) cell { return r.cells[b.index[name]] }

// given reports whether a row has a value for a key.
func (b *builder) given(r *row, name string) bool {
	return strings.TrimSpace(b.cell(r, name).text) != ""
}

func (b *builder) checkRequired(r *row) error {
	var missing []string
	for _, name := range [...]string{"job", "step", "rank", "node", "start"} {
		if b.cell(r, name).kind == absent {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("no %s; import needs job, step, rank, node and start, as 'acctd tasks' writes them",
			strings.Join(missing, " or "))
	}
	return nil
}

// build makes b.task from a row.
func (b *builder) build(r *row) error {
	b.task = record.Task{StepKey: record.StepKey{JobKey: record.JobKey{
		Cluster: b.Cluster, Run: defaultRun, Attempt: 1, UID: b.UID, Origin: record.OriginImport,
	}}}
	for i, value := range r.cells {
		if value.text == "" {
			continue
		}
		if err := b.setField(b.keys[i], value); err != nil {
			return fmt.Errorf("%s %.60q %w", b.keys[i].Name, value.text, err)
		}
	}
	if err := b.identify(r); err != nil {
		return err
	}
	return errors.Join(completeOutcome(&b.task.Outcome), completePeak(&b.task.Peak))
}

// setField reads a value by the Go type of its field, so a new figure needs no code here.
// Its errors complete a sentence that starts with the key and the value.
func (b *builder) setField(key listing.Key[record.Task], value cell) (err error) {
	if b.isCSV() {
		value.text = listing.Unguard(value.text)
	}
	text := strings.TrimSpace(value.text)
	target := key.In(&b.task).Addr().Interface()
	if _, isFlags := target.(*record.Flags); value.kind == compound && (!isFlags || text[0] != '[') {
		return errors.New("is not a number or a string")
	}
	switch field := target.(type) {
	case *string:
		switch key.Name {
		case "name", "job_name":
			text = value.text
		case "job_raw": // a number, though kept as text
			n, err := b.parseNumber(value, math.MaxInt64)
			if err != nil {
				return err
			}
			text = n.String()
		}
		if len(text) > maxTextBytes {
			return fmt.Errorf("is longer than %d KiB", maxTextBytes>>10)
		}
		if text != "" {
			*field = text
		}
	case *record.Int:
		*field, err = b.parseNumber(value, math.MaxInt64)
	case *int:
		err = setNumber(field, b, value, math.MaxInt32)
	case *uint32:
		err = setNumber(field, b, value, math.MaxUint32)
	case *record.Time:
		*field, err = b.parseTime(text)
	case *record.Flags:
		*field, err = parseFlags(text)
	case *record.State:
		state := strings.ReplaceAll(strings.ToUpper(text), " ", "_")
		err = setChoice(field, state, record.State.Valid, "a state such as COMPLETED or FAILED")
	case *record.Origin:
		err = setChoice(field, strings.ToLower(text), record.Origin.Valid, "run, exec, slurm or import")
	case *record.Source:
		valid := func(s record.Source) bool { return s == record.Exact || s == record.Estimate || s == record.Procfs }
		err = setChoice(field, strings.ToLower(text), valid, "exact, estimate or procfs")
	case *record.Waiting:
		err = setChoice(field, strings.ToLower(text), record.Waiting.Valid, "stopped, asleep or spinning")
	case *record.GPUList:
		if *field = ""; !meansNull(text) {
			*field = field.With(record.GPUList(text))
		}
	case *record.CPUList:
		// Spreadsheets make a date of "1-3", and the rest of such a row is still good.
		*field = record.CPUListOf(record.CPUList(text).CPUs())
		if *field == "" && !meansNull(text) {
			b.notice("leaving cpu_list unknown where it is not a list such as 0-3,8")
		}
	default:
		err = fmt.Errorf("cannot be read into a %T", field)
	}
	return err
}

func setNumber[N int | uint32](field *N, b *builder, value cell, limit int64) error {
	n, err := b.parseNumber(value, limit)
	*field = N(n.Or(int64(*field)))
	return err
}

func setChoice[T ~string](field *T, text string, valid func(T) bool, choices string) error {
	switch {
	case valid(T(text)):
		*field = T(text)
	case !meansNull(text):
		return errors.New("is not " + choices)
	}
	return nil
}

// meansNull reports whether text is how R, pandas or an SQL client writes a missing value.
func meansNull(text string) bool {
	spellings := []string{"", "null", "none", "na", "n/a", "nan", "nat", `\n`}
	return len(text) <= 4 && slices.Contains(spellings, strings.ToLower(text))
}

// maxFlags limits both the number of flags and the length of each.
const maxFlags = 32

// parseFlags reads a JSON array or a list with any separator. It keeps flags of later versions.
func parseFlags(text string) (record.Flags, error) {
	var flags []record.Flag
	isSeparator := func(c rune) bool { return strings.ContainsRune(" \t\r\n,;|[]\"'", c) }
	for name := range strings.FieldsFuncSeq(strings.ToLower(text), isSeparator) {
		if meansNull(name) {
			continue
		}
		isWord := name[0] >= 'a' && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz_"+digits) == ""
		if !isWord || len(name) > maxFlags || len(flags) == maxFlags {
			return nil, errors.New("is not a list of flags such as leftovers and swapped")
		}
		flags = append(flags, record.Flag(name))
	}
	return record.Flags(nil).With(flags...), nil
}
