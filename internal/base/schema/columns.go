package schema

import (
	"slices"

	"github.com/acctd/acctd/record"
)

// Tasks returns the table of task records.
func Tasks() *Table[record.Task] {
	t := &Table[record.Task]{name: "tasks", sortKey: taskKey}
	r := &t.row
	t.stepKey, t.start = &r.StepKey, &r.Start
	t.cells = slices.Concat(
		keyCells(&r.ID, &r.StepKey),
		[]cell{column("task_rank", &r.Rank)},
		requestCells(&r.Request), usageCells(&r.Usage), outcomeCells(&r.Outcome),
	)
	return t
}

// Steps returns the table of step records.
func Steps() *Table[record.Step] {
	t := &Table[record.Step]{name: "steps", sortKey: stepKey}
	r := &t.row
	t.stepKey, t.start = &r.StepKey, &r.Start
	t.cells = slices.Concat(
		keyCells(&r.ID, &r.StepKey),
		[]cell{
			column("tasks", &r.Tasks),
			column("job_cgroup", &r.JobCgroup),
			column("job_max_rss_bytes", &r.JobMaxRSSBytes),
			column("job_max_rss_low_bytes", &r.JobMaxRSSLowBytes),
			column("job_max_rss_high_bytes", &r.JobMaxRSSHighBytes),
			column("job_max_rss_source", &r.JobMaxRSSSource),
		},
		laterStepCells(r),
		requestCells(&r.Request), usageCells(&r.Usage), outcomeCells(&r.Outcome),
	)
	return t
}

// Ranks returns the table of the ranks that were found inside tasks.
func Ranks() *Table[record.Rank] {
	t := &Table[record.Rank]{name: "ranks", since: RanksSince, sortKey: rankKey}
	r := &t.row
	t.stepKey, t.start, t.launch = &r.StepKey, &r.Start, &r.Launch
	t.cells = slices.Concat(
		keyCells(&r.ID, &r.StepKey),
		[]cell{column("within_task", &r.Within), column("launch", &r.Launch), column("task_rank", &r.Rank)},
		requestCells(&r.Request), usageCells(&r.Usage), outcomeCells(&r.Outcome),
	)
	return t
}

// Programs returns the table of the programs that ran in tasks.
func Programs() *Table[record.Program] {
	t := &Table[record.Program]{name: "programs", since: RanksSince, sortKey: programKey}
	r := &t.row
	t.stepKey, t.start = &r.StepKey, &r.Start
	t.cells = append(keyCells(&r.ID, &r.StepKey),
		column("within_task", &r.Within), column("task_rank", &r.TaskRank), column("name", &r.Name),
		column("runs", &r.Runs), column("max_rss_bytes", &r.MaxRSSBytes), column("max_rss_source", &r.MaxRSSSource),
		column("at_peak_bytes", &r.AtPeakBytes),
		column("cpu_user_us", &r.CPUUserUS), column("cpu_system_us", &r.CPUSystemUS),
		column("started_at", &r.Start), column("ended_at", &r.End),
		// A program's row is written when its task has ended. This column lets it share the others' queries.
		column("state", new(record.Completed)),
	)
	return t
}

// RecordTables returns the names of all tables of records.
func RecordTables() []string { return []string{"tasks", "steps", "ranks", "programs"} }

// historyKeys returns those columns of the table of tasks, or of found ranks, that say whose a history is.
func historyKeys(ofFoundRanks bool) *Table[record.History] {
	t := &Table[record.History]{name: "tasks"}
	t.stepKey, t.start = &t.row.StepKey, new(record.Time)
	t.cells = append(keyCells(&t.row.ID, &t.row.StepKey), column("task_rank", &t.row.Rank), column("started_at", t.start))
	if ofFoundRanks {
		t.name, t.since, t.launch = "ranks", RanksSince, &t.row.Launch
		t.cells = append(t.cells, column("launch", t.launch))
	}
	return t
}

// A column is named by its JSON key, unless that is a reserved word in SQL.

func keyCells(id *string, k *record.StepKey) []cell {
	return []cell{
		column("id", id), column("cluster", &k.Cluster), column("job", &k.Job), column("run", &k.Run),
		column("attempt", &k.Attempt), column("uid", &k.UID), column("origin", &k.Origin),
		column("step", &k.Step), column("node", &k.Node),
	}
}

func requestCells(r *record.Request) []cell {
	return []cell{
		column("name", &r.Name), column("job_name", &r.JobName), column("job_raw", &r.JobRaw),
		column("user_name", &r.User), column("account", &r.Account), column("partition_name", &r.Partition),
		column("mem_limit_bytes", &r.MemLimitBytes), column("time_limit_ms", &r.TimeLimitMS), column("cpus", &r.CPUs),
	}
}

// allocationSince is the version in which steps first have the columns of [record.Allocation].
const allocationSince = 3

const stepNodesSince = 5

// laterStepCells returns the columns that only steps have, and that came after the first version.
func laterStepCells(s *record.Step) []cell {
	a := &s.Allocation
	cells := []cell{
		column("gpus", &a.GPUs), column("suspended_ms", &a.SuspendedMS), column("suspended_since", &a.SuspendedSince),
		column("gid", &a.GID), column("group_name", &a.Group), column("qos", &a.QOS),
		column("submitted_at", &a.Submit), column("eligible_at", &a.Eligible), column("job_started_at", &a.JobStart),
		column("job_nodes", &a.JobNodes), column("job_node_list", &a.JobNodeList), column("job_cpus", &a.JobCPUs),
		column("job_mem_bytes", &a.JobMemBytes), column("job_req_mem_bytes", &a.JobReqMemBytes),
		column("job_gpus", &a.JobGPUs), column("job_state", &a.JobState), column("job_ended_at", &a.JobEnd),
		column("job_exit_code", &a.JobExitCode), column("job_signal", &a.JobSignal),
	}
	for i := range cells {
		cells[i].since = allocationSince
	}
	return append(cells,
		cell{"job_max_needed_bytes", &s.JobMaxNeededBytes, 4}, cell{"job_tasks", &a.JobTasks, 4},
		cell{"job_mem_per_cpu_bytes", &a.JobMemPerCPUBytes, 4}, cell{"step_nodes", &a.StepNodes, stepNodesSince},
	)
}

func usageCells(u *record.Usage) []cell {
	cells := make([]cell, 0, len(recordedFigures)+8)
	for i := range recordedFigures {
		f := &recordedFigures[i]
		cells = append(cells, cell{name: f.Key, field: f.InUsage(u), since: f.Since})
	}
	return append(cells,
		column("max_rss_low_bytes", &u.MaxRSSLowBytes), column("max_rss_high_bytes", &u.MaxRSSHighBytes),
		column("max_rss_source", &u.MaxRSSSource), column("first_oom_at", &u.FirstOOMAt),
		cell{"cpu_list", &u.CPUList, 2}, cell{"waiting", &u.Waiting, 2}, cell{"waiting_since", &u.WaitingSince, 2},
		cell{"gpu_list", &u.GPUList, 6},
	)
}

func outcomeCells(o *record.Outcome) []cell {
	return []cell{
		column("exit_code", &o.ExitCode), column("exit_signal", &o.Signal),
		column("started_at", &o.Start), column("ended_at", &o.End),
		column("flags", &o.Flags), column("state", &o.State),
	}
}
