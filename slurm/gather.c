// SPDX-License-Identifier: GPL-2.0-or-later
#include "gather.h"

#include <inttypes.h>
#include <stdio.h>

#include "profile.h"

// A poll is skipped if the last one is this recent. Before 23.02, one sstat polls once for each task.
enum { FRESH_MS = 200 };

static bool join_cgroup(int controller, bool *created, struct stepd *stepd, pid_t pid, uint32_t directory_id) {
	if (!*created) *created = cgroup_g_initialize(controller) == 0 && cgroup_g_step_create(controller, stepd) == 0;
	return *created && cgroup_g_task_addto(controller, stepd, pid, directory_id) == 0;
}

// Puts a process in the directory that Slurm's task/cgroup plugin uses for its task. That plugin would move
// it out of any other directory, or would not see its OOM kills there.
static bool place_task(struct step *step, struct task *task, pid_t pid, struct stepd *stepd) {
	bool by_rank = TASK_DIR_IS_GLOBAL || identity_is_extern(&step->identity);
	uint32_t id = by_rank ? task->rank : (uint32_t)(task - step->tasks);
	if (!join_cgroup(CONTROLLER_MEMORY, &step->have_memory, stepd, pid, id)) return false;
	snprintf(task->dir.memory, sizeof task->dir.memory, "task_%" PRIu32, id);
	COPY_TEXT(task->dir.cpu, task->dir.memory);
	// On v2 there is one directory for both.
	if (!step->tree.unified && !join_cgroup(CONTROLLER_CPUACCT, &step->have_cpu, stepd, pid, id)) return false;
	return step->tree.memory >= 0 || tree_find(&step->tree, pid, &task->dir);
}

bool gather_add_task(struct step *step, pid_t pid, const struct task_origin *origin) {
	step_begin(step);
	// All the processes that an extern step adopts count as one task.
	struct task *task = NULL;
	if (!step->started) task = step_append_task(step, pid, origin->rank);
	else if (identity_is_extern(&step->identity)) task = step->tasks;
	if (task && step->started) step->has_adopted = true;
	return task && (pid == 0 || place_task(step, task, pid, origin->stepd));
}

static void update(struct step *step, struct xlist *list, struct task *due, bool profile) {
	link_poll(&step->link, due);
	for (struct task *task = due; task; task = task->next_due) {
		step_measure(step, task);
		struct entry *entry = entry_find(list, task->pid);
		if (!entry) continue;
		task_round_cpu(task, &step->cpu_short_us);
		entry_fill(entry, task);
		entry_fill_from_plugins(entry, task, &step->tree);
		if (profile) profile_record(task, entry);
	}
}

// With srun --wait-for-children a task goes on after its first process.
static struct task *with_lingering(struct step *step, struct xlist *list, struct task *due) {
	for (struct task **slot = &step->lingering; *slot;) {
		struct task *task = *slot;
		if (!entry_find(list, task->pid)) {
			*slot = task->next_lingering;
			continue;
		}
		task->next_due = due;
		due = task;
		slot = &task->next_lingering;
	}
	return due;
}

static int any_entry(void *entry, void *unused) { return (void)entry, (void)unused, true; }

// Reads only the tasks that have ended, so the cost of an exit does not grow with the number of tasks.
static void poll_at_exit(struct step *step, struct xlist *list) {
	struct task *lingering = with_lingering(step, list, NULL);
	struct task *due = exits_collect(&step->exits, step->tasks, step->count);
	struct task **tail = &due;
	bool holder_ended = false;
	for (struct task *task = due; task; tail = &task->next_due, task = task->next_due) {
		holder_ended |= task->pid == step->energy.holder;
		task->leftovers = step_is_populated(step, task);
		if (!task->leftovers) continue;
		task->next_lingering = step->lingering;
		step->lingering = task;
	}
	*tail = lingering;
	update(step, list, due, true);
	if (list_count(list) == 1) energy_move(&step->energy, list, list_find_first(list, any_entry, NULL));
	else if (holder_ended) energy_move(&step->energy, list, NULL);
}

static void enforce_limits(const struct task *tasks) {
	uint64_t rss = 0, vmem = 0;
	for (const struct task *task = tasks; task; task = task->next_due) {
		rss += (uint64_t)or_zero(task->usage.last.rss);
		vmem += (uint64_t)or_zero(usage_vmem(&task->usage));
	}
	if (slurm_conf.job_acct_oom_kill) jobacct_gather_handle_mem_limit(rss, vmem);
}

static void poll_all(struct step *step, struct xlist *list, bool profile) {
	struct task *due = NULL;
	for (size_t i = step->count; i-- > 0;) {
		if (step->tasks[i].ended) continue;
		step->tasks[i].next_due = due;
		due = &step->tasks[i];
	}
	if (due) energy_move(&step->energy, list, entry_find(list, due->pid));
	due = with_lingering(step, list, due);
	step_watch(step); // A daemon that was down may be back.
	update(step, list, due, profile);
	enforce_limits(due);
	if (identity_is_extern(&step->identity)) shared_cpu_assign(&step->shared_cpu, list, &step->tasks[0].usage);
	else exits_recount(&step->exits, step->tasks, step->count);
}

void gather_poll(struct step *step, struct xlist *list, bool profile) {
	if (step->count == 0) return;
	bool on_main_thread = pthread_equal(pthread_self(), step->main_thread);
	bool first = !step->started;
	if (first && !on_main_thread) return;
	// Slurm polls for the first time once all tasks are placed, and before it releases them.
	if (first) step_start(step);

	if (!profile && monotonic_ms() - step->polled_ms < FRESH_MS) return;
	if (identity_is_extern(&step->identity) || !on_main_thread) {
		poll_all(step, list, profile);
		step->polled_ms = profile ? 0 : monotonic_ms();
	} else if (!first) {
		poll_at_exit(step, list);
	} else if (acct_gather_profile_g_is_active(ACCT_GATHER_PROFILE_TASK) || entry_has_site_tres(list)) {
		poll_all(step, list, profile); // Series and the counters of other plugins need a first reading.
	} else {
		energy_move(&step->energy, list, entry_find(list, step->tasks[0].pid));
	}
}

void gather_finish(struct step *step) {
	step_finish(step);
	if (step->have_memory) cgroup_g_step_destroy(CONTROLLER_MEMORY);
	if (step->have_cpu) cgroup_g_step_destroy(CONTROLLER_CPUACCT);
	step->have_memory = step->have_cpu = false;
}
