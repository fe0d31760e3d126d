package launcher

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// ancestor is a process in a made-up /proc. Its arguments and variables are separated by spaces.
type ancestor struct {
	pid     int
	args    string
	environ string
	forked  bool
}

const wrapperPID = 9000

// identify runs as a wrapper on the node with the given boot id, below ancestors that start with its parent.
func identify(t testing.TB, node string, given Given, environ string, ancestors ...ancestor) Rank {
	t.Helper()
	root := t.TempDir()
	write := func(name, text string) {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write("sys/kernel/random/boot_id", node)
	wrapper := ancestor{pid: wrapperPID, args: "acctd exec -- app"}
	chain := slices.Concat([]ancestor{wrapper}, ancestors, []ancestor{{pid: 1, args: "init"}, {}})
	for i, p := range chain[:len(chain)-1] {
		flags := 0
		if p.forked {
			flags = procfile.ForkedWithoutExec
		}
		dir := strconv.Itoa(p.pid)
		otherFields := strings.Repeat(" 7", 43)
		write(dir+"/stat", fmt.Sprintf("%d (a) b) S %d 1 1 0 -1 %d%s\n", p.pid, chain[i+1].pid, flags, otherFields))
		write(dir+"/cmdline", strings.ReplaceAll(p.args, " ", "\x00")+"\x00")
		write(dir+"/environ", strings.ReplaceAll(p.environ, " ", "\x00")+"\x00")
	}
	return Identify(given, strings.Split(environ, " "), root, wrapperPID)
}

func stepOf(r Rank) string { return fmt.Sprint(r.Job, " ", r.Run, " ", r.Attempt, " ", r.Step) }

const batchJob = "SLURM_JOB_ID=42 SLURM_PROCID=0"

func TestRanksOfALaunchMeetAndLaunchesStayApart(t *testing.T) {
	// In each pattern %[1]d is the rank and %[2]d tells the launches apart.
	for name, c := range map[string]struct{ environ, launcherArgs, around string }{
		"Open MPI 4": {
			environ: "OMPI_COMM_WORLD_RANK=%[1]d PMIX_RANK=%[1]d PMIX_NAMESPACE=904790017 " +
				"OMPI_MCA_orte_precondition_transports=341d-%[2]d",
		},
		"Open MPI 5": {environ: "OMPI_COMM_WORLD_RANK=%[1]d PMIX_NAMESPACE=prterun-n1-%[2]d@1"},
		"Open MPI in Slurm": {
			environ: "OMPI_COMM_WORLD_RANK=%[1]d PMIX_NAMESPACE=%[2]d",
			around:  batchJob,
		},
		"MPICH": {
			environ:      "PMI_RANK=%[1]d MPI_LOCALRANKID=0 X=%[2]d",
			launcherArgs: "hydra_pmi_proxy --control-port n1:3326%[2]d --proxy-id %[1]d",
		},
		"srun": {
			environ: "SLURM_JOB_ID=42 SLURM_PROCID=%[1]d SLURM_STEP_ID=%[2]d PMI_RANK=%[1]d PMIX_RANK=%[1]d",
		},
		"torchrun": {environ: "RANK=%[1]d LOCAL_RANK=0 TORCHELASTIC_RUN_ID=id%[2]d"},
		"static torchrun": {
			environ: "RANK=%[1]d LOCAL_RANK=0 TORCHELASTIC_RUN_ID=none MASTER_ADDR=n1 MASTER_PORT=2950%[2]d",
		},
		"restarted torchrun": {
			environ: "RANK=%[1]d LOCAL_RANK=0 TORCHELASTIC_RUN_ID=id TORCHELASTIC_RESTART_COUNT=%[2]d",
			around:  batchJob + " SLURM_STEP_ID=3",
		},
		"Flux": {environ: "FLUX_TASK_RANK=%[1]d PMI_RANK=%[1]d FLUX_JOB_ID=ƒ3ETxsR9%[2]d"},
		"PALS": {
			environ: "PALS_RANKID=%[1]d PALS_APID=a-%[2]d",
			around:  "PBS_JOBID=7.server",
		},
		"Torque":  {environ: "PBS_VNODENUM=%[1]d PBS_NODENUM=1 PBS_TASKNUM=2 PBS_JOBID=7[%[2]d].server"},
		"OpenPBS": {environ: "PBS_NODENUM=%[1]d PBS_TASKNUM=%[1]d0000002 PBS_JOBID=%[2]d.server"},
		"Open MPI in a Flux batch script": {
			environ: "OMPI_COMM_WORLD_RANK=%[1]d PMIX_NAMESPACE=%[2]d FLUX_URI=local:///tmp/flux-%[1]d/local-%[1]d",
			around:  "FLUX_ENCLOSING_ID=ƒD2e73NP",
		},
		"nested Flux before 0.76": {environ: "FLUX_TASK_RANK=%[1]d FLUX_JOB_ID=ƒ3E FLUX_ENCLOSING_ID=ƒD%[2]d"},
	} {
		t.Run(name, func(t *testing.T) {
			at := func(node string, rank, launch int) Rank {
				launcher := ancestor{pid: 100 + rank, args: "launcher", environ: c.around}
				if c.launcherArgs != "" {
					launcher.args = fmt.Sprintf(c.launcherArgs, rank, launch)
				}
				environ := c.around + " " + fmt.Sprintf(c.environ, rank, launch)
				script := ancestor{pid: 500, args: "sh rank.sh", environ: environ}
				got := identify(t, node, Given{}, environ, script, launcher)
				if got.Rank != int64(rank) || got.Launcher != launcher.pid {
					t.Errorf("rank %d under pid %d, want %d under %d", got.Rank, got.Launcher, rank, launcher.pid)
				}
				if err := (Given{Job: got.Job, Run: got.Run, Step: got.Step}).Check(); err != nil {
					t.Error(err)
				}
				return got
			}
			first := stepOf(at("n1", 0, 1))
			remote := stepOf(at("n2", 5, 1))
			second := stepOf(at("n1", 0, 2))
			if first != remote || first == second {
				t.Errorf("first node: %s\nsecond node: %s\nnext launch: %s", first, remote, second)
			}
		})
	}
}

func TestSchedulersNameTheJob(t *testing.T) {
	for _, c := range []struct{ environ, want string }{
		{"SLURM_JOB_ID=42 SLURM_PROCID=3 SLURM_STEP_ID=7 SLURM_RESTART_COUNT=2", "42 3 7"},
		{"SLURM_JOB_ID=130 SLURM_ARRAY_JOB_ID=123 SLURM_ARRAY_TASK_ID=4 SLURM_PROCID=0 SLURM_STEP_ID=0", "123_4 1 0"},
		{"PBS_JOBID=123[4].server.example PBS_VNODENUM=1", "123_4 1 pbs-"},
		{"FLUX_JOB_ID=ƒ3ETxsR9H FLUX_TASK_RANK=1", "f3ETxsR9H 1 flux-"},
		{"FLUX_ENCLOSING_ID=ƒD2e73NP OMPI_COMM_WORLD_RANK=1", "fD2e73NP 1 ompi-"},
		{"FLUX_ENCLOSING_ID=ƒD2e73NP FLUX_JOB_ID=ƒ3ETxsR9H FLUX_TASK_RANK=1", "f3ETxsR9H 1 flux-"},
		{"PBS_JOBID=7.server PBS_NODENUM=1 PBS_TASKNUM=80000001", "7 1 pbs-"},
		{"PBS_JOBID=7.server PBS_NODENUM=0 PBS_TASKNUM=1", "7 1 exec-"}, // the job's script is no task of pbsdsh
		{batchJob + " SLURM_STEP_ID=4294967290", "42 1 interactive"},
		{batchJob + " SLURM_STEP_ID=-6", "42 1 interactive"},
		{batchJob + " SLURM_STEP_ID=7 PALS_RANKID=0 PALS_APID=42.7", "42 1 7"},
		// PALS itself starts ranks from a daemon, and hands them the variables of the step that called it.
		{batchJob + " SLURM_STEP_ID=7 PALS_RANKID=3 PALS_APID=5a2ecfa0-c99b-47f4-ae07-636da6dcc07e", "42 1 pals-"},
		{"ACCTD_JOB=j ACCTD_RUN=r ACCTD_ATTEMPT=2 SLURM_JOB_ID=42 OMPI_COMM_WORLD_RANK=1 PMIX_NAMESPACE=1",
			"j 2 ompi-"},
		{"SLURM_JOB_ID=../x OMPI_COMM_WORLD_RANK=1", "ompi-"},
	} {
		got := identify(t, "n1", Given{}, c.environ, ancestor{pid: 100})
		text := fmt.Sprint(got.Job, " ", got.Attempt, " ", got.Step)
		if !strings.HasPrefix(text, c.want) {
			t.Errorf("%s gives %q, want %q", c.environ, text, c.want)
		}
	}
}

func TestInnermostLauncherWins(t *testing.T) {
	const outer = "OMPI_COMM_WORLD_RANK=1 PMIX_NAMESPACE=5"
	got := identify(t, "n1", Given{}, outer+" RANK=6 LOCAL_RANK=2",
		ancestor{pid: 200, args: "torchrun", environ: outer}, ancestor{pid: 100, args: "mpirun"})
	if got.Rank != 6 || got.Launcher != 200 {
		t.Errorf("rank %d under pid %d, want torchrun's rank 6 under 200", got.Rank, got.Launcher)
	}
}

func TestEqualVariablesOnOneNodeAreTwoLaunches(t *testing.T) {
	const environ = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 " +
		"TORCHELASTIC_RUN_ID=none MASTER_ADDR=localhost MASTER_PORT=29500"
	first := identify(t, "n1", Given{}, environ, ancestor{pid: 100})
	second := identify(t, "n1", Given{}, environ, ancestor{pid: 101})
	if first.Run == second.Run {
		t.Errorf("both are %s", stepOf(first))
	}
}

func TestARepeatedRankOfTorchrunOnSeveralNodesBeginsTheNextLaunch(t *testing.T) {
	const torchrun = " RANK=1 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=id TORCHELASTIC_RESTART_COUNT=0"
	for environ, want := range map[string]runs.Repeat{
		"WORLD_SIZE=4": wire.NewRun, "WORLD_SIZE=4 SLURM_JOB_ID=42": wire.NewStep, "WORLD_SIZE=2": "",
	} {
		if got := identify(t, "n1", Given{}, environ+torchrun, ancestor{pid: 100}).OnRepeat; got != want {
			t.Errorf("with %s it begins %q, want %q", environ, got, want)
		}
	}
}

func TestRanksNumberedByHand(t *testing.T) {
	given := Given{Job: "42", Rank: record.Known(3)}
	script := ancestor{pid: 100, args: "sh job.sh"}
	plain := identify(t, "n1", given, "", script)
	if plain.Job != "42" || plain.Rank != 3 || plain.Launcher != 100 || plain.OnRepeat != wire.NewRun {
		t.Errorf("got %+v", plain)
	}
	wrapped := identify(t, "n1", given, "",
		ancestor{pid: 300, args: "timeout 10 acctd exec -- app"},
		ancestor{pid: 200, args: script.args, forked: true}, script)
	if wrapped != plain {
		t.Errorf("under timeout in a subshell: %+v, want %+v", wrapped, plain)
	}
	other := identify(t, "n1", given, "", ancestor{pid: 101, args: script.args})
	if other.Run == plain.Run {
		t.Error("two scripts share a run")
	}
	given.Run = "tuesday"
	a, b := identify(t, "n1", given, "", script), identify(t, "n2", given, "", script)
	if stepOf(a) != stepOf(b) {
		t.Errorf("with a given run, nodes have %s and %s", stepOf(a), stepOf(b))
	}
}

func TestLoneCommandIsItsOwnLaunch(t *testing.T) {
	got := identify(t, "n1", Given{}, "RANK=text PMI_RANK=-1", ancestor{pid: 100})
	if got.Rank != 0 || got.Launcher != wrapperPID || got.OnRepeat != "" {
		t.Errorf("got %+v", got)
	}
}

func FuzzIdentify(f *testing.F) {
	f.Add("SLURM_JOB_ID=42 SLURM_PROCID=3 SLURM_STEP_ID=7")
	f.Add("PBS_JOBID=1[2].s RANK=1 LOCAL_RANK=1 TORCHELASTIC_RESTART_COUNT=1")
	f.Fuzz(func(t *testing.T, environ string) {
		got := Identify(Given{}, strings.Split(environ, " "), "/proc", os.Getpid())
		err := Given{got.Job, got.Run, got.Step, record.Known(got.Rank)}.Check()
		if err != nil || got.Job == "" || got.Attempt < 1 {
			t.Errorf("%+v: %v", got, err)
		}
	})
}

func TestHydrasLauncherIsMpiexecWhereThatStartedTheProxy(t *testing.T) {
	const environ = "PMI_RANK=1 MPI_LOCALRANKID=0 PMI_SIZE=3 MPI_LOCALNRANKS=1"
	proxy := ancestor{pid: 200, args: "hydra_pmi_proxy --control-port n1:33260"}
	local := identify(t, "n1", Given{}, environ, proxy, ancestor{pid: 100, args: "/usr/bin/mpiexec.hydra -n 3 app"})
	remote := identify(t, "n2", Given{}, environ, proxy, ancestor{pid: 100, args: "sshd"})
	if local.Launcher != 100 || remote.Launcher != 200 || local.Launch != remote.Launch {
		t.Errorf("beside mpiexec: %+v\non another node: %+v", local, remote)
	}
}
