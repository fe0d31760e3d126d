package importer

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

func readAll(text string) (tasks []record.Task, notices []string, err error) {
	return readEncoded(text, "")
}

func readEncoded(text, encoding string) (tasks []record.Task, notices []string, err error) {
	notice := func(text string) { notices = append(notices, text) }
	options := Options{Cluster: "c", UID: 7, Encoding: encoding}
	err = read(strings.NewReader(text), options, notice, func(task store.ImportedTask) bool {
		tasks = append(tasks, task.Task)
		return true
	})
	return tasks, notices, err
}

func utf16(order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
	return encoded
}

func export(tb testing.TB, format listing.Format, tasks ...record.Task) string {
	tb.Helper()
	var out strings.Builder
	if err := listing.Tasks(&out, format, listing.Of(tasks)); err != nil {
		tb.Fatal(err)
	}
	return out.String()
}

// fullTask has a value in every field, also in those that are added later.
func fullTask() record.Task {
	var task record.Task
	for i, key := range listing.Keys[record.Task]() {
		switch field := key.In(&task).Addr().Interface().(type) {
		case *string:
			*field = "-" + key.Name
		case *record.Int:
			*field = record.Known(int64(i))
		case *record.Time:
			*field = record.AtUnixMilli(record.Known(1798176037120 + int64(i)))
		}
	}
	task.Job = "007"
	task.JobRaw = "8"
	task.Attempt = 2
	task.UID = 1<<32 - 2
	task.Origin = record.OriginRun
	task.Name = " =a|b,\"c\"\n;@é "
	task.State = record.Failed
	task.ExitCode = record.Int{}
	task.MaxRSSSource = record.Procfs
	task.Flags = record.Flags{record.Leftovers, record.Swapped}
	task.ReadBytes = record.Known(1<<53 + 1)
	task.ID = task.TaskID(task.Rank, task.Start)
	return task
}

func TestRoundTrip(t *testing.T) {
	launcher := fullTask()
	launcher.Rank = record.Int{}
	launcher.Usage = record.Usage{}
	launcher.Request = record.Request{}
	launcher.ID = launcher.TaskID(launcher.Rank, launcher.Start)
	want := []record.Task{fullTask(), launcher}
	for _, format := range []listing.Format{listing.JSON, listing.CSV} {
		got, notices, err := readAll(export(t, format, want...))
		if err != nil || notices != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %q, %v\nwant %+v", got, notices, err, want)
		}
	}
}

const (
	stamp = "2026-12-25T05:20:37.120Z"
	clean = "job,step,rank,node,start,name,exit_code\n42,0,3,n1," + stamp + ",né,0\n"
	line  = `{"job":"42","step":"0","rank":3,"node":"n1","start":"` + stamp + `","name":"né","exit_code":0}`
)

func TestSavedForms(t *testing.T) {
	want := record.Task{
		StepKey: record.StepKey{
			JobKey: record.JobKey{Cluster: "c", Job: "42", Run: "import", Attempt: 1, UID: 7, Origin: "import"},
			Step:   "0", Node: "n1",
		},
		Rank: record.Known(3), Request: record.Request{Name: "né"},
		Outcome: record.Outcome{
			State: record.Completed, ExitCode: record.Known(0), Start: record.AtUnixMilli(record.Known(1798176037120)),
		},
	}
	want.ID = want.TaskID(want.Rank, want.Start)
	swap := func(old, by string) string { return strings.ReplaceAll(clean, old, by) }
	for name, text := range map[string]string{
		"clean":          clean,
		"BOM":            byteOrderMark + clean,
		"CRLF":           swap("\n", "\r\n"),
		"CR":             swap("\n", "\r"),
		"CRCRLF":         swap("\n", "\r\r\n"),
		"semicolons":     swap(",", ";"),
		"tabs":           swap(",", "\t"),
		"spaces":         swap(",", ", "),
		"last separator": swap("\n", ",\n"),
		"hint":           "sep=;\n" + swap(",", ";"),
		"title":          "My \"jobs\n\n" + clean,
		"blank rows":     swap("\n", "\n,,,,,,\n \n"),
		"Ctrl-Z":         clean + "\x1a",
		"UTF-16":         utf16(unicode.LittleEndian, unicode.UseBOM, swap(",", "\t")),
		"UTF-16BE":       utf16(unicode.BigEndian, unicode.UseBOM, clean),
		"order and case": "Exit Code,NAME,Start ,Node,RANK,step,Job\n0.0,né," + stamp + ",n1,3,0,42",
		"joined":         "job,step,rank,node,start,name,exit_code\n" + byteOrderMark + clean,
		"JSON":           line,
		"joined JSON":    "[]\n" + byteOrderMark + line + ",\r\n\x1a",
		"PowerShell":     utf16(unicode.LittleEndian, unicode.UseBOM, line+"\r\n\r\n"),
		"array":          "[\n" + strings.ReplaceAll(line, `,"`, ",\n  \"") + "\n]",
		"JSON ids":       strings.NewReplacer(`"42"`, "42", `"0"`, "0", ":3,", `:"3",`, "job", "JOB").Replace(line),
	} {
		if got, _, err := readAll(text); err != nil || !reflect.DeepEqual(got, []record.Task{want}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestEncodingOption(t *testing.T) {
	for _, c := range []struct{ encoding, text string }{
		{"windows-1252", strings.ReplaceAll(clean, "é", "\xe9")},
		{"windows-1252", byteOrderMark + clean},
		{"utf-16le", utf16(unicode.LittleEndian, unicode.IgnoreBOM, clean)},
		{"utf-16be", utf16(unicode.BigEndian, unicode.IgnoreBOM, clean)},
	} {
		if tasks, _, err := readEncoded(c.text, c.encoding); err != nil || len(tasks) != 1 || tasks[0].Name != "né" {
			t.Errorf("%.20q as %s: got %+v, %v", c.text, c.encoding, tasks, err)
		}
	}
}

func TestEveryFigureIsImportedAndChecked(t *testing.T) {
	for _, figure := range record.Figures() {
		if figure.InUsage(&record.Usage{}) == nil {
			continue
		}
		for _, form := range []string{
			"job,step,rank,node,start," + figure.Key + "\n1,0,0,n," + stamp + ",%s",
			strings.Replace(line, "{", `{"`+figure.Key+`":%s,`, 1),
		} {
			tasks, notices, err := readAll(fmt.Sprintf(form, "77"))
			if err != nil || notices != nil || *figure.InUsage(&tasks[0].Usage) != record.Known(77) {
				t.Errorf("%s: got %+v, %q, %v", form, tasks, notices, err)
			}
			_, _, err = readAll(fmt.Sprintf(form, "-77"))
			if err == nil || !strings.Contains(err.Error(), figure.Key+` "-77" is negative`) {
				t.Errorf("%s: a negative value gave %v", form, err)
			}
		}
	}
}

// The file is larger than the limit on one row, so the reader's buffer is refilled inside an object.
func TestLinesAreCountedThroughALongJSONFile(t *testing.T) {
	const objects = 10_000
	indented := strings.ReplaceAll(line, `,"`, ",\n  \"") + "\n"
	text := strings.Repeat(indented, objects) + `{"job":}`
	tasks, _, err := readAll(text)
	want := fmt.Sprintf("line %d: not valid JSON", 1+strings.Count(text, "\n"))
	if len(text) <= maxRowBytes || len(tasks) != objects || err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("%d bytes gave %d tasks and %v, want %s", len(text), len(tasks), err, want)
	}
}

func TestNumbers(t *testing.T) {
	for text, want := range map[string]string{
		"67211264.0":          "67211264",
		"67211264,00":         "67211264",
		"6.7211264E+07":       "67211264",
		"6,7211264e7":         "67211264",
		" +5 ":                "5",
		"67,211,264":          "67211264",
		"67.211.264,0":        "67211264",
		"67\u00a0211":         "67211",
		"67'211":              "67211",
		"NA":                  "",
		" ":                   "",
		"0.0":                 "0",
		"6.72113E+07":         "lost digits",
		"1.23457E+11":         "lost digits",
		"9007199254740990":    "lost digits",
		"1.234":               "thousands or a fraction",
		"1,000":               "thousands or a fraction",
		"1.5":                 "not a whole",
		"1,23,456":            "not a whole",
		"1.234.0":             "not a whole",
		"64 MiB":              "not a whole",
		"#VALUE!":             "not a whole",
		"-1":                  "negative",
		"9223372036854775808": "above",
		"1e999":               "not a whole",
		"Inf":                 "not a whole",
	} {
		tasks, _, err := readAll("job;step;rank;node;start;read_bytes\n1;0;0;n;" + stamp + ";" + text)
		isNumber := strings.Trim(want, digits) == ""
		if isNumber != (err == nil) ||
			(isNumber && tasks[0].ReadBytes.String() != want) || (!isNumber && !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %+v, %v; want %q", text, tasks, err, want)
		}
	}
	tasks, _, err := readAll(strings.Replace(line, "{", `{"read_bytes":1e15,`, 1))
	if err != nil || tasks[0].ReadBytes != record.Known(1e15) {
		t.Errorf("JSON's exponents are exact, but got %+v, %v", tasks, err)
	}
}

func TestTimes(t *testing.T) {
	want := time.Date(2026, 12, 25, 17, 20, 37, 120e6, time.UTC)
	for text, refusal := range map[string]string{
		"2026-12-25 17:20:37.120":      "",
		"2026-12-25 17:20:37,12+00":    "",
		"2026-12-25T22:50:37.120+0530": "",
		"2026/12/25 17:20:37.120 UTC":  "",
		"12/25/2026 5:20:37.120 PM":    "",
		"25/12/2026 17:20:37.120":      "",
		"25.12.2026 17:20:37.120":      "",
		"25 Dec 2026 17:20:37.120":     "",
		"1798219237.12":                "",
		"1798219237120":                "",
		"1/2/2026 17:20:37":            "day or the month",
		"12/25/2026 17:20":             "seconds",
		"20:37.1":                      "seconds",
		"46381.7226":                   "seconds",
		"2026-12-25":                   "seconds",
		"2026-02-30T00:00:00Z":         "not a time",
		"0001-01-01T00:00:00Z":         "1970",
		"2026-12-25 17:20:37 CET":      "not a time",
	} {
		tasks, _, err := readAll("job;step;rank;node;start\n1;0;0;n;" + text)
		if (refusal == "") != (err == nil) || (err == nil && !tasks[0].Start.Time().Equal(want)) ||
			(err != nil && !strings.Contains(err.Error(), refusal)) {
			t.Errorf("%q: got %+v, %v; want %q", text, tasks, err, refusal)
		}
	}
}

func TestRefusals(t *testing.T) {
	second := func(row string) string { return clean + row }
	member := func(text string) string { return line + "\n\n" + strings.Replace(line, "{", "{"+text+",", 1) }
	exported := export(t, listing.CSV, fullTask())
	for _, c := range [][2]string{
		{second("42,0,4,n1"), "line 3: the row has 4 cells"},
		{second("42,0,4,n1," + stamp + ",a,b,0"), "line 3: the row has 8 cells"},
		{"title\n" + second("42,0,4,n1,"+stamp+",\"a\nb\",0\n42,0,x,n1,"+stamp+",,"), `line 6: rank "x"`},
		{second("42,0,4,n1," + stamp + ",\"open,0\n\n"), "line 3: extraneous or missing"},
		{second("42,0,,n1," + stamp + ",,"), "line 3: rank is empty"},
		{second("42,0,4,n1,,,"), "line 3: start is empty"},
		{second(",0,4,n1," + stamp + ",,"), "line 3: job is empty"},
		{second("../x,0,4,n1," + stamp + ",,"), `line 3: job "../x" contains`},
		{second("1.23457E+11,0,4,n1," + stamp + ",,"), "spreadsheet"},
		{second("2-Jan,0,4,n1," + stamp + ",,"), "spreadsheet"},
		{second("42,0.0,4,n1," + stamp + ",,"), "spreadsheet"},
		{second("42,0,4,n1," + stamp + ",n\xe9,"), "line 3: the text is not UTF-8"},
		{second("42,0,4,n1," + stamp + ",,256"), "above 255"},
		{second("42,0,4,n1," + stamp + "," + strings.Repeat("x", maxTextBytes+1) + ","), "longer than 128 KiB"},
		{strings.Replace(exported, ",007,", ",7,", 1), "line 2: id does not match"},
		{strings.Replace(exported, fullTask().Start.String(), "2026-12-25 05:20:37", 1), "line 2: id does not match"},
		{"job,step,node,start,tasks\n", "line 1: no rank"},
		{"job,step,rank,node,start,Job\n", "line 1: job appears twice"},
		{"hello\n", "line 1: this is neither"},
		{"PK\x03\x04", "workbook"},
		{utf16(unicode.BigEndian, unicode.IgnoreBOM, clean), "UTF-16 without a byte order mark"},
		{utf16(unicode.LittleEndian, unicode.IgnoreBOM, line), "--encoding utf-16le"},
		{"\xff\xfe\x00\x00j\x00\x00\x00", "UTF-32"},
		{line + "\n" + strings.ReplaceAll(line, "é", "\xe9"), "line 2: the text is not UTF-8"},
		{line + "\n" + line[:len(line)-1], "line 2: not valid JSON: the object does not end"},
		{strings.Replace(line, "}", "]", 1), "line 1: not valid JSON"},
		{strings.Replace(line, "}", ",}", 1), "line 1: not valid JSON"},
		{line + "\n" + line[:50] + "\n" + line, "line 2: not valid JSON"},
		{line + "\nnull", "line 2: not valid JSON"},
		{"[" + line, "cut short"},
		{`{"job":"1"}`, "line 1: no step or rank or node or start"},
		{member(`"rank":4`), "line 3: rank appears twice"},
		{member(`"state":"DONE"`), `line 3: state "DONE"`},
		{member(`"origin":"x"`), "origin"},
		{member(`"attempt":0`), "attempt"},
		{member(`"uid":4294967296`), "uid"},
		{member(`"user":{}`), "user"},
		{member(`"flags":["a=b"]`), "flags"},
		{member(`"end":"2026-12-25T05:20:37Z"`), "before start"},
		{member(`"max_rss_low_bytes":2,"max_rss_high_bytes":1`), "max_rss_low_bytes"},
	} {
		if _, _, err := readAll(c[0]); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.300q: got %v, want %q", c[0], err, c[1])
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("x", len(p))), nil }

func TestEndlessRowIsRefused(t *testing.T) {
	for _, start := range []string{clean, clean + `"`, `{"name":"`} {
		file := io.MultiReader(strings.NewReader(start), endless{})
		err := read(file, Options{Cluster: "c"}, nil, func(store.ImportedTask) bool { return true })
		if !errors.Is(err, errRowTooLong) {
			t.Errorf("%q: got %v", start, err)
		}
	}
}

func TestNoticesComeOnce(t *testing.T) {
	row := "1,0,0,n,2026-12-25 05:20:37,1\n"
	_, got, err := readAll("job,step,rank,node,start,max_rss\n" + row + row)
	want := []string{`ignoring "max_rss", which is not a key of a task`, "reading times without a zone as UTC"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestEmptyFileIsNoticed(t *testing.T) {
	for _, text := range []string{"", "[]", "job,step,rank,node,start\n"} {
		if _, got, err := readAll(text); err != nil || !slices.Equal(got, []string{"there are no tasks in it"}) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestRawJobIDIsANumber(t *testing.T) {
	tasks, _, err := readAll("job,step,rank,node,start,job_raw\n6_1,0,0,n," + stamp + ",8.0")
	if err != nil || tasks[0].JobRaw != "8" {
		t.Errorf("got %+v, %v", tasks, err)
	}
}

func TestProgress(t *testing.T) {
	var out strings.Builder
	p := newProgress(&out, "read", 8)
	p.due = time.Now().Add(time.Hour)
	p.row()
	_, _ = p.Write([]byte("ab"))
	p.due = time.Time{}
	p.row()
	if want := "acctd: 2 rows read (25%)\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

// FuzzRead checks that whatever is accepted comes back the same from an export, and that a refusal is safe to print.
func FuzzRead(f *testing.F) {
	for _, text := range []string{clean, line, export(f, listing.CSV, fullTask()), export(f, listing.JSON, fullTask()),
		"job;step;rank;node;start;cpus;flags\n1;0;0;n;25/12/2026 5:20:37 PM;1.234.567,0;a b\n"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		tasks, _, err := readAll(text)
		if err != nil && (strings.ContainsAny(err.Error(), "\x1b\r") || !utf8.ValidString(err.Error())) {
			t.Errorf("unsafe message %q", err)
		}
		if again, _, err := readAll(export(t, listing.JSON, tasks...)); err != nil || !reflect.DeepEqual(again, tasks) {
			t.Errorf("read %+v, but its export as %+v, %v", tasks, again, err)
		}
	})
}
