package report

import (
	"io"

	"github.com/acctd/acctd/internal/analysis/advice"
	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// reportLine is one line of `acctd report --json`. Its keys are a stable interface.
type reportLine struct {
	Cluster string        `json:"cluster"`
	Job     string        `json:"job"` // for a sweep the array's id, or the name
	Name    string        `json:"name"`
	UID     uint32        `json:"uid"`
	Origin  record.Origin `json:"origin"`
	State   record.State  `json:"state"`
	Jobs    int           `json:"jobs"`

	Whole        bool     `json:"whole"`
	MissingNodes []string `json:"missing_nodes"`

	// For a sweep, these are the highest of any member.
	ElapsedMS      record.Int `json:"elapsed_ms"`
	CPUPercent     record.Int `json:"cpu_percent"`
	GPUPercent     record.Int `json:"gpu_percent"`
	MaxRSSBytes    record.Int `json:"max_rss_bytes"`
	MaxNeededBytes record.Int `json:"max_needed_bytes"`

	LoadBalance *float64      `json:"load_balance"` // the lowest of its steps and launches
	Findings    []findingLine `json:"findings"`
	Advice      adviceLine    `json:"advice"` // for a sweep it covers every member
	Sweep       *sweepLine    `json:"sweep"`
}

type requestLine struct {
	MemBytes       record.Int `json:"mem_bytes"`
	MemPerCPUBytes record.Int `json:"mem_per_cpu_bytes"`
	CPUsPerTask    record.Int `json:"cpus_per_task"`
	TimeMS         record.Int `json:"time_ms"`
	GPUsPerNode    record.Int `json:"gpus_per_node"`
}

type adviceLine struct {
	requestLine
	Steps   []stepAdviceLine `json:"steps"` // that have a limit of their own
	Caveats []string         `json:"caveats"`
}

type stepAdviceLine struct {
	Step     string `json:"step"`
	MemBytes int64  `json:"mem_bytes"`
}

// JSON writes one line for each report.
func JSON(w io.Writer, reports []Report) error {
	lines := make([]reportLine, len(reports))
	for i, report := range reports {
		lines[i] = report.line()
	}
	return listing.JSONLines(w, lines)
}

func newLine(job *jobview.Job, request advice.Request, caveats []string) reportLine {
	return reportLine{
		Cluster: job.Cluster, Job: job.Job, Name: job.Name(), UID: job.UID, Origin: job.Origin, State: job.Last.State, Jobs: 1,
		Findings: []findingLine{},
		Advice:   adviceLine{requestLine(request), []stepAdviceLine{}, append([]string{}, caveats...)},
	}
}

func (l *reportLine) raisePeaks(job *jobview.Job) {
	l.ElapsedMS = l.ElapsedMS.Max(job.ElapsedMS(job.Last.Outcome))
	for i := range job.Last.Nodes {
		node := &job.Last.Nodes[i]
		l.MaxRSSBytes, l.MaxNeededBytes = l.MaxRSSBytes.Max(node.MaxRSSBytes), l.MaxNeededBytes.Max(node.MaxNeededBytes)
	}
}

func (j *Job) line() reportLine {
	line := newLine(j.view, j.request(), j.adviceHeadline().caveats)
	j.addTo(&line)
	line.raisePeaks(j.view)
	line.CPUPercent = j.diagnosis.CPU.Percent
	if use := j.diagnosis.GPU; use != nil {
		line.GPUPercent = use.Percent
	}
	for _, step := range j.view.Last.StepsAndLaunches() {
		for _, finding := range step.Findings {
			line.Findings = append(line.Findings, findingLine{finding, Sentence(step.Step, &finding)})
		}
		if balance, known := step.Balance(); known && (line.LoadBalance == nil || balance.Share < *line.LoadBalance) {
			line.LoadBalance = &balance.Share
		}
	}
	if memory := j.advice.Memory; memory != nil {
		for _, step := range memory.Steps {
			line.Advice.Steps = append(line.Advice.Steps, stepAdviceLine{step.Step, step.Bytes})
		}
	}
	return line
}
