// SPDX-License-Identifier: GPL-2.0-or-later
// spank_acctd.so passes on to jobacct_gather_acctd.so what only SPANK can see: whose step this is, its limits, and
// its tasks' starts and exits. If Slurm uses another gatherer, it loads that file itself, for a trial. It never
// fails a job. Programs such as srun load it too, so it uses nothing of Slurm's but SPANK.
#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <slurm/slurm_version.h>
#include <slurm/spank.h>
SPANK_PLUGIN(acctd, 1)
#pragma GCC visibility pop

#include "hooks.h"

static const struct hooks *hooks;

// The result stays valid, because the gather plugin is linked so that it is never unloaded.
static const struct hooks *find_hooks(void) {
	const char name[] = "jobacct_gather_acctd.so";
	char path[PATH_MAX];
	void *plugin = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
	if (!plugin && path_beside(&hooks, name, path)) plugin = dlopen(path, RTLD_LAZY);
	return plugin ? dlsym(plugin, HOOKS_NAME) : NULL;
}

static void env_text(spank_t spank, const char *name, char *to, size_t size) {
	spank_err_t result = spank_getenv(spank, name, to, (int)size);
	if (result != ESPANK_SUCCESS && result != ESPANK_NOSPACE) to[0] = '\0';
}

static int64_t env_figure(spank_t spank, const char *name) {
	char text[24];
	env_text(spank, name, text, sizeof text);
	return parse_figure(text);
}

// Returns the job's place in a heterogeneous job, whose components have consecutive numbers, or UNKNOWN.
static int64_t component_of(spank_t spank, uint32_t number) {
	char name[64];
	int64_t leader = env_figure(spank, "SLURM_JOB_ID_HET_GROUP_0");
	snprintf(name, sizeof name, "SLURM_JOB_ID_HET_GROUP_%" PRId64, number - leader);
	return leader > 0 && env_figure(spank, name) == number ? number - leader : UNKNOWN;
}

static void component_text(spank_t spank, const char *name, int64_t component, char *to, size_t size) {
	char own[64];
	snprintf(own, sizeof own, "%s_HET_GROUP_%" PRId64, name, component);
	env_text(spank, own, to, size);
	if (!to[0]) env_text(spank, name, to, size);
}

// A job that an array's member or a requeued job submits inherits that one's variables. Only its batch step can tell.
// That step then sets this variable to the job's number, and the job's other steps disregard what was inherited.
#define NO_ARRAY "SLURM_ACCTD_NO_ARRAY"
#define NO_RESTART "SLURM_ACCTD_NO_RESTART"
#define RESTART_COUNT "SLURM_RESTART_COUNT"

enum { BATCH_STEP = 0xfffffffb };

// This is kept out of a script's environment until Slurm has put the job's own count there, if that is not 0.
static char inherited_restarts[16];

static void mark(spank_t spank, const char *marker) {
	char text[16];
	uint32_t number = 0;
	spank_get_item(spank, S_JOB_ID, &number);
	snprintf(text, sizeof text, "%" PRIu32, number);
	spank_setenv(spank, marker, text, 1);
}

// Slurm counts in 16 bits, so a user has made up anything larger.
static int64_t restart_count(spank_t spank) {
	int64_t count = or_zero(env_figure(spank, RESTART_COUNT));
	return count <= UINT16_MAX ? count : 0;
}

static bool is_batch_step(spank_t spank) {
	uint32_t step = 0;
	return spank_get_item(spank, S_JOB_STEPID, &step) == ESPANK_SUCCESS && step == BATCH_STEP;
}

// S_SLURM_RESTART_COUNT is of no use, since Slurm never sets what it reads.
static void take_id_and_attempt(spank_t spank, uint32_t number, struct job *job) {
	uint32_t array = 0, index = 0;
	spank_get_item(spank, S_JOB_ARRAY_ID, &array);
	spank_get_item(spank, S_JOB_ARRAY_TASK_ID, &index);
	bool in_array = array > 0 && index < 0xfffffffe;
	if (is_batch_step(spank)) {
		if (!in_array && env_figure(spank, "SLURM_ARRAY_JOB_ID") > 0) mark(spank, NO_ARRAY);
		env_text(spank, RESTART_COUNT, inherited_restarts, sizeof inherited_restarts);
		if (inherited_restarts[0]) spank_unsetenv(spank, RESTART_COUNT);
		job->attempt = UNKNOWN;
	} else {
		in_array = in_array && env_figure(spank, NO_ARRAY) != number;
		job->attempt = 1 + (env_figure(spank, NO_RESTART) == number ? 0 : restart_count(spank));
	}
	if (in_array) snprintf(job->id, sizeof job->id, "%" PRIu32 "_%" PRIu32, array, index);
}

static struct job job_from_environment(spank_t spank) {
	struct job job = {.uid = UNKNOWN, .time_limit_ms = UNKNOWN};
	uid_t uid;
	uint32_t number = 0;
	if (spank_get_item(spank, S_JOB_UID, &uid) == ESPANK_SUCCESS) job.uid = uid;
	spank_get_item(spank, S_JOB_ID, &number);
	take_id_and_attempt(spank, number, &job);
	int64_t component = component_of(spank, number);
	if (component >= 0) snprintf(job.id, sizeof job.id, "%" PRIu32 "+%" PRIu32, number - (uint32_t)component, (uint32_t)component);

	// Slurm sets these from 23.02 on, and gives a job without a limit a year.
	enum { YEAR_S = 365 * 24 * 3600 };
	int64_t start = env_figure(spank, "SLURM_JOB_START_TIME"), span = env_figure(spank, "SLURM_JOB_END_TIME") - start;
	if (start > 0 && span > 0 && span < YEAR_S && span % 60 == 0) job.time_limit_ms = span * 1000;

	env_text(spank, "SLURM_JOB_USER", job.user, sizeof job.user);
	component_text(spank, "SLURM_JOB_NAME", component, job.name, sizeof job.name);
	component_text(spank, "SLURM_JOB_ACCOUNT", component, job.account, sizeof job.account);
	component_text(spank, "SLURM_JOB_PARTITION", component, job.partition, sizeof job.partition);
	return job;
}

static int64_t positive_or_unknown(int64_t figure) { return figure > 0 ? figure : UNKNOWN; }

static void take_allocation(spank_t spank, struct step_facts *facts) {
	uint64_t mib = 0;
	uint32_t tasks = 0, node = 0, nodes = 0;
	uint16_t cpus = 0;
	spank_get_item(spank, S_STEP_ALLOC_MEM, &mib);
	if (mib == 0) spank_get_item(spank, S_JOB_ALLOC_MEM, &mib);
	spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &tasks);
	spank_get_item(spank, S_JOB_NCPUS, &cpus); // In spite of its name, this is the step's.
	spank_get_item(spank, S_JOB_NODEID, &node);
	facts->memory_bytes = mib <= INT64_MAX >> 20 ? positive_or_unknown((int64_t)(mib << 20)) : UNKNOWN;
	facts->cpus = positive_or_unknown(cpus);
	facts->gpus = env_figure(spank, "SLURM_GPUS_ON_NODE");
	facts->tasks = tasks;
	spank_get_item(spank, S_JOB_NNODES, &nodes); // This too is the step's, if srun has started it.
	facts->nodes = nodes;
	facts->on_first_node = node == 0;
}

EXPORT int slurm_spank_init(spank_t spank, int argc, char *argv[]) {
	(void)argc, (void)argv;
	if (spank_context() != S_CTX_REMOTE) return 0;
	hooks = find_hooks();
	if (!hooks) {
		slurm_info("acctd: jobacct_gather_acctd.so of the same build is not beside spank_acctd.so; recording nothing");
		return 0;
	}
	struct step_facts facts = {.job = job_from_environment(spank)};
	take_allocation(spank, &facts);

	// slurmstepd has yet to set this, so it is there only if srun itself ran in a step. --export=NONE keeps it.
	facts.under_script = env_figure(spank, "SLURM_GTIDS") >= 0;

	int words = 0;
	char **command = NULL;
	if (spank_get_item(spank, S_JOB_ARGV, &words, &command) == ESPANK_SUCCESS && words > 0 && command && command[0]) {
		const char *slash = strrchr(command[0], '/');
		COPY_TEXT(facts.command, slash ? slash + 1 : command[0]);
	}
	hooks->step_begins(&facts);
	return 0;
}

EXPORT int slurm_spank_task_post_fork(spank_t spank, int argc, char *argv[]) {
	(void)argc, (void)argv;
	uint32_t rank = 0;
	pid_t pid = 0;
	if (!hooks) return 0;
	if (spank_get_item(spank, S_TASK_PID, &pid) == ESPANK_SUCCESS) spank_get_item(spank, S_TASK_GLOBAL_ID, &rank);
	else spank_get_item(spank, S_JOB_NODEID, &rank);
	hooks->task_forked(rank, pid);
	return 0;
}

EXPORT int slurm_spank_task_init(spank_t spank, int argc, char *argv[]) {
	(void)argc, (void)argv;
	if (!hooks || !is_batch_step(spank)) return 0;
	int64_t restarts = restart_count(spank);
	if (restarts == 0 && inherited_restarts[0]) {
		spank_setenv(spank, RESTART_COUNT, inherited_restarts, 1);
		mark(spank, NO_RESTART);
	}
	hooks->script_starts(1 + restarts);
	return 0;
}

EXPORT int slurm_spank_task_exit(spank_t spank, int argc, char *argv[]) {
	(void)argc, (void)argv;
	int local_id, status;
	if (hooks && spank_get_item(spank, S_TASK_ID, &local_id) == ESPANK_SUCCESS &&
		spank_get_item(spank, S_TASK_EXIT_STATUS, &status) == ESPANK_SUCCESS)
		hooks->task_exited(local_id, status);
	return 0;
}

EXPORT int slurm_spank_exit(spank_t spank, int argc, char *argv[]) {
	(void)spank, (void)argc, (void)argv;
	if (hooks) hooks->step_ends();
	return 0;
}
