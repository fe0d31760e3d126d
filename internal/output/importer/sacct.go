package importer

// sacct has one line for a job, and one for each of its steps on all their nodes. Each step becomes one record on its
// first node, and one task that has the step's sums.

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// sacctFormat is what the manual tells admins to ask for.
const sacctFormat = "JobID,JobIDRaw,Cluster,UID,User,Account,Partition,QOS,JobName,State,ExitCode,Submit,Start,End,Elapsed," +
	"Timelimit,NodeList,NTasks,AllocTRES,UserCPU,SystemCPU,MaxRSS,TRESUsageInTot,TRESUsageOutTot"

// wholeJob is the step that stands for a job of which sacct lists none, as with -X.
const wholeJob = "job"

// sacctReader turns the lines into records.
type sacctReader struct {
	*sacctLines
	builder *builder
	uids    map[string]uint32

	job     record.Step // the line of the job whose steps follow, as a step
	skipped bool        // that job has not started, or not ended
	steps   int
}

func readSacct(lines *sacctLines, b *builder, yield func(store.ImportedTask) bool) error {
	var missing []string
	for _, names := range [][]string{{"Start"}, {"End", "Elapsed", "ElapsedRaw"}, {"State"}, {"User", "UID"}} {
		if !lines.has(names[0]) && !lines.has(names[len(names)/2]) && !lines.has(names[len(names)-1]) {
			missing = append(missing, strings.Join(names, " or "))
		}
	}
	if len(missing) > 0 {
		return lineError{lines.number, fmt.Errorf("sacct's output lacks %s; use sacct -P -o %s", strings.Join(missing, ", and "), sacctFormat)}
	}
	r := &sacctReader{sacctLines: lines, builder: b, uids: map[string]uint32{}}
	for {
		err := r.next()
		id, step, isStep := "", "", false
		if err == nil {
			id, step, isStep = strings.Cut(r.text("JobID", "JobIDRaw"), ".")
		}
		if !isStep && r.steps == 0 && r.job.Job != "" && !r.skipped && !yield(withTask(r.job)) {
			return errStopped
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case !isStep:
			err = r.readJob(id)
		case id != r.job.Job:
			err = fmt.Errorf("step %.80q does not follow the line of its job; keep the lines in sacct's order", id+"."+step)
		case !r.skipped:
			var row record.Step
			if row, err = r.readStep(step); err == nil && !yield(withTask(row)) {
				return errStopped
			}
		}
		if err != nil {
			return lineError{r.number, err}
		}
	}
}

func withTask(step record.Step) store.ImportedTask {
	step.ID = step.StepID(step.Start)
	task := record.Task{StepKey: step.StepKey, Request: step.Request, Outcome: step.Outcome, Usage: step.Usage}
	if step.Tasks == 1 {
		task.Rank = record.Known(0)
	} else if task.MaxRSSLowBytes.Known() {
		task.MaxRSSBytes = task.MaxRSSLowBytes // that of the largest task
	}
	task.ID = task.TaskID(task.Rank, task.Start)
	return store.ImportedTask{Task: task, Step: &step}
}

func (r *sacctReader) readJob(id string) error {
	r.job, r.steps = record.Step{Tasks: 1}, 0
	job := &r.job
	job.Job, job.Step = id, wholeJob
	state := r.readOutcome(&job.Outcome)
	r.skipped = !job.Start.Known() || !job.End.Known() || !job.State.Final() || strings.HasPrefix(r.text("NodeList"), "None")
	if r.skipped {
		r.builder.notice("leaving out the jobs that have not run, or not ended")
		return r.err
	}
	// A requeued job has a line for each start, and an id may be used again.
	job.Cluster, job.Run = cmp.Or(r.text("Cluster"), r.builder.Cluster), "sacct-"+strconv.FormatInt(job.Start.Time().Unix(), 10)
	job.Attempt, job.Origin, job.UID = 1, record.OriginImport, r.uid()
	job.Request = record.Request{
		Name: r.text("JobName"), JobName: r.text("JobName"), JobRaw: r.text("JobIDRaw"), User: r.text("User"),
		Account: r.text("Account"), Partition: r.text("Partition"),
		TimeLimitMS: cmp.Or(scaled(r.spanUS("Timelimit"), 1, 1000), scaled(r.amount("TimelimitRaw"), 60_000, 1)),
	}
	nodes := r.readNodes(job)
	job.JobAllocation = record.JobAllocation{
		GID: r.amount("GID"), Group: r.text("Group"), QOS: r.text("QOS"), Submit: r.instant("Submit"), Eligible: r.instant("Eligible"),
		JobStart: job.Start, JobNodes: record.Known(nodes), JobNodeList: r.text("NodeList"), JobCPUs: r.cpus(),
		JobGPUs: r.tres("AllocTRES", "gres/gpu"),
	}
	if seconds := job.ElapsedMS().Or(0) / 1000; !job.JobCPUs.Known() && seconds > 0 {
		job.JobCPUs = scaled(cmp.Or(r.amount("CPUTimeRAW"), scaled(r.spanUS("CPUTime"), 1, 1e6)), 1, seconds)
	}
	r.readMemory(&job.JobAllocation)
	job.SuspendedMS = scaled(r.spanUS("Suspended"), 1, 1000)
	job.JobEnding = record.JobEnding{JobState: state, JobEnd: job.End, JobExitCode: job.ExitCode, JobSignal: job.Signal}
	job.CPUs, job.MemLimitBytes, job.GPUs = scaled(job.JobCPUs, 1, nodes), scaled(job.JobMemBytes, 1, nodes), scaled(job.JobGPUs, 1, nodes)
	r.readUsage(job, nodes)
	if job.CPUUS() == record.Known(0) { // which is what sacct -X prints for every job
		job.CPUUserUS, job.CPUSystemUS = record.Int{}, record.Int{}
	}
	return cmp.Or(r.err, record.CheckID("job id", id), record.CheckID("cluster", job.Cluster))
}

func (r *sacctReader) readStep(name string) (record.Step, error) {
	step := r.job
	step.Step, step.Name, step.Usage = name, r.text("JobName"), record.Usage{}
	r.readOutcome(&step.Outcome)
	step.Start, step.End = cmp.Or(step.Start, r.job.Start), cmp.Or(step.End, r.job.End)
	if !step.State.Final() {
		step.State = record.Unknown
	}
	nodes := r.readNodes(&step)
	step.Tasks = int(min(max(r.amount("NTasks").Or(1), 1), math.MaxInt32))
	// Its one record has the CPUs of all its nodes, as it has their CPU time.
	step.CPUs = cmp.Or(r.cpus(), step.CPUs)
	r.readUsage(&step, nodes)
	r.steps++
	return step, cmp.Or(r.err, record.CheckID("step id", name))
}

func (r *sacctReader) cpus() record.Int {
	return cmp.Or(r.tres("AllocTRES", "cpu"), r.amount("AllocCPUS"), r.amount("NCPUS"))
}

// readNodes sets the first node, and returns how many there are.
func (r *sacctReader) readNodes(step *record.Step) int64 {
	names, err := hostlist.Expand(r.text("NodeList"))
	step.Node = cmp.Or(step.Node, "unknown")
	if len(names) > 0 {
		step.Node = names[0]
	}
	r.err = cmp.Or(r.err, err, record.CheckID("node", step.Node))
	return max(cmp.Or(r.amount("NNodes"), r.tres("AllocTRES", "node")).Or(int64(len(names))), 1)
}

// readOutcome returns Slurm's name for the state.
func (r *sacctReader) readOutcome(o *record.Outcome) string {
	name, _, _ := strings.Cut(strings.ToUpper(r.text("State")), " ") // CANCELLED by 1000
	name = strings.TrimSuffix(name, "+")
	state, known := map[string]record.State{
		"PREEMPTED": record.Cancelled, "REVOKED": record.Cancelled, "DEADLINE": record.Timeout, "BOOT_FAIL": record.NodeFail,
		"RESIZING": record.Requeued, "PENDING": record.Running, "SUSPENDED": record.Running, "COMPLETING": record.Running,
	}[name]
	if !known {
		state = record.State(name)
	}
	if !state.Valid() {
		r.err = cmp.Or(r.err, fmt.Errorf("the State %.40q is not one such as COMPLETED or FAILED", r.text("State")))
	}
	*o = record.Outcome{State: state, Start: r.instant("Start"), End: r.instant("End"), Flags: record.Flags{record.FromSacct}}

	// Where the clocks went back, the end alone would be an hour off.
	elapsedMS := cmp.Or(scaled(r.amount("ElapsedRaw"), 1000, 1), scaled(r.spanUS("Elapsed"), 1, 1000))
	if elapsedMS.Known() && o.Start.Known() {
		end := record.AtUnixMilli(o.Start.UnixMilli().Add(elapsedMS).Add(record.Known(r.spanUS("Suspended").Or(0) / 1000)))
		if off := end.Time().Sub(o.End.Time()).Abs(); !r.has("End") || off.Hours() == 1 {
			o.End = end
		}
	}
	if o.Start.Known() && o.End.Known() && o.End.Min(o.Start) != o.Start {
		r.err = cmp.Or(r.err, errors.New("it ends before it starts; if the clocks went back, run sacct with SLURM_TIME_FORMAT=%s"))
	}
	code, signal, _ := strings.Cut(r.text("ExitCode"), ":")
	parse := func(text string) record.Int {
		return r.parsed("ExitCode", text, "part of a status such as 0:9", func(text string) (int64, bool) {
			n, err := strconv.ParseUint(text, 10, 16)
			return int64(n), err == nil
		})
	}
	if o.Signal = parse(signal); o.Signal.Or(0) == 0 {
		o.ExitCode, o.Signal = parse(code), record.Int{}
	}
	return name
}

// readMemory also takes the ReqMem of Slurm before 21.08, which is for each CPU or node.
func (r *sacctReader) readMemory(job *record.JobAllocation) {
	text := r.text("ReqMem")
	amount := r.parsed("ReqMem", strings.TrimRight(text, "cn"), "a size such as 4G or 500Mc", units.ParseAmount)
	switch {
	case strings.HasSuffix(text, "c"):
		job.JobMemPerCPUBytes, amount = amount, scaled(amount, job.JobCPUs.Or(0), 1)
	case strings.HasSuffix(text, "n"):
		amount = scaled(amount, job.JobNodes.Or(0), 1)
	}
	if amount.Or(0) > 0 { // 0 asks for all of a node
		job.JobReqMemBytes = amount
	}
	job.JobMemBytes = cmp.Or(r.tres("AllocTRES", "mem"), job.JobReqMemBytes)
}

func (r *sacctReader) readUsage(step *record.Step, nodes int64) {
	step.CPUUserUS, step.CPUSystemUS = r.spanUS("UserCPU"), r.spanUS("SystemCPU")
	if total := r.spanUS("TotalCPU"); !step.CPUUS().Known() && total.Known() {
		step.CPUSystemUS = record.Known(min(step.CPUSystemUS.Or(0), total.Or(0)))
		step.CPUUserUS = record.Known(total.Or(0) - step.CPUSystemUS.Or(0))
	}
	tasks := int64(step.Tasks)
	largest := cmp.Or(r.amount("MaxRSS"), r.tres("TRESUsageInMax", "mem"))
	// Where Slurm has gathered nothing, sacct leaves the other figures empty and prints a CPU time of 0.
	if step.CPUUS() == record.Known(0) && r.has("MaxRSS") && r.text("MaxRSS", "TRESUsageInTot") == "" {
		step.CPUUserUS, step.CPUSystemUS = record.Int{}, record.Int{}
	}
	if largest.Or(0) > 0 { // 0 is a task that no poll saw
		// MaxRSS is that of the largest task, and the fullest node may have had that much in each of its own.
		step.Peak = record.Peak{
			MaxRSSBytes: scaled(largest, (tasks+nodes-1)/nodes, 1), MaxRSSLowBytes: largest, MaxRSSSource: record.Estimate,
		}
	}
	step.ReadBytes = cmp.Or(r.tres("TRESUsageInTot", "fs/disk"), scaled(r.amount("AveDiskRead"), tasks, 1))
	step.WriteBytes = cmp.Or(r.tres("TRESUsageOutTot", "fs/disk"), scaled(r.amount("AveDiskWrite"), tasks, 1))
}

func (r *sacctReader) uid() uint32 {
	if uid := r.amount("UID"); uid.Known() && uid.Or(0) <= math.MaxUint32 {
		return uint32(uid.Or(0))
	}
	name := r.text("User")
	if _, lookedUp := r.uids[name]; !lookedUp {
		uid, known := r.builder.UIDOf(name)
		if !known {
			uid = usage.UnknownUID
			r.builder.notice(fmt.Sprintf("this host knows no user %.40q, so only operators will see those jobs; sacct's column UID would help", name))
		}
		r.uids[name] = uid
	}
	return r.uids[name]
}
