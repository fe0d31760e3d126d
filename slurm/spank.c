// SPDX-License-Identifier: GPL-2.0-or-later
// spank_acctd.so passes on what only SPANK can see: the step's command and limits, and each task's
// exit status. It does nothing unless jobacct_gather/acctd is in use, and it never fails a job.
#include <dlfcn.h>
#include <inttypes.h>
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
	void *plugin = dlopen("jobacct_gather_acctd.so", RTLD_LAZY | RTLD_NOLOAD);
	return plugin ? dlsym(plugin, HOOKS_NAME) : NULL;
}

static void env_text(spank_t spank, const char *name, char *to, size_t size) {
	spank_err_t result = spank_getenv(spank, name, to, (int)size);
	if (result != ESPANK_SUCCESS && result != ESPANK_NOSPACE) to[0] = '\0';
}

static struct job job_from_environment(spank_t spank) {
	struct job job = {.uid = UNKNOWN, .time_limit_ms = UNKNOWN};
	uid_t uid;
	if (spank_get_item(spank, S_JOB_UID, &uid) == ESPANK_SUCCESS) job.uid = uid;

	uint32_t array = 0, index = 0, restarts = 0;
	spank_get_item(spank, S_JOB_ARRAY_ID, &array);
	spank_get_item(spank, S_JOB_ARRAY_TASK_ID, &index);
	if (array > 0 && index < 0xfffffffe) snprintf(job.id, sizeof job.id, "%" PRIu32 "_%" PRIu32, array, index);

	char count[8];
	env_text(spank, "SLURM_RESTART_COUNT", count, sizeof count);
	spank_get_item(spank, S_SLURM_RESTART_COUNT, &restarts);
	job.attempt = 1 + larger(restarts, parse_figure(count));

	env_text(spank, "SLURM_JOB_USER", job.user, sizeof job.user);
	env_text(spank, "SLURM_JOB_NAME", job.name, sizeof job.name);
	env_text(spank, "SLURM_JOB_ACCOUNT", job.account, sizeof job.account);
	env_text(spank, "SLURM_JOB_PARTITION", job.partition, sizeof job.partition);
	return job;
}

static int64_t positive_or_unknown(int64_t figure) { return figure > 0 ? figure : UNKNOWN; }

EXPORT int slurm_spank_init(spank_t spank, int argc, char *argv[]) {
	(void)argc, (void)argv;
	if (spank_context() != S_CTX_REMOTE) return 0;
	hooks = find_hooks();
	if (!hooks) return 0;
	struct step_facts facts = {.job = job_from_environment(spank)};

	int words = 0;
	char **command = NULL;
	if (spank_get_item(spank, S_JOB_ARGV, &words, &command) == ESPANK_SUCCESS && words > 0 && command && command[0]) {
		const char *slash = strrchr(command[0], '/');
		COPY_TEXT(facts.command, slash ? slash + 1 : command[0]);
	}

	uint64_t mib = 0;
	uint32_t tasks = 0, cpus_per_task = 0;
	uint16_t job_cpus = 0;
	spank_get_item(spank, S_STEP_ALLOC_MEM, &mib);
	if (mib == 0) spank_get_item(spank, S_JOB_ALLOC_MEM, &mib);
	spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &tasks);
	spank_get_item(spank, S_STEP_CPUS_PER_TASK, &cpus_per_task);
	spank_get_item(spank, S_JOB_NCPUS, &job_cpus);
	facts.memory_bytes = mib <= INT64_MAX >> 20 ? positive_or_unknown((int64_t)(mib << 20)) : UNKNOWN;
	facts.step_cpus = positive_or_unknown((int64_t)tasks * cpus_per_task);
	facts.job_cpus = positive_or_unknown(job_cpus);
	hooks->step_begins(&facts);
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
