package launcher

import (
	"cmp"
	"strings"

	"github.com/acctd/acctd/internal/base/launchers"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// RunVariable holds the run of the job that acctd run started.
const RunVariable = "ACCTD_RUN"

// findJob returns the job that the launch is part of, if any. A scheduler that tends to run inside
// another one is tried before it.
func findJob(env launchers.Environment) (wire.Launch, bool) {
	for _, find := range []func(launchers.Environment) wire.Launch{acctdJob, fluxJob, slurmJob, pbsJob} {
		job := find(env)
		if record.CheckID("", job.Job) == nil && record.CheckID("", job.Run) == nil {
			job.Attempt = max(job.Attempt, 1)
			return job, true
		}
	}
	return wire.Launch{}, false
}

func acctdJob(env launchers.Environment) wire.Launch {
	attempt, _ := env.Number("ACCTD_ATTEMPT")
	return wire.Launch{Job: env["ACCTD_JOB"], Run: env[RunVariable], Attempt: int(attempt)}
}

func fluxJob(env launchers.Environment) wire.Launch {
	// A batch script has no FLUX_JOB_ID. It runs in an instance of Flux that is itself the job.
	enclosing := env["FLUX_ENCLOSING_ID"]
	// Flux writes its ids with "ƒ", and takes "f" in its place.
	id := strings.Replace(cmp.Or(env["FLUX_JOB_ID"], enclosing), "ƒ", "f", 1)
	// Nested instances use the same ids, so the run also depends on the instance. FLUX_URI cannot stand for
	// that, because it differs from node to node.
	instance := cmp.Or(env["FLUX_JOB_ID_PATH"], enclosing)
	return wire.Launch{Job: id, Run: launchers.Digest("flux", id, instance)[:16]}
}

func slurmJob(env launchers.Environment) wire.Launch {
	restarts, _ := env.Number("SLURM_RESTART_COUNT")
	job := wire.Launch{Job: env["SLURM_JOB_ID"], Run: slurmRun(env), Attempt: int(restarts) + 1}
	job.JobName = env["SLURM_JOB_NAME"]
	job.Account = env["SLURM_JOB_ACCOUNT"]
	job.Partition = env["SLURM_JOB_PARTITION"]
	array, index := env["SLURM_ARRAY_JOB_ID"], env["SLURM_ARRAY_TASK_ID"]
	if array != "" && index != "" {
		job.JobRaw = job.Job
		job.Job = array + "_" + index
	}
	return job
}

func slurmRun(env launchers.Environment) string {
	return launchers.Digest("slurm", env["SLURM_JOB_ID"])[:16]
}

// slurmStepName returns what sacct calls the step with the given SLURM_STEP_ID. The shell of salloc has a
// reserved number, which Slurm writes with a sign in one place and without in another.
func slurmStepName(id string) string {
	if id == "4294967290" || id == "-6" {
		return "interactive"
	}
	return id
}

// pbsJob turns "123[4].server" into "123_4".
func pbsJob(env launchers.Environment) wire.Launch {
	id, _, _ := strings.Cut(env["PBS_JOBID"], ".")
	id = strings.NewReplacer("[", "_", "]", "").Replace(id)
	job := wire.Launch{Job: id, Run: launchers.Digest("pbs", env["PBS_JOBID"])[:16]}
	job.JobName, job.Partition = env["PBS_JOBNAME"], cmp.Or(env["PBS_QUEUE"], env["PBS_O_QUEUE"])
	return job
}
