package record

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
	Name   string `json:"name"`
	JobRaw string `json:"job_raw"` // as in [Request]
	// Launch is set if Tasks holds the samples of ranks that were found inside tasks. There is no total then.
	Launch string       `json:"launch,omitempty"`
	Total  Sample       `json:"total"` // the whole step; its time is unknown if only tasks were read
	Tasks  []TaskSample `json:"tasks"`
}

// History is the samples of one task or found rank, oldest first.
type History struct {
	ID string `json:"id"` // of the task or rank
	StepKey
	Rank    Int      `json:"rank"`
	Launch  string   `json:"launch,omitempty"` // of a found rank
	Samples []Sample `json:"samples"`
}
