package record

// Sample is one reading of a task or step. Counters and the peak run from its start, so a history
// can lose samples without losing totals or peaks.
type Sample struct {
	At          Time `json:"at"`
	RSSBytes    Int  `json:"rss_bytes"`    // anonymous plus shared memory now
	SharedBytes Int  `json:"shared_bytes"` // the shared part of that
	CacheBytes  Int  `json:"cache_bytes"`  // page cache now, without shared memory
	MaxRSSBytes Int  `json:"max_rss_bytes"`
	CPUUserUS   Int  `json:"cpu_user_us"`
	CPUSystemUS Int  `json:"cpu_system_us"`
	ReadBytes   Int  `json:"read_bytes"`
	WriteBytes  Int  `json:"write_bytes"`
	MajorFaults Int  `json:"major_faults"`
	Processes   Int  `json:"processes"`
}

// TaskSample is a sample of one task.
type TaskSample struct {
	ID    string `json:"id"`
	Rank  Int    `json:"rank"`
	Final bool   `json:"final"` // the task's last sample
	Sample
}

// Poll is the samples that were taken of one step on one node at one time.
type Poll struct {
	StepKey
	Name   string       `json:"name"`
	JobRaw string       `json:"job_raw"` // as in [Request]
	Total  Sample       `json:"total"`   // the whole step; its time is unknown if only tasks were read
	Tasks  []TaskSample `json:"tasks"`
}

// History is the samples of one task, oldest first.
type History struct {
	ID string `json:"id"` // of the task
	StepKey
	Rank    Int      `json:"rank"`
	Samples []Sample `json:"samples"`
}
