package sacct

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/acctd/acctd/internal/output/importer"
	"github.com/acctd/acctd/store"
)

func sampleEnvironment() Environment {
	return Environment{
		Now: time.Date(2026, 12, 25, 5, 22, 0, 0, time.UTC), Getenv: func(string) string { return "" },
		Warn: func(error) {},
	}
}

// imported returns a store that holds the tasks of a CSV text.
func imported(tb testing.TB, text string) *store.Store {
	tb.Helper()
	s, err := store.Open(tb.Context(), tb.TempDir(), "test")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = s.Close() })
	im := importer.Import{
		Options: importer.Options{Cluster: "test"}, Into: s, Visible: s, Stdin: strings.NewReader(text),
		Stderr: io.Discard,
	}
	if _, err := im.Run(tb.Context(), []string{"-"}); err != nil {
		tb.Fatal(err)
	}
	return s
}

func sampleJobs(tb testing.TB) *store.Store { return imported(tb, readFile(tb, "testdata/tasks.csv")) }

func readFile(tb testing.TB, path string) string {
	tb.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return string(text)
}

// run takes a command line with its variables in front, as in "SACCT_FORMAT=JobID sacct -X".
func run(tb testing.TB, source Source, env Environment, line string) (string, *Report, error) {
	variables, args, _ := strings.Cut(line, "sacct")
	env.Getenv = func(name string) string {
		_, value, _ := strings.Cut(variables, name+"=")
		value, _, _ = strings.Cut(value, " ")
		return value
	}
	var options Options
	flags := pflag.NewFlagSet("sacct", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	options.AddFlags(flags)
	if err := flags.Parse(strings.Fields(args)); err != nil {
		return "", nil, err
	}
	var out strings.Builder
	if options.HelpFormat {
		err := HelpFormat(&out)
		return out.String(), nil, err
	}
	report, err := New(&options, env)
	if err == nil {
		err = report.Write(tb.Context(), &out, source)
	}
	return out.String(), report, err
}

// TestRealSacct replays the command lines of the samples. The output must be the same byte for
// byte, but for the cells that explained accepts.
func TestRealSacct(t *testing.T) {
	source := sampleJobs(t)
	files, _ := filepath.Glob("testdata/sacct-*.txt")
	block := regexp.MustCompile(`(?ms)^\$ ([^\n]*)\n(.*?)^\[exit (\d)\]`)
	replayed := 0
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return strings.Contains(file, "running") }) {
		for _, sample := range block.FindAllStringSubmatch(readFile(t, file), -1) {
			line, want, fails := sample[1], sample[2], sample[3] != "0"
			if line == "sacct -j x" {
				continue // our ids are text, so x is one
			}
			replayed++
			got, report, err := run(t, source, sampleEnvironment(), line)
			if fails != (err != nil) {
				t.Errorf("%s: error %v, but sacct printed\n%s", line, err, want)
			} else if !fails && got != want {
				compare(t, line, report, got, want)
			}
		}
	}
	if replayed != 38 {
		t.Errorf("replayed %d command lines, want 38", replayed)
	}
}

func compare(t *testing.T, line string, report *Report, got, want string) {
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
	if report == nil || len(gotLines) != len(wantLines) {
		t.Errorf("%s: got\n%s\nwant\n%s", line, got, want)
		return
	}
	for i := range gotLines {
		if gotLines[i] == wantLines[i] {
			continue
		}
		gotCells, wantCells := split(report, gotLines[i]), split(report, wantLines[i])
		if len(gotCells) != len(wantCells) || (i < 1 && !report.noHeader) {
			t.Errorf("%s: got\n%s\nwant\n%s", line, gotLines[i], wantLines[i])
			continue
		}
		for column, f := range report.fields {
			got, want := gotCells[column], wantCells[column]
			id := strings.TrimSpace(wantCells[0])
			if got != want && !explained(id, f, strings.TrimSpace(got), strings.TrimSpace(want)) {
				t.Errorf("%s: row %s, %s: got %q, want %q", line, wantCells[0], f.name, got, want)
			}
		}
	}
}

func split(report *Report, line string) []string {
	if report.parsable {
		return strings.Split(strings.ReplaceAll(line, "pipe|name", "pipe name"), report.delimiter)
	}
	var cells []string
	for _, f := range report.fields {
		n := min(f.columns()+1, len(line))
		cells, line = append(cells, line[:n]), line[n:]
	}
	return append(cells, strings.Split(line, "")...)
}

var unknownTRES = regexp.MustCompile(`(billing|energy)=\w*,?`)

// explained lists every way in which acctd differs from the samples.
func explained(id string, f field, got, want string) bool {
	switch {
	case got == want:
		return false // the padding differs
	case slices.Contains(strings.Fields("AssocID AveCPUFreq ConsumedEnergy ConsumedEnergyRaw DBIndex Layout "+
		"ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin SubmitLine Suspended"), f.name),
		f.name == "Submit" && !strings.Contains(id, "."):
		return got == "" // not recorded
	case strings.Contains(f.name, "TRES"):
		rest := unknownTRES.ReplaceAllString(want, "")
		if start, cut := strings.CutSuffix(rest, "+"); cut {
			return got != "" && (strings.HasPrefix(got, start) || strings.HasPrefix(start, "ener"))
		}
		return got == rest
	case id == "5" && f.name == "State":
		return got == "CANCELLED" // by whom is not recorded
	case id == "5" && slices.Contains(strings.Fields("End Elapsed ElapsedRaw CPUTime CPUTimeRAW"), f.name):
		// Without Slurm's word on it, a job ends with its script, not at scancel.
		return got == "2026-12-25T05:20:51" || got == "00:00:04" || got == "4"
	case strings.HasPrefix(id, "11") && strings.HasSuffix(f.name, "ExitCode"):
		return got == "7:0" // the highest of the tasks; Slurm kept whichever came last
	case (id == "3" || id == "5") && f.name == "DerivedExitCode":
		return got == "0:15" // Slurm ended the job before it heard of the step's signal
	}
	return false
}
