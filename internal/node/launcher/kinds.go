package launcher

import (
	"path/filepath"
	"slices"
	"strings"
)

// kind describes one type of launcher. Every field but name holds the names of environment variables that
// the launcher sets for its ranks, and is empty if it sets none for that purpose.
type kind struct {
	name      string   // the prefix of the ids that are made up for its launches
	rank      string   // the global rank
	marker    string   // a variable that must also be set, where others use the same rank variable
	token     []string // values that together are the same for all ranks of one launch
	size      string   // the number of ranks on all nodes
	localSize string   // the number of ranks on this node
	step      string   // the scheduler's own id for the launch
	restarts  string   // how often the launcher has restarted its ranks
}

// The names of the kinds that need special treatment.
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
			name: "ompi", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE",
			localSize: "OMPI_COMM_WORLD_LOCAL_SIZE",
			// Before version 5, only 16 bits of the namespace vary. The transports' key is random, and makes
			// the token unique.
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
		{
			name: "flux", rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE",
			token: []string{"FLUX_JOB_ID", "FLUX_JOB_ID_PATH"},
		},
		{name: "pals", rank: "PALS_RANKID", token: []string{"PALS_APID"}},
		// A batch script has SLURM_PROCID too, but it is not a rank of srun. Only srun sets SLURM_STEP_ID.
		{
			name: "srun", rank: "SLURM_PROCID", marker: "SLURM_STEP_ID", size: "SLURM_STEP_NUM_TASKS",
			token: []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, step: "SLURM_STEP_ID",
		},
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

// sharedToken returns what all ranks of the launch have in common, if anything, and whether an earlier
// launch may have had the same.
func (k kind) sharedToken(env environment, launcher *process) (token string, tokenMayRepeat bool) {
	token = env.join(k.token...)
	switch k.name {
	case hydra:
		// Hydra gives its ranks no such variable, but the proxies of one launch all connect to the same port.
		args := launcher.args()
		at := slices.Index(args, "--control-port")
		if at >= 0 && at+1 < len(args) {
			return token + args[at+1], token == ""
		}
	case torch:
		// Users choose the run id, and often use it again. If they choose none, torchrun sets it to "none".
		if token == "" || env["TORCHELASTIC_RUN_ID"] == "none" {
			token = env.join("MASTER_ADDR", "MASTER_PORT")
		}
		if token != "" {
			return token + env.join("SLURM_STEP_ID"), true
		}
	}
	return token, false
}

// pastLocalProxy returns the mpiexec that started one of Hydra's proxies, if that is its parent, and else
// the proxy. Mpiexec starts a proxy for each name of this node. One of them can end before another has
// started its ranks, and only the life of mpiexec shows that they are one launch.
func pastLocalProxy(proxy *process) *process {
	parent := proxy.parent()
	if parent == nil || len(parent.args()) == 0 || !slices.Contains(proxy.args(), "--control-port") {
		return proxy
	}
	program := filepath.Base(parent.args()[0])
	if strings.HasPrefix(program, "mpiexec") || strings.HasPrefix(program, "mpirun") {
		return parent
	}
	return proxy
}
