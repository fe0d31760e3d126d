// SPDX-License-Identifier: GPL-2.0-or-later
#include "trial.h"

#include <unistd.h>

// With SlurmdParameters=contain_spank each hook runs in a child, whose descriptors and threads end with it.
static bool is_contained(const struct step *step) { return getpid() != step->pid; }

void trial_task_forked(struct step *step, uint32_t rank, pid_t pid) {
	if (is_contained(step)) {
		if (step->exited++ == 0) slurm_info("acctd: a trial cannot work with contain_spank; recording nothing");
		return;
	}
	step->is_trial = true;
	bool is_extern = identity_is_extern(&step->identity);
	struct task *task = step->started ? NULL : step_append_task(step, is_extern ? 0 : pid, rank);
	if (!task) return;
	if (!is_extern && !tree_find(&step->tree, pid, &task->dir)) task->dir = (struct task_dir){0};
	if (is_extern || (int64_t)step->count == step->identity.facts.tasks) step_start(step);
}

// Slurm removes the cgroups before SPANK's last hook, so the step is recorded at the exit of its last task.
void trial_task_exited(struct step *step, int local_id, int wait_status) {
	if (!step->started || is_contained(step) || identity_is_extern(&step->identity)) return;
	for (struct task *task = exits_collect(&step->exits, step->tasks, step->count); task; task = task->next_due) {
		task->leftovers = step_is_populated(step, task);
		step_measure(step, task);
	}
	step_task_exited(step, local_id, wait_status);
	if (++step->exited < step->count) return;
	step_end_polling(step);
	step_finish(step);
}
