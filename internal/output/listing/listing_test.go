package listing

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func sampleTask() record.Task {
	start := time.Date(2026, 12, 25, 5, 20, 37, 120e6, time.UTC)
	task := record.Task{Rank: record.Known(3)}
	task.StepKey = record.StepKey{JobKey: record.JobKey{Job: "42", Attempt: 1}, Step: "0", Node: "n1"}
	task.Name = "solve"
	task.Outcome = record.Outcome{
		State: record.Completed, ExitCode: record.Known(0),
		Start: record.At(start), End: record.At(start.Add(3887 * time.Millisecond)),
	}
	task.CPUUserUS, task.CPUSystemUS = record.Known(307000), record.Known(49000)
	task.MaxRSSBytes, task.MaxRSSSource = record.Known(67211264), record.Exact
	task.ReadBytes, task.WriteBytes = record.Known(0), record.Known(5<<20)
	return task
}

func write(t *testing.T, format Format, tasks ...record.Task) string {
	t.Helper()
	var out strings.Builder
	if err := Tasks(&out, format, Of(tasks)); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTable(t *testing.T) {
	killed, bare := sampleTask(), record.Task{StepKey: sampleTask().StepKey}
	killed.Attempt = 2
	killed.State, killed.OOMKills = record.OutOfMemory, record.Known(1)
	killed.ExitCode, killed.Signal = record.Int{}, record.Known(9)
	killed.MaxRSSSource = record.Estimate
	killed.Flags = record.Flags{record.Swapped}
	bare.State = record.Unknown
	const want = `JOB  STEP  RANK  NODE  STATE             EXIT  ELAPSED     CPU     MAXRSS  READ    WRITE  FLAGS
42   0        3  n1    COMPLETED            0    3.89s  0.356s   64.1 MiB   0 B  5.0 MiB
42   0        3  n1    OUT_OF_MEMORY  SIGKILL    3.89s  0.356s  ~64.1 MiB   0 B  5.0 MiB  swapped,oom_kills=1,attempt=2
42   0        -  n1    UNKNOWN              -        -       -          -     -        -
~ is an estimate; --json has its bounds
`
	if got := write(t, Table, sampleTask(), killed, bare); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestColourKeepsColumns(t *testing.T) {
	failed := sampleTask()
	failed.State = record.Failed
	var out strings.Builder
	buffer := bufio.NewWriter(&out)
	table := newTable(buffer, taskLayout(), true)
	err := errors.Join(table.Encode(&failed), table.Encode(new(sampleTask())), table.Finish(), buffer.Flush())
	if err != nil {
		t.Fatal(err)
	}
	want := strings.Replace(write(t, Table, failed, sampleTask()), "FAILED", "\x1b[31mFAILED\x1b[0m", 1)
	if out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestNoRecords(t *testing.T) {
	table, lines := write(t, Table), write(t, JSON)
	sheet := write(t, CSV)
	if table != "" || lines != "" || !strings.HasPrefix(sheet, "id,cluster,job,") {
		t.Errorf("got %q, %q and %q; want only a CSV header", table, lines, sheet)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

// An endless source ends only if rows are written before it does.
func TestListingsStreamAndStopOnError(t *testing.T) {
	for _, format := range []Format{Table, JSON, CSV} {
		rows := 0
		err := Tasks(fullDisk{}, format, func(yield func(record.Task, error) bool) {
			for ; rows < 10*bufferedRows && yield(sampleTask(), nil); rows++ {
			}
		})
		if !errors.Is(err, io.ErrShortWrite) || rows > bufferedRows {
			t.Errorf("format %d: %v after %d rows", format, err, rows)
		}
		var out strings.Builder
		err = Tasks(&out, format, func(yield func(record.Task, error) bool) {
			_ = yield(sampleTask(), nil) && yield(record.Task{}, io.ErrUnexpectedEOF)
		})
		if !errors.Is(err, io.ErrUnexpectedEOF) || out.String() != write(t, format, sampleTask()) {
			t.Errorf("format %d: %v with %q", format, err, out.String())
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	reference := filepath.Join(testenv.Root(t), "docs", "reference")
	manual, err := os.ReadFile(filepath.Join(reference, "listings.md"))
	if err != nil {
		t.Fatal(err)
	}
	figures, err := os.ReadFile(filepath.Join(reference, "figures.md"))
	if err != nil {
		t.Fatal(err)
	}
	manual = append(manual, figures...)
	var header strings.Builder
	err = errors.Join(
		Tasks(&header, CSV, Of[record.Task](nil)),
		Steps(&header, CSV, Of[record.Step](nil)),
		Jobs(&header, CSV, Of[record.Job](nil)),
	)
	if err != nil {
		t.Fatal(err)
	}
	for key := range strings.FieldsSeq(strings.ReplaceAll(header.String(), ",", " ")) {
		if !strings.Contains(string(manual), "`"+key+"`") {
			t.Errorf("neither listings.md nor figures.md in docs/reference has %s", key)
		}
	}
}

func TestEveryFigureIsInJSONAndCSV(t *testing.T) {
	var usage record.Usage
	want := map[string]string{}
	for i, figure := range record.Figures() {
		if field := figure.InUsage(&usage); field != nil {
			*field = record.Known(int64(1000 + i))
			want[figure.Key] = field.String()
		}
	}
	for name, list := range map[string]func(io.Writer, Format) error{
		"tasks": func(w io.Writer, f Format) error { return Tasks(w, f, Of([]record.Task{{Usage: usage}})) },
		"steps": func(w io.Writer, f Format) error { return Steps(w, f, Of([]record.Step{{Usage: usage}})) },
		"jobs":  func(w io.Writer, f Format) error { return Jobs(w, f, Of([]record.Job{{Usage: usage}})) },
	} {
		var line, sheet bytes.Buffer
		var object map[string]json.RawMessage
		if err := errors.Join(list(&line, JSON), list(&sheet, CSV), json.Unmarshal(line.Bytes(), &object)); err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(&sheet).ReadAll()
		if err != nil || len(rows) != 2 {
			t.Fatalf("%s: CSV gave %q, %v", name, rows, err)
		}
		for key, value := range want {
			column := slices.Index(rows[0], key)
			if string(object[key]) != value || column < 0 || rows[1][column] != value {
				t.Errorf("%s: %s is not %s in both %s and %q", name, key, value, &line, rows)
			}
		}
	}
}

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"né 計算": "né 計算", "a\tb\n": `a\tb\n`, "\x1b[2J\u009b\u202e\xff": `\x1b[2J\u009b\u202e\xff`,
	} {
		if got := Text(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

// FuzzName checks that a name is text in a terminal and a spreadsheet, and comes back as it was.
func FuzzName(f *testing.F) {
	for _, name := range []string{
		"pipe|name", "two\nlines", `=HYPERLINK("x")`, " +1", "'-1", "a;@b\t=c", "it's", "\x1b]0;x\a\u009b\x7f", "\xff",
	} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		task := sampleTask()
		task.Name = name
		line := strings.TrimSuffix(write(t, JSON, task), "\n")
		shown := Text(name)
		if strings.ContainsFunc(shown+line, isControl) || !utf8.ValidString(shown) || Width(Cut(shown, 5)) > 5 {
			t.Errorf("unsafe or too wide: %q, %q", shown, line)
		}
		isBreak := func(c rune) bool { return strings.ContainsRune(cellBreaks, c) }
		for cell := range strings.FieldsFuncSeq(Guard(name), isBreak) {
			if strings.IndexAny(strings.TrimLeft(cell, `" `), "=+-@") == 0 {
				t.Errorf("a formula in %q", Guard(name))
			}
		}
		if !utf8.ValidString(name) || strings.Contains(name, "\r\n") { // CSV readers drop that return
			return
		}
		var back record.Task
		if err := json.Unmarshal([]byte(line), &back); err != nil || back.Name != name {
			t.Errorf("JSON gave %q, %v", back.Name, err)
		}
		rows, err := csv.NewReader(strings.NewReader(write(t, CSV, task))).ReadAll()
		if err != nil || len(rows) != 2 {
			t.Fatalf("CSV gave %q, %v", rows, err)
		}
		for i, key := range rows[0] {
			if key == "name" && (rows[1][i] != Guard(name) || Unguard(rows[1][i]) != name) {
				t.Errorf("CSV gave %q", rows[1][i])
			}
		}
	})
}
