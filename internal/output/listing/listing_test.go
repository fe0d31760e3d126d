package listing

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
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
	task.Job, task.Step, task.Node, task.Attempt, task.Name = "42", "0", "n1", 1, "solve"
	task.Outcome = record.Outcome{State: record.Completed, ExitCode: record.Known(0), Start: record.At(start), End: record.At(start.Add(3887 * time.Millisecond))}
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
	killed.State, killed.ExitCode, killed.Signal, killed.Attempt = record.OutOfMemory, record.Int{}, record.Known(9), 2
	killed.MaxRSSSource, killed.OOMKills, killed.Flags = record.Estimate, record.Known(1), record.Flags{record.Swapped}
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
	if err := errors.Join(table.Encode(&failed), table.Encode(new(sampleTask())), table.Finish(), buffer.Flush()); err != nil {
		t.Fatal(err)
	}
	if want := strings.Replace(write(t, Table, failed, sampleTask()), "FAILED", "\x1b[31mFAILED\x1b[0m", 1); out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestNoRecords(t *testing.T) {
	if table, lines, sheet := write(t, Table), write(t, JSON), write(t, CSV); table != "" || lines != "" || !strings.HasPrefix(sheet, "id,cluster,job,") {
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
			for ; rows < 10*window && yield(sampleTask(), nil); rows++ {
			}
		})
		if !errors.Is(err, io.ErrShortWrite) || rows > window {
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
	manual, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "listings.md"))
	if err != nil {
		t.Fatal(err)
	}
	var header strings.Builder
	if err := errors.Join(Tasks(&header, CSV, Of[record.Task](nil)), Steps(&header, CSV, Of[record.Step](nil)), Jobs(&header, CSV, Of[record.Job](nil))); err != nil {
		t.Fatal(err)
	}
	for key := range strings.FieldsSeq(strings.ReplaceAll(header.String(), ",", " ")) {
		if !strings.Contains(string(manual), "`"+key+"`") {
			t.Errorf("docs/reference/listings.md lacks %s", key)
		}
	}
}

func TestText(t *testing.T) {
	for text, want := range map[string]string{"né 計算": "né 計算", "a\tb\n": `a\tb\n`, "\x1b[2J\u009b\u202e\xff": `\x1b[2J\u009b\u202e\xff`} {
		if got := Text(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

// FuzzName checks that a name is text in a terminal and a spreadsheet, and comes back as it was.
func FuzzName(f *testing.F) {
	for _, name := range []string{"pipe|name", "two\nlines", `=HYPERLINK("x")`, " +1", "'-1", "a;@b\t=c", "it's", "\x1b]0;x\a\u009b\x7f", "\xff"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		task := sampleTask()
		task.Name = name
		line := strings.TrimSuffix(write(t, JSON, task), "\n")
		if shown := Text(name); strings.ContainsFunc(shown+line, isControl) || !utf8.ValidString(shown) || Width(Cut(shown, 5)) > 5 {
			t.Errorf("unsafe or too wide: %q, %q", shown, line)
		}
		for cell := range strings.FieldsFuncSeq(Guard(name), func(c rune) bool { return strings.ContainsRune(cellBreaks, c) }) {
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
