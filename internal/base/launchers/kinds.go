// Package launchers knows the variables by which launchers such as mpirun tell a process its rank, and names
// a launch from them. The ranks of one launch reach the same name on every node without talking to each other.
package launchers

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

// Kind describes one type of launcher. Every field but Name holds the names of environment variables that
// the launcher sets for its ranks, and is empty if it sets none for that purpose.
type Kind struct {
	Name      string   // the prefix of the ids that are made up for its launches
	Rank      string   // the global rank
	Marker    string   // a variable that must also be set, where others use the same rank variable
	Token     []string // values that together are the same for all ranks of one launch
	Size      string   // the number of ranks on all nodes
	LocalSize string   // the number of ranks on this node
	Step      string   // the scheduler's own id for the launch
	Restarts  string   // how often the launcher has restarted its ranks
}

// The names of the kinds that need special treatment.
const (
	torch = "torch"
	Hydra = "mpich"
	pals  = "pals"
	pbs   = "pbs"
	Run   = "run"
)

// Kinds lists the launchers. One that also sets the variables of another comes before it.
func Kinds() []Kind {
	return []Kind{
		{
			Name: "ompi", Rank: "OMPI_COMM_WORLD_RANK", Size: "OMPI_COMM_WORLD_SIZE",
			LocalSize: "OMPI_COMM_WORLD_LOCAL_SIZE",
			// Before version 5, only 16 bits of the namespace vary. The transports' key is random, and makes
			// the token unique.
			Token: []string{"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"},
		},
		{
			Name: torch, Rank: "RANK", Marker: "LOCAL_RANK", Size: "WORLD_SIZE", LocalSize: "LOCAL_WORLD_SIZE",
			Token: []string{"TORCHELASTIC_RUN_ID"}, Restarts: "TORCHELASTIC_RESTART_COUNT",
		},
		{
			Name: Hydra, Rank: "PMI_RANK", Marker: "MPI_LOCALRANKID", Size: "PMI_SIZE", LocalSize: "MPI_LOCALNRANKS",
			Token: []string{"I_MPI_HYDRA_UUID"},
		},
		{Name: Hydra, Rank: "PMI_ID", Marker: "PMI_PORT"},
		{
			Name: "flux", Rank: "FLUX_TASK_RANK", Size: "FLUX_JOB_SIZE",
			Token: []string{"FLUX_JOB_ID", "FLUX_JOB_ID_PATH"},
		},
		{Name: pals, Rank: "PALS_RANKID", Token: []string{"PALS_APID"}},
		// A batch script has SLURM_PROCID too, but it is not a rank of srun. Only srun sets SLURM_STEP_ID.
		{
			Name: "srun", Rank: "SLURM_PROCID", Marker: "SLURM_STEP_ID", Size: "SLURM_STEP_NUM_TASKS",
			Token: []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, Step: "SLURM_STEP_ID",
		},
		{Name: "pmix", Rank: "PMIX_RANK", Token: []string{"PMIX_NAMESPACE"}},
		{Name: "pmi", Rank: "PMI_RANK", Size: "PMI_SIZE", Token: []string{"PMI_JOBID", "PMI_KVSNAME"}},
		{Name: "slurm", Rank: "SLURM_PROCID", Marker: "SLURM_JOB_ID"},
		{Name: pbs, Rank: "PBS_VNODENUM", Token: []string{"PBS_JOBID"}}, // Torque
		// OpenPBS gives the tasks of pbsdsh no rank, so the number of their host stands for it.
		{Name: pbs, Rank: "PBS_NODENUM", Marker: openPBSTask, Token: []string{"PBS_JOBID"}},
		{Name: torch, Rank: "RANK", Marker: "WORLD_SIZE", Size: "WORLD_SIZE", Token: []string{"TORCHELASTIC_RUN_ID"}},
		{Name: Run, Rank: "ACCTD_RANK", Marker: "ACCTD_JOB", Size: "ACCTD_NTASKS"},
	}
}

// openPBSTask has eight hexadecimal digits in a task that OpenPBS has spawned, and is 1 in the job's script.
const openPBSTask = "PBS_TASKNUM"

// RankIn returns the rank that this kind of launcher has set in an environment, if it has set one.
func (k Kind) RankIn(env Environment) (int64, bool) {
	slurmStep := env["SLURM_STEP_ID"]
	switch {
	case k.Marker != "" && env[k.Marker] == "":
		return 0, false
	case k.Marker == openPBSTask && len(env[openPBSTask]) != 8:
		return 0, false
	case k.Name == pals && slurmStep != "" && strings.HasSuffix(env["PALS_APID"], "."+slurmStep):
		// On HPE Cray EX, srun sets the variables of PALS too, with JOB.STEP for the application's id.
		return 0, false
	}
	return env.Number(k.Rank)
}

// SharedToken returns what all ranks of a launch have in common, if anything, and whether an earlier launch
// may have had the same. It calls contact for the [Contact] of the launcher's process, if it needs that.
func (k Kind) SharedToken(env Environment, contact func() string) (token string, mayRepeat bool) {
	token = env.Join(k.Token...)
	switch k.Name {
	case Hydra:
		// Hydra gives its ranks no such variable, but the proxies of one launch all connect to the same port.
		if address := contact(); address != "" {
			return token + address, token == ""
		}
	case torch:
		// Users choose the run id, and often use it again. If they choose none, torchrun sets it to "none".
		if token == "" || env[torchRunID] == "none" {
			token = env.Join("MASTER_ADDR", "MASTER_PORT")
		}
		if token != "" {
			return token + env.Join("SLURM_STEP_ID"), true
		}
	}
	return token, false
}

// torchRunID is always set by torchrun. Without it, a script has set torch's variables.
const torchRunID = "TORCHELASTIC_RUN_ID"

// Contact returns the address to which one of Hydra's proxies reports, given its arguments.
func Contact(args []string) string {
	if at := slices.Index(args, "--control-port"); at >= 0 && at+1 < len(args) {
		return args[at+1]
	}
	return ""
}

// EndsWithLaunch reports whether the launcher starts only one launch with a token. A script may start more.
func (k Kind) EndsWithLaunch(env Environment, token string) bool {
	// When torchrun starts a node's ranks again because another node has failed or joined, it counts no restart.
	restartsUncounted := k.Name == torch && !k.AllOnThisNode(env)
	return token != "" && k.Name != pbs && !k.isImitated(env) && !restartsUncounted
}

func (k Kind) isImitated(env Environment) bool { return k.Name == torch && env[torchRunID] == "" }

// AllOnThisNode reports whether the launcher says that no other node has ranks of the launch.
func (k Kind) AllOnThisNode(env Environment) bool {
	return env[k.Size] != "" && env[k.Size] == env[k.LocalSize]
}

// LaunchName returns a name such as "ompi-3fa1c2d9". Each restart by the launcher has its own.
func (k Kind) LaunchName(env Environment, token string) string {
	restarts, _ := env.Number(k.Restarts)
	return k.Name + "-" + Digest(Digest(k.Name, token), strconv.FormatInt(restarts, 10))[:8]
}

// Digest returns a hash in hexadecimal. Stored ids are made from it, so it must not change.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:])
}
