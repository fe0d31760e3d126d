// SPDX-License-Identifier: GPL-2.0-or-later
#include "controller.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "abi.h"
#include "isolate.h"

// Slurm's client calls retry for a long time and may exit the process, so each runs in a child
// process (see isolate.h). That child exits at once, so nothing that they return is freed.

#if SLURM_RELEASE >= 2511
static slurm_step_id_t step_id(uint32_t job, uint32_t step) {
	return (slurm_step_id_t){.job_id = job, .step_id = step, .step_het_comp = NO_VAL};
}
#endif

// The reply also holds the other members of an array or a heterogeneous job.
static const slurm_job_info_t *load_job(uint32_t number) {
	job_info_msg_t *reply;
#if SLURM_RELEASE >= 2605
#define JOB_NUMBER(job) ((job).step_id.job_id)
	if (slurm_load_job(&reply, step_id(number, NO_VAL), SHOW_ALL | SHOW_LOCAL) != 0) return NULL;
#else
#define JOB_NUMBER(job) ((job).job_id)
	if (slurm_load_job(&reply, number, SHOW_ALL | SHOW_LOCAL) != 0) return NULL;
#endif
	for (uint32_t i = 0; i < reply->record_count; i++)
		if (JOB_NUMBER(reply->job_array[i]) == number) return &reply->job_array[i];
	return NULL;
}

static const job_step_info_t *load_step(uint32_t job, uint32_t step) {
	job_step_info_response_msg_t *reply;
#if SLURM_RELEASE >= 2511
	slurm_step_id_t id = step_id(job, step);
	if (slurm_get_job_steps(&id, &reply, SHOW_ALL | SHOW_LOCAL) != 0) return NULL;
#else
	if (slurm_get_job_steps(0, job, step, &reply, SHOW_ALL | SHOW_LOCAL) != 0) return NULL;
#endif
	return reply->job_step_count > 0 ? &reply->job_steps[0] : NULL;
}

static const char *or_empty(const char *text) { return text ? text : ""; }

// The run id tells apart the jobs that have had the same job id. It must survive a requeue, which resets
// the time of submission, so for a batch job it depends only on where the job was submitted from.
static void compute_run_id(const slurm_job_info_t *info, struct job *job) {
	char source[2048];
	snprintf(source, sizeof source, "%s\n%" PRIu32 "\n%lld\n%s\n%s", or_empty(info->alloc_node), info->alloc_sid,
		info->batch_flag ? 0 : (long long)info->submit_time, or_empty(info->work_dir), or_empty(info->command));
	uint64_t hash = 0xcbf29ce484222325; // FNV-1a
	for (const char *c = source; *c; c++) hash = (hash ^ (unsigned char)*c) * 0x100000001b3;
	snprintf(job->run, sizeof job->run, "%016" PRIx64, hash);
}

struct description {
	uint32_t number;
	int64_t answered_ms;
	struct job job;
};

static void describe(void *state) {
	struct description *description = state;
	const slurm_job_info_t *info = load_job(description->number);
	if (!info) return;
	struct job *job = &description->job;
	if (info->array_task_id != NO_VAL)
		snprintf(job->id, sizeof job->id, "%" PRIu32 "_%" PRIu32, info->array_job_id, info->array_task_id);
	else if (info->het_job_id != 0 && info->het_job_id != NO_VAL)
		snprintf(job->id, sizeof job->id, "%" PRIu32 "+%" PRIu32, info->het_job_id, info->het_job_offset);
	compute_run_id(info, job);
	job->attempt = 1 + info->restart_cnt;
	job->uid = info->user_id;
	job->time_limit_ms = info->time_limit < NO_VAL ? (int64_t)info->time_limit * 60000 : UNKNOWN;
	COPY_TEXT(job->user, info->user_name);
	COPY_TEXT(job->name, info->name);
	COPY_TEXT(job->account, info->account);
	COPY_TEXT(job->partition, info->partition);
	__atomic_store_n(&description->answered_ms, monotonic_ms(), __ATOMIC_SEQ_CST);

	// This comes last because a name service can hang. The fields above then still reach the parent.
	const struct passwd *user = job->user[0] ? NULL : getpwuid(info->user_id);
	if (user) COPY_TEXT(job->user, user->pw_name);
}

// The cache is an extended attribute of the job's cgroup. It goes away with the cgroup, and only root can
// read or set an attribute whose name starts with "trusted".
static const char attribute[] = "trusted.acctd.job.1";

// Only numbered steps use the cache. A batch or extern step begins an attempt, so it always asks slurmctld.
static bool read_cache(const struct identity *identity, const char *job_cgroup, struct description *cached) {
	enum { FRESH_MS = 10 * 60 * 1000 };
	return identity_is_numbered(identity) &&
		getxattr(job_cgroup, attribute, cached, sizeof *cached) == sizeof *cached &&
		cached->number == identity->job_number && monotonic_ms() - cached->answered_ms < FRESH_MS &&
		cached->job.attempt >= identity->facts.job.attempt;
}

bool controller_describe_job(struct identity *identity, const char *job_cgroup, int timeout_ms) {
	struct description description;
	if (!read_cache(identity, job_cgroup, &description)) {
		description = (struct description){.number = identity->job_number};
		isolate(describe, &description, sizeof description, timeout_ms);
		if (!description.answered_ms) return false;
		setxattr(job_cgroup, attribute, &description, sizeof description, 0);
	}
	identity->facts.job = description.job;
	return true;
}

struct cause_query {
	const struct identity *identity;
	const char *cause; // This points to a literal, which has the same address in parent and child.
};

static const char *cause_of(const slurm_job_info_t *job, int64_t attempt) {
	uint32_t state = job->job_state & JOB_STATE_BASE;
	if (state == JOB_CANCELLED || state == JOB_PREEMPTED) return "CANCELLED";
	if (state == JOB_TIMEOUT || state == JOB_DEADLINE) return "TIMEOUT";
	if (state == JOB_NODE_FAIL || state == JOB_BOOT_FAIL) return "NODE_FAIL";
	if (state == JOB_PENDING || job->job_state & JOB_REQUEUE || 1 + job->restart_cnt > attempt) return "REQUEUED";
	return NULL;
}

static void query_cause(void *state) {
	struct cause_query *query = state;
	const struct identity *identity = query->identity;
	const slurm_job_info_t *job = load_job(identity->job_number);
	if (job) query->cause = cause_of(job, identity->facts.job.attempt);

	// A step's own time limit is at least a minute, so a much younger step cannot have reached it.
	if (!job || query->cause || !identity_is_numbered(identity) || wall_ms() - identity->start_ms < 50000) return;
	const job_step_info_t *step = load_step(identity->job_number, (uint32_t)parse_figure(identity->step));
	if (step && step->time_limit < NO_VAL && step->run_time >= (time_t)step->time_limit * 60)
		query->cause = "TIMEOUT";
}

const char *controller_why_killed(const struct identity *identity, int timeout_ms) {
	struct cause_query query = {.identity = identity};
	isolate(query_cause, &query, sizeof query, timeout_ms);
	return query.cause;
}
