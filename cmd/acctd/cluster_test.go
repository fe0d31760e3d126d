package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// Ada's first job crosses the end of January, with half its CPUs busy. Nothing is known of her second.
const sacctHistory = `JobID|User|UID|Account|JobName|State|Start|End|NodeList|AllocTRES|NTasks|TotalCPU|MaxRSS
7|ada|1001|bio|a|b <i>|COMPLETED|2026-01-31T21:00:00Z|2026-02-01T01:00:00Z|n[1-2]|cpu=8,mem=16G,node=2,gres/gpu=2||16:00:00|
7.0||||solve|COMPLETED|2026-01-31T21:00:00Z|2026-02-01T01:00:00Z|n[1-2]|cpu=8,mem=16G,node=2|2|16:00:00|1048576K
8|ada|1001|bio|lost|NODE_FAIL|2026-01-10T00:00:00Z|2026-01-10T05:00:00Z|n1|cpu=2,mem=1G,node=1||00:00:00|
9_1|bo|1002|geo|idle|CANCELLED by 0|2026-01-11T00:00:00Z|2026-01-13T00:00:00Z|n2|cpu=1,mem=4096M,node=1||1-00:00:00|
9_1.batch||||batch|CANCELLED|2026-01-11T00:00:00Z|2026-01-13T00:00:00Z|n2|cpu=1,mem=4096M,node=1|1|1-00:00:00|0.50G
10|bo|1002|geo|waits|PENDING|Unknown|Unknown|None assigned|||00:00:00|
`

const (
	january     = "usage --csv --since 2026-01-01T00:00:00Z --until 2026-02-01T00:00:00Z"
	usageHeader = ",jobs,cpu_hours_allocated,cpu_hours_used,cpu_hours_wasted,mem_gib_hours_allocated,mem_gib_hours_needed," +
		"mem_gib_hours_wasted,gpu_hours_allocated,gpu_hours_used,gpu_hours_wasted,jobs_unknown,cpu_hours_unknown\n"
	adaInJanuary = "ada,2,24,12,12,48,6,42,6,,,1,10\n"
	boInJanuary  = "bo,1,48,24,24,192,24,168,,,,0,0\n"
)

func expectUsage(s stateDir, flags string) {
	s.Helper()
	s.expect(january+flags, "user"+usageHeader+adaInJanuary+boInJanuary)
	s.expect(january+" --sort waste"+flags, "user"+usageHeader+boInJanuary+adaInJanuary)
	s.expect(january+" --account geo"+flags, "user"+usageHeader+boInJanuary)
	s.expect("usage --csv --by node --since 2026-02-01T00:00:00Z"+flags,
		"node"+usageHeader+"n1,1,4,2,2,8,1,7,1,,,0,0\nn2,1,4,2,2,8,1,7,1,,,0,0\n")
}

func TestUsageOfImportedHistory(t *testing.T) {
	reversed := ""
	for line := range strings.Lines(strings.Replace(sacctHistory, "a|b", "a", 1)) {
		cells := strings.Split(strings.TrimSpace(line), "|")
		slices.Reverse(cells)
		reversed += strings.Join(cells, "|") + "\n"
	}
	for name, text := range map[string]string{
		"plain":          sacctHistory,
		"another order":  reversed,
		"from Windows":   "\ufeff" + strings.ReplaceAll(strings.ToLower(sacctHistory[:40])+sacctHistory[40:], "\n", "\r\n"),
		"with sacct -p":  strings.ReplaceAll(sacctHistory, "\n", "|\n"),
		"in other units": strings.NewReplacer("1048576K", "1073741824", "4096M", "4G", "2026-01-11T00:00:00Z", "1768089600").Replace(sacctHistory),
	} {
		t.Run(name, func(t *testing.T) {
			s := newStateDir(t)
			s.expect("import "+s.file(text), "tasks imported: 3, already present: 0\n")
			s.expect("import "+s.file(text), "tasks imported: 0, already present: 3\n")
			expectUsage(s, "")
			if report := s.run("report -j 9_1"); !strings.Contains(report, "Slurm's, imported") {
				t.Errorf("the figures are not labelled:\n%s", report)
			}
			if page := s.run("usage --html -"); strings.Contains(page, "<i>") || !strings.Contains(page, "--mem") {
				t.Errorf("the page has a job's name as markup, or no request:\n%s", page)
			}
		})
	}
}

func TestBadLineOfSacctImportsNothing(t *testing.T) {
	for bad, want := range map[[2]string]string{
		{"0.50G", "half"}:                       `line 6: MaxRSS "half"`,
		{"NODE_FAIL", "GONE"}:                   `line 4: the State "GONE"`,
		{"2026-01-10T05:00:00Z", "10 Jan"}:      `line 4: End "10 Jan"`,
		{"2026-01-10T05", "2026-01-09T05"}:      "line 4: it ends before it starts",
		{"9_1.batch", "11.batch"}:               `line 6: step "11.batch" does not follow`,
		{"|State|", "|Reason|"}:                 "line 1: sacct's output lacks State",
		{"|None assigned|||00:00:00|", "|None"}: "line 7: the row has 9 cells",
	} {
		s := newStateDir(t)
		_, stderr, status := s.try(strings.Replace(sacctHistory, bad[0], bad[1], 1), "import -")
		if status != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%q: status %d, %s, want %s", bad, status, stderr, want)
		}
		s.expect("tasks --json", "")
	}
}

func TestPruningKeepsPastUsage(t *testing.T) {
	for name, start := range sqlServers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, db := newStateDir(t), " --db "+start(t).URL
			s.run("migrate" + db)
			if _, _, status := s.try(sacctHistory+"11|cut short\n", "import -"+db); status != 1 {
				t.Errorf("a bad file gave the status %d", status)
			}
			s.expect("tasks --json"+db, "")
			s.expect("import "+s.file(sacctHistory)+db, "tasks imported: 3, already present: 0\n")
			s.expect("import "+s.file(sacctHistory)+db, "tasks imported: 0, already present: 3\n")
			expectUsage(s, db)
			s.expect("prune --before 2026-03-01"+db, "Deleted 3 task and 3 step records.\n")
			expectUsage(s, db)
			s.run("import " + s.file(sacctHistory) + db)
			expectUsage(s, db)
		})
	}
}

func TestAlertRules(t *testing.T) {
	alerts := map[string][2]string{ // a series, and its values in a healthy hour and then a bad one
		"AcctdDown":           {`up{job="acctd"}`, "1x60 0x120"},
		"AcctdCannotStore":    {"acctd_store_failing", "0x60 1x120"},
		"AcctdLostRecords":    {"acctd_losses_total", "3x150 4x30"},
		"AcctdSinkFailing":    {"acctd_sink_failing", "0x40 1x10 0x10 1x120"},
		"AcctdRecordsRefused": {"acctd_sink_set_aside_total", "0x150 1x30"},
		"AcctdBacklogGrows":   {"acctd_sink_backlog", "90000-1000x60 30000+500x120"},
		"AcctdStuckSteps":     {"acctd_stuck_steps", "0x60 2x120"},
		"AcctdReloadFailed":   {"acctd_reload_failed", "0x60 1x120"},
		"AcctdPeaksNotExact":  {`acctd_info{peak="estimate"}`, "_x60 1x120"},
	}
	tests := fmt.Sprintf("rule_files: [%s/packaging/prometheus-alerts.yml]\ntests:\n", testenv.Root(t))
	for _, name := range slices.Sorted(maps.Keys(alerts)) {
		series, _ := json.Marshal(alerts[name][0])
		tests += fmt.Sprintf(`- interval: 1m
  input_series: [{series: %s, values: %s}]
  promql_expr_test:
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 55m, exp_samples: []}
  - {expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 170m, exp_samples: [{labels: '{alertname=%q}', value: 1}]}
`, series, alerts[name][1], name)
	}
	if output, err := exec.Command(testenv.NeedProgram(t, "promtool"), "test", "rules", newStateDir(t).file(tests)).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
