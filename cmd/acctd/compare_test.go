package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/analysis/comparison"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

const compareData = "../../testdata/compare/"

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// fakeSacct returns a directory with a sacct that runs a script.
func fakeSacct(t *testing.T, script string) string {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "sacct"), []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	return dir
}

// besideRecordedSacct returns a node with the records of testdata/compare/jobs.sh, and puts a sacct on PATH that
// prints what a real one did. The jobs ran once for each file, so sacct's times are moved to those of the records.
func besideRecordedSacct(t *testing.T, version string) stateDir {
	s := newStateDir(t)
	s.run("import " + compareData + "tasks.jsonl")
	var first record.Task
	if err := json.NewDecoder(strings.NewReader(s.run("tasks --json -j 1"))).Decode(&first); err != nil {
		t.Fatal(err)
	}
	start := first.Start.Time().Unix()
	output := regexp.MustCompile(`\|test\|\d+\|\d+`).ReplaceAllString(
		readText(t, compareData+"sacct-"+version+".txt"), fmt.Sprintf("|test|%d|%d", start, start+600))
	t.Setenv("PATH", fakeSacct(t, "cat "+s.file(output))+":"+os.Getenv("PATH"))
	return s
}

// verdicts returns those on MaxRSS, CPU time and bytes written, for the one step that the flags select.
func (s stateDir) verdicts(flags string) string {
	s.Helper()
	var step comparison.Step
	if err := json.Unmarshal([]byte(s.run("compare --json "+flags)), &step); err != nil {
		s.Fatal(err)
	}
	return fmt.Sprint(step.MaxRSSBytes.Verdict, " ", step.CPUUS.Verdict, " ", step.WriteBytes.Verdict)
}

func TestCompareExplainsWhatRealSlurmRecorded(t *testing.T) {
	for version, jobs := range map[string]map[string]string{
		"22.05": {
			"1": "short_task * agree", "3": "agree * agree", "4": "agree leftovers agree", "6_1.0": "agree * agree",
			"7": "agree * last_poll", "8": "shared_memory * agree",
			"5 --slurm-interval 1": "unexplained * agree", // this Slurm lacks the largest task, which it polled
		},
		"26.05": {
			"1": "agree * agree", "3": "page_cache * agree", "5": "agree * agree", "7": "page_cache * last_poll",
		},
		"22.05-linux": {"8": "shared_memory * agree", "9": "each_process * agree"},
	} {
		t.Run(version, func(t *testing.T) {
			s := besideRecordedSacct(t, version)
			for job, want := range jobs { // most CPU times are left open, since they are those of separate runs
				got := s.verdicts("-j " + job)
				if matches, _ := filepath.Match(want, got); !matches {
					t.Errorf("job %s: got %s, want %s", job, got, want)
				}
			}
		})
	}
}

func TestCompareWritesWhatTheManualShows(t *testing.T) {
	s := besideRecordedSacct(t, "26.05")
	manual := readText(t, "../../docs/reference/compare.md")
	for _, line := range []string{"compare -j 3,4", "compare -j 3 --json"} {
		if got := s.run(line); !strings.Contains(manual, got) {
			t.Errorf("the manual lacks the output of %s:\n%s", line, got)
		}
	}
	survey := s.run("compare --since 2026-01-01")
	if !strings.Contains(survey, "; the figures agree\n") || !strings.Contains(survey, "\n10 steps: ") {
		t.Errorf("without -j:\n%s", survey)
	}
}

func TestCompareNeverTakesAcctdForSacct(t *testing.T) {
	linked := t.TempDir()
	if err := os.Symlink(testenv.Acctd(t), filepath.Join(linked, "sacct")); err != nil {
		t.Fatal(err)
	}
	own := linked + ":" + fakeSacct(t, "exec "+testenv.Acctd(t)+` acct "$@"`)
	s := besideRecordedSacct(t, "26.05")
	t.Setenv("PATH", own+":"+os.Getenv("PATH"))
	if got := s.verdicts("-j 3"); !strings.HasPrefix(got, "page_cache") {
		t.Errorf("with Slurm's sacct later on PATH: %s", got)
	}
	t.Setenv("PATH", own)
	if _, stderr, status := s.try("", "compare -j 3"); status != 1 || !strings.Contains(stderr, "is acctd itself") {
		t.Errorf("without it: status %d: %s", status, stderr)
	}
}

func TestCompareSaysWhyItCannot(t *testing.T) {
	s := besideRecordedSacct(t, "26.05")
	s.load(rankLine("77", 0), 1, 0)
	quiet := fakeSacct(t, "")
	for _, c := range []struct{ path, flags, want string }{
		{t.TempDir(), "-j 1", "there is no sacct on PATH"},
		{fakeSacct(t, `printf 'storage is \033disabled' >&2; exit 1`), "-j 1", `status 1: "storage is \x1bdisabled"`},
		{fakeSacct(t, "echo sacct: error: no slurmdbd >&2"), "-j 1", "no slurmdbd"},
		{fakeSacct(t, "echo Welcome"), "-j 1", "does not have the 11 fields"},
		{quiet, "-j 77", "no records from Slurm of job 77"},
		{quiet, "--since 2200-01-01", "no records from Slurm since 2200-01-01"},
		{quiet, "--since soon", `--since: "soon" is not a date`},
		{quiet, "-j 1 --since 2026-01-01", "either -j or --since"},
		{quiet, "--slurm-interval 0", "--slurm-interval: "},
	} {
		t.Setenv("PATH", c.path)
		stdout, stderr, status := s.try("", "compare "+c.flags)
		if status != 1 || stdout != "" || !strings.Contains(stderr, c.want) {
			t.Errorf("%s: status %d, %q and %q; want %q", c.flags, status, stdout, stderr, c.want)
		}
	}
}
