// SPDX-License-Identifier: GPL-2.0-or-later
#include "controller.h"

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "abi.h"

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

static int64_t time_ms(time_t seconds) { return seconds > 0 ? (int64_t)seconds * 1000 : UNKNOWN; }

static void take_job(struct job *job, const slurm_job_info_t *info) {
	if (info->array_task_id != NO_VAL)
		snprintf(job->id, sizeof job->id, "%" PRIu32 "_%" PRIu32, info->array_job_id, info->array_task_id);
	else if (info->het_job_id != 0 && info->het_job_id != NO_VAL)
		snprintf(job->id, sizeof job->id, "%" PRIu32 "+%" PRIu32, info->het_job_id, info->het_job_offset);
	job->attempt = 1 + info->restart_cnt;
	job->uid = info->user_id;
	job->time_limit_ms = info->time_limit < NO_VAL ? (int64_t)info->time_limit * 60000 : UNKNOWN;
	COPY_TEXT(job->user, info->user_name);
	COPY_TEXT(job->name, info->name);
	COPY_TEXT(job->account, info->account);
	COPY_TEXT(job->partition, info->partition);
}

// The counts come from the list of resources, since num_cpus and the like fall while a job completes.
static void take_allocation(struct allocation *allocation, const slurm_job_info_t *info) {
	allocation->nodes = tres_amount(info->tres_alloc_str, "node");
	allocation->cpus = tres_amount(info->tres_alloc_str, "cpu");
	allocation->memory_bytes = tres_amount(info->tres_alloc_str, "mem");
	allocation->requested_memory_bytes = tres_amount(info->tres_req_str, "mem");
	allocation->gpus = larger(tres_amount(info->tres_alloc_str, "gres/gpu"), gres_gpus(info->gres_total));
	allocation->tasks = info->num_tasks > 0 && info->num_tasks < NO_VAL ? (int64_t)info->num_tasks : UNKNOWN;
	uint64_t per_cpu_mib = info->pn_min_memory & MEM_PER_CPU ? info->pn_min_memory & ~MEM_PER_CPU : 0;
	allocation->memory_per_cpu_bytes = per_cpu_mib > 0 && per_cpu_mib <= INT32_MAX ? (int64_t)per_cpu_mib << 20 : UNKNOWN;
	allocation->gid = info->group_id;
	allocation->submit_ms = time_ms(info->submit_time);
	allocation->eligible_ms = time_ms(info->eligible_time);
	allocation->start_ms = time_ms(info->start_time);
	COPY_TEXT(allocation->qos, info->qos);
	bool shrinks = info->job_state & JOB_COMPLETING; // The list then has only the nodes that are yet to finish.
	if (!shrinks && info->nodes && strlen(info->nodes) < sizeof allocation->node_list)
		COPY_TEXT(allocation->node_list, info->nodes);
}

static const char *final_state(const slurm_job_info_t *info) {
	switch (info->job_state & JOB_STATE_BASE) {
	case JOB_COMPLETE: return "COMPLETED";
	case JOB_CANCELLED: return "CANCELLED";
	case JOB_FAILED: return "FAILED";
	case JOB_TIMEOUT: return "TIMEOUT";
	case JOB_NODE_FAIL: return "NODE_FAIL";
	case JOB_PREEMPTED: return "PREEMPTED";
	case JOB_BOOT_FAIL: return "BOOT_FAIL";
	case JOB_DEADLINE: return "DEADLINE";
	case JOB_OOM: return "OUT_OF_MEMORY";
	default: return NULL;
	}
}

static void take_description(struct description *description, const slurm_job_info_t *info, int64_t attempt) {
	struct ending *ending = &description->ending;
	*ending = (struct ending){.end_ms = UNKNOWN, .wait_status = UNKNOWN};
	take_job(&description->job, info);
	bool waits_again = (info->job_state & JOB_STATE_BASE) == JOB_PENDING || info->job_state & JOB_REQUEUE;
	if (waits_again || (attempt > 0 && description->job.attempt > attempt)) {
		description->job.attempt = larger(info->restart_cnt, 1);
		COPY_TEXT(ending->state, info->preempt_time ? "PREEMPTED" : "REQUEUED");
		return;
	}
	description->has_job = true;
	description->being_preempted = info->preempt_time != 0;
	take_allocation(&description->allocation, info);
	if (!final_state(info)) return;
	COPY_TEXT(ending->state, final_state(info));
	ending->end_ms = time_ms(info->end_time);
	ending->wait_status = info->exit_code < NO_VAL ? (int64_t)info->exit_code : UNKNOWN;
}

void controller_describe(struct answer *answer, uint32_t job, int64_t attempt) {
	const slurm_job_info_t *info = load_job(job);
	if (!info) return;
	struct description *description = &answer->description;
	take_description(description, info, attempt);
	board_advance(&answer->progress, WRITTEN);

	// The names come last, because a name service can hang.
	const struct passwd *user = description->job.user[0] ? NULL : getpwuid(info->user_id);
	if (user) COPY_TEXT(description->job.user, user->pw_name);
	const struct group *group = getgrgid(info->group_id);
	if (group) COPY_TEXT(description->allocation.group, group->gr_name);
	board_advance(&answer->progress, COMPLETE);
}

bool controller_step_timed_out(uint32_t job, uint32_t step) {
	const job_step_info_t *info = load_step(job, step);
	return info && info->time_limit < NO_VAL && info->run_time >= (time_t)info->time_limit * 60;
}
