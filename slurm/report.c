// SPDX-License-Identifier: GPL-2.0-or-later
#include "report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void write_identity(struct json *json, const struct identity *identity) {
	const struct step_facts *facts = &identity->facts;
	bool numbered = identity_is_numbered(identity);
	char number[16];
	snprintf(number, sizeof number, "%" PRIu32, identity->job_number);
	json_text(json, "cluster", identity->cluster);
	json_text(json, "node", identity->node);
	json_text(json, "job", facts->job.id[0] ? facts->job.id : number);
	json_text(json, "job_raw", number);
	json_text(json, "run", "slurm"); // Nothing else is known on all nodes, and in all attempts.
	json_figure(json, "attempt", facts->job.attempt);
	json_figure(json, "uid", facts->job.uid);
	json_text(json, "step", identity->step);
	json_text(json, "name", numbered ? facts->command : identity->step);
	json_text(json, "job_name", facts->job.name);
	json_text(json, "user", facts->job.user);
	json_text(json, "account", facts->job.account);
	json_text(json, "partition", facts->job.partition);
	json_figure(json, "mem_limit_bytes", facts->memory_bytes);
	json_figure(json, "time_limit_ms", facts->job.time_limit_ms);
	json_figure(json, "cpus", facts->cpus);
	json_time(json, "start", identity->start_ms);
	json_figure(json, "gpus", facts->gpus);
	json_figure(json, "step_nodes", numbered && facts->nodes > 0 ? facts->nodes : UNKNOWN);
	json_figure(json, "suspended_ms", identity->suspended_ms);
	json_time(json, "suspended_since", identity->suspended_since_ms);
}

static void write_description(struct json *json, const struct description *description) {
	const struct allocation *allocation = &description->allocation;
	if (description->has_job) {
		json_figure(json, "gid", allocation->gid);
		json_text(json, "group", allocation->group);
		json_text(json, "qos", allocation->qos);
		json_time(json, "submit", allocation->submit_ms);
		json_time(json, "eligible", allocation->eligible_ms);
		json_time(json, "job_start", allocation->start_ms);
		json_figure(json, "job_nodes", allocation->nodes);
		json_text(json, "job_node_list", allocation->node_list);
		json_figure(json, "job_cpus", allocation->cpus);
		json_figure(json, "job_mem_bytes", allocation->memory_bytes);
		json_figure(json, "job_req_mem_bytes", allocation->requested_memory_bytes);
		json_figure(json, "job_gpus", allocation->gpus);
		json_figure(json, "job_tasks", allocation->tasks);
		json_figure(json, "job_mem_per_cpu_bytes", allocation->memory_per_cpu_bytes);
	}
	if (!description->ending.state[0]) return;
	json_text(json, "job_state", description->ending.state);
	json_time(json, "job_end", description->ending.end_ms);
	json_figure(json, "job_wait_status", description->ending.wait_status);
}

static void write_ending(struct json *json, const struct task *task) {
	const struct usage *usage = &task->usage;
	json_time(json, "end", task->end_ms);
	json_figure(json, "wait_status", task->wait_status);
	json_flag(json, "leftovers", task->leftovers);
	json_figure(json, "waited_user_us", task->reaped_usage.user_us);
	json_figure(json, "waited_system_us", task->reaped_usage.system_us);
	json_figure(json, "waited_read_bytes", task->reaped_usage.read_bytes);
	json_figure(json, "waited_write_bytes", task->reaped_usage.write_bytes);
	json_figure(json, "cpu_user_us", usage->last.user_us);
	json_figure(json, "cpu_system_us", usage->last.system_us);
	json_figure(json, "max_rss_bytes", usage_max_rss(usage));
	json_figure(json, "max_rss_low_bytes", usage->rss_low);
	json_figure(json, "max_charged_bytes", usage->last.charged_peak);
	json_figure(json, "read_bytes", usage->read_bytes);
	json_figure(json, "write_bytes", usage->write_bytes);
	json_figure(json, "major_faults", usage->last.major_faults);
	json_figure(json, "oom_kills", usage->last.oom_kills);
}

struct json report_write(const struct report *report) {
	struct json json = {0};
	json_raw(&json, "{");
	json_figure(&json, "v", 1);
	write_identity(&json, report->identity);
	write_description(&json, &report->identity->description);
	json_time(&json, "end", report->end_ms);
	json_flag(&json, "missed", report->missed);
	json_text(&json, "cause", report->cause);
	json_text(&json, "spool", report->spool);
	if (report->tree->memory >= 0) {
		json_text(&json, "memory_dir", report->tree->memory_path);
		json_text(&json, "cpuacct_dir", report->tree->cpu_path);
		json_text(&json, "job_dir", report->tree->job_path);
	}
	json_open(&json, "tasks", "[");
	for (const struct task *task = report->tasks; task < report->tasks + report->count; task++) {
		json_open(&json, NULL, "{");
		json_figure(&json, "rank", task->rank);
		json_figure(&json, "pid", task->ended || !task->pid ? UNKNOWN : task->pid);
		json_text(&json, "dir", task->dir.memory);
		if (strcmp(task->dir.cpu, task->dir.memory) != 0) json_text(&json, "cpuacct_name", task->dir.cpu);
		if (report->end_ms) write_ending(&json, task);
		json_raw(&json, "}");
	}
	json_raw(&json, "]}\n");
	return json;
}
