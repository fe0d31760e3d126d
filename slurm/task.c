// SPDX-License-Identifier: GPL-2.0-or-later
#include "task.h"

enum { SECOND_US = 1000000 };

static int64_t nearest_seconds(int64_t us) { return (or_zero(us) + SECOND_US / 2) / SECOND_US; }

void task_round_cpu(struct task *task, int64_t *step_short_us) {
	const struct counters *cgroup = &task->usage.last;
	const struct reaped_usage *waited = &task->reaped_usage;
	*step_short_us -= task->seconds.short_us;
	task->seconds = (struct seconds){or_zero(cgroup->user_us) / SECOND_US, or_zero(cgroup->system_us) / SECOND_US, 0};
	if (waited->user_us < 0 || cgroup->user_us < 0) return;

	// The cgroup and wait4 divide the time between user and system differently, so their totals are compared.
	int64_t missing_us = usage_cpu_us(&task->usage) - waited->user_us - waited->system_us;
	int64_t extra = nearest_seconds(missing_us + *step_short_us);
	int64_t extra_system = smaller(extra, nearest_seconds(cgroup->system_us - waited->system_us));
	task->seconds = (struct seconds){waited->user_us / SECOND_US + extra - extra_system,
		waited->system_us / SECOND_US + extra_system, missing_us - extra * SECOND_US};
	*step_short_us += task->seconds.short_us;
}
