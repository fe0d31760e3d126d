// SPDX-License-Identifier: GPL-2.0-or-later
// jobacct_gather/acctd: the entry points that Slurm calls. slurmctld, slurmd and sstat load the
// plugin too, but only slurmstepd calls anything besides init and fini. For a trial, spank_acctd.so loads it
// and calls only the hooks at the end of this file.
//
// The daemon measures the tasks, and the plugin passes its figures on to Slurm. But sacct must get
// figures even while the daemon is down, and the spool must get a record. For that case alone the
// plugin has its own small copies of three things that the Go package sampler does: a parser of cgroup
// files (cgroup.c), an estimate of peak memory (usage.c), and a way to find the I/O of a task that has
// been reaped (exits.c).
//
// Do not add new figures here. The daemon reads them from the same cgroups, and a record that was made
// without the daemon has them as unknown. Code in this plugin runs as root inside slurmstepd, where a
// fault ends the job, and sites must rebuild it for each release of Slurm.
#include <errno.h>
#include <string.h>

#include "gather.h"
#include "stock.h"
#include "trial.h"

EXPORT const char plugin_name[] = "Job accounting gather acctd plugin";
EXPORT const char plugin_type[] = "jobacct_gather/acctd";
EXPORT uint32_t plugin_version = SLURM_VERSION_NUMBER;

__attribute__((constructor)) static void match_running_slurm(void) { plugin_version = stock_load(SLURM_VERSION_NUMBER); }

// The state is global because Slurm passes a plugin no context. It needs a lock of its own because
// Slurm's lock covers neither fini nor the SPANK hooks.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct step step = {.lock = &lock};
static bool gathering; // Slurm takes its figures from this plugin.

EXPORT int init(void) {
	gathering = !stock_stands_in();
	if (gathering) return 0;
	if (!strstr(program_invocation_short_name, "sstat"))
		slurm_info("acctd: the plugin was built for another version of Slurm; jobacct_gather/cgroup stands in until it is rebuilt");
	stock_call(__func__, 0, 0, 0); // From 25.11 on, some of these functions return nothing.
	return 0;
}

EXPORT int jobacct_gather_p_add_task(pid_t pid, struct task_origin *origin) {
	if (stock_stands_in()) return stock_call(__func__, (uintptr_t)pid, (uintptr_t)origin, 0);
	pthread_mutex_lock(&lock);
	bool placed = gather_add_task(&step, pid, origin);
	pthread_mutex_unlock(&lock);
	return placed ? 0 : -1;
}

EXPORT void jobacct_gather_p_poll_data(struct xlist *list, uint64_t container, bool profile) {
	if (stock_stands_in()) {
		stock_call(__func__, (uintptr_t)list, container, profile);
		return;
	}
	pthread_mutex_lock(&lock);
	gather_poll(&step, list, profile);
	pthread_mutex_unlock(&lock);
}

// Slurm uses this answer to resize a job's memory limit. It therefore gets the figures that its own
// cgroup plugin would give, which include the page cache. It is needed from 26.05 on.
EXPORT void jobacct_gather_p_stat_job(struct entry *entry) {
	if (stock_stands_in()) {
		stock_call(__func__, (uintptr_t)entry, 0, 0);
		return;
	}
#if HAVE_JOB_USAGE
	struct job_usage *job = entry ? cgroup_g_job_get_acct_data() : NULL;
	if (!job) return;
	entry->in.max[AT_MEMORY] = job->peak;
	const uint64_t totals[][2] = {{AT_MEMORY, job->rss}, {AT_VMEM, job->vmem}, {AT_PAGES, job->major_faults}};
	for (size_t i = 0; i < COUNT(totals); i++)
		if (totals[i][1] != NO_VAL64) entry->in.total[totals[i][0]] = totals[i][1];
	slurm_xfree((void **)&job);
#endif
}

EXPORT int jobacct_gather_p_endpoll(void) {
	if (stock_stands_in()) return stock_call(__func__, 0, 0, 0);
	pthread_mutex_lock(&lock);
	step_end_polling(&step);
	pthread_mutex_unlock(&lock);
	return 0;
}

EXPORT int fini(void) {
	if (stock_stands_in()) stock_call(__func__, 0, 0, 0);
	pthread_mutex_lock(&lock);
	if (gathering) gather_finish(&step);
	pthread_mutex_unlock(&lock);
	return 0;
}

static void step_begins(const struct step_facts *facts) {
	pthread_mutex_lock(&lock);
	step.identity.facts = *facts;
	step.have_facts = true;
	step_begin(&step);
	pthread_mutex_unlock(&lock);
}

static void task_forked(uint32_t rank, pid_t pid) {
	pthread_mutex_lock(&lock);
	if (!gathering) trial_task_forked(&step, rank, pid);
	pthread_mutex_unlock(&lock);
}

// The process has only a copy of the lock, which another thread may have held at the fork.
static void script_starts(int64_t attempt) { attempt_tell(step.attempt_notice, attempt, step.settings.timeout_ms); }

static void task_exited(int local_id, int wait_status) {
	pthread_mutex_lock(&lock);
	(gathering ? step_task_exited : trial_task_exited)(&step, local_id, wait_status);
	pthread_mutex_unlock(&lock);
}

static void step_ends(void) {
	pthread_mutex_lock(&lock);
	if (!gathering) step_finish(&step);
	pthread_mutex_unlock(&lock);
}

EXPORT const struct hooks HOOKS_SYMBOL = {step_begins, task_forked, script_starts, task_exited, step_ends};
