package launcher

import "slices"

// kind names the variables by which one family of launchers talks to its ranks.
type kind struct {
	name            string   // starts the ids that are made up for its launches
	rank            string   // global
	marker          string   // must be set too
	token           []string // together, the same for all ranks of a launch
	size, localSize string   // the ranks in all, and on this node
	step            string   // the scheduler's own id for the launch
	restarts        string
}

const (
	torch = "torch"
	hydra = "mpich"
	pbs   = "pbs"
	run   = "run"
)

// kinds lists the launchers. One that also sets the variables of another comes before it.
func kinds() []kind {
	return []kind{
		{
			name: "ompi", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", localSize: "OMPI_COMM_WORLD_LOCAL_SIZE",
			// Before version 5 the namespace has only 16 bits to it, but the key of the transports is random.
			token: []string{"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"},
		},
		{
			name: torch, rank: "RANK", marker: "LOCAL_RANK", size: "WORLD_SIZE", localSize: "LOCAL_WORLD_SIZE",
			token: []string{"TORCHELASTIC_RUN_ID"}, restarts: "TORCHELASTIC_RESTART_COUNT",
		},
		{
			name: hydra, rank: "PMI_RANK", marker: "MPI_LOCALRANKID", size: "PMI_SIZE", localSize: "MPI_LOCALNRANKS",
			token: []string{"I_MPI_HYDRA_UUID"},
		},
		{name: hydra, rank: "PMI_ID", marker: "PMI_PORT"},
		{name: "flux", rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE", token: []string{"FLUX_JOB_ID", "FLUX_JOB_ID_PATH"}},
		{name: "pals", rank: "PALS_RANKID", token: []string{"PALS_APID"}},
		// A batch script has SLURM_PROCID too, but it is no rank of a launch.
		{name: "srun", rank: "SLURM_PROCID", marker: "SLURM_STEP_ID", size: "SLURM_STEP_NUM_TASKS", token: []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, step: "SLURM_STEP_ID"},
		{name: "pmix", rank: "PMIX_RANK", token: []string{"PMIX_NAMESPACE"}},
		{name: "pmi", rank: "PMI_RANK", size: "PMI_SIZE", token: []string{"PMI_JOBID", "PMI_KVSNAME"}},
		{name: "slurm", rank: "SLURM_PROCID", marker: "SLURM_JOB_ID"},
		{name: pbs, rank: "PBS_VNODENUM", token: []string{"PBS_JOBID"}},
		{name: torch, rank: "RANK", marker: "WORLD_SIZE", size: "WORLD_SIZE", token: []string{"TORCHELASTIC_RUN_ID"}},
		{name: run, rank: "ACCTD_RANK", marker: "ACCTD_JOB", size: "ACCTD_NTASKS"},
	}
}

// sameRank reports whether a process with the environment other is part of the same rank, such as a
// script that the launcher started.
func (k kind) sameRank(env, other environment) bool {
	return other[k.rank] == env[k.rank] && (other[k.marker] == "") == (env[k.marker] == "") &&
		other.join(k.token...) == env.join(k.token...)
}

// sharedToken returns what all ranks of the launch have in common, if anything.
func (k kind) sharedToken(env environment, launcher *process) (token string, weak bool) {
	token = env.join(k.token...)
	switch k.name {
	case hydra:
		// Hydra tells its ranks nothing of the kind, but its proxies all call back to one port.
		args := launcher.args()
		if at := slices.Index(args, "--control-port"); at >= 0 && at+1 < len(args) {
			return token + args[at+1], token == ""
		}
	case torch:
		// Users choose the id, and often keep it. Without one it is "none".
		if token == "" || env["TORCHELASTIC_RUN_ID"] == "none" {
			token = env.join("MASTER_ADDR", "MASTER_PORT")
		}
		if token != "" {
			return token + env.join("SLURM_STEP_ID"), true
		}
	}
	return token, false
}
