package schema

import (
	"slices"

	"github.com/acctd/acctd/record"
)

// Tasks returns the table of task records.
func Tasks() *Table[record.Task] {
	t := &Table[record.Task]{name: "tasks", key: taskKey, stepKey: func(t *record.Task) *record.StepKey { return &t.StepKey }}
	r := &t.row
	t.cells = slices.Concat(keyCells(&r.ID, &r.StepKey), []cell{{"task_rank", &r.Rank}}, figureCells(&r.Request, &r.Usage, &r.Outcome))
	return t
}

// Steps returns the table of step records.
func Steps() *Table[record.Step] {
	t := &Table[record.Step]{name: "steps", key: stepKey, stepKey: func(s *record.Step) *record.StepKey { return &s.StepKey }}
	r := &t.row
	t.cells = slices.Concat(keyCells(&r.ID, &r.StepKey), []cell{
		{"tasks", &r.Tasks},
		{"job_cgroup", &r.JobCgroup},
		{"job_max_rss_bytes", &r.JobMaxRSSBytes},
		{"job_max_rss_low_bytes", &r.JobMaxRSSLowBytes},
		{"job_max_rss_high_bytes", &r.JobMaxRSSHighBytes},
		{"job_max_rss_source", &r.JobMaxRSSSource},
	}, figureCells(&r.Request, &r.Usage, &r.Outcome))
	return t
}

// historyHeads returns the columns of the tasks table that name a history.
func historyHeads() *Table[record.History] {
	t := &Table[record.History]{name: "tasks", stepKey: func(h *record.History) *record.StepKey { return &h.StepKey }}
	t.cells = append(keyCells(&t.row.ID, &t.row.StepKey), cell{"task_rank", &t.row.Rank})
	return t
}

func keyCells(id *string, k *record.StepKey) []cell {
	return []cell{
		{"id", id}, {"cluster", &k.Cluster}, {"job", &k.Job}, {"run", &k.Run}, {"attempt", &k.Attempt},
		{"uid", &k.UID}, {"origin", &k.Origin}, {"step", &k.Step}, {"node", &k.Node},
	}
}

// figureCells ends with the state, as MariaDB's upsert needs. A column is named by its JSON key,
// unless that is a reserved word.
func figureCells(r *record.Request, u *record.Usage, o *record.Outcome) []cell {
	return []cell{
		{"name", &r.Name}, {"job_name", &r.JobName}, {"job_raw", &r.JobRaw},
		{"user_name", &r.User}, {"account", &r.Account}, {"partition_name", &r.Partition},
		{"mem_limit_bytes", &r.MemLimitBytes}, {"time_limit_ms", &r.TimeLimitMS}, {"cpus", &r.CPUs},

		{"cpu_user_us", &u.CPUUserUS}, {"cpu_system_us", &u.CPUSystemUS},
		{"max_rss_bytes", &u.MaxRSSBytes}, {"max_rss_low_bytes", &u.MaxRSSLowBytes},
		{"max_rss_high_bytes", &u.MaxRSSHighBytes}, {"max_rss_source", &u.MaxRSSSource},
		{"max_shared_bytes", &u.MaxSharedBytes}, {"max_charged_bytes", &u.MaxChargedBytes},
		{"read_bytes", &u.ReadBytes}, {"write_bytes", &u.WriteBytes},
		{"major_faults", &u.MajorFaults}, {"max_processes", &u.MaxProcesses},
		{"oom_kills", &u.OOMKills}, {"first_oom_at", &u.FirstOOMAt},
		{"cpu_stall_us", &u.CPUStallUS}, {"memory_stall_us", &u.MemoryStallUS}, {"io_stall_us", &u.IOStallUS},

		{"exit_code", &o.ExitCode}, {"exit_signal", &o.Signal}, {"started_at", &o.Start}, {"ended_at", &o.End},
		{"flags", &o.Flags}, {"state", &o.State},
	}
}
