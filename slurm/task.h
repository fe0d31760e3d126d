// SPDX-License-Identifier: GPL-2.0-or-later
// One rank of the step.
#pragma once

#include "usage.h"

// What a process and the children that it waited for have used, as its parent learns it.
struct bill {
	int64_t user_us, system_us, read_bytes, write_bytes;
};

// A task's series in Slurm's profile plugin, and its last point.
struct series {
	int dataset; // negative until created
	int64_t at_ms, cpu_us, read_bytes, write_bytes;
};

// The whole seconds of CPU time that Slurm is told, and by how much its sum will then fall short.
struct seconds {
	int64_t user, system, short_us;
};

struct task {
	uint32_t rank;
	pid_t pid; // 0 for an extern step that has no process of its own
	int pidfd;
	char dir[24]; // empty until it has a cgroup
	int64_t end_ms;
	bool ended, zombie, leftovers;
	bool stale; // its cgroup was in use after its last poll
	int wait_status;
	struct bill bill;
	struct usage usage;
	struct seconds seconds;
	struct series series;
	struct task *next_due, *next_zombie, *next_lingering;
};

// Slurm takes the fraction of a second from wait4, which omits orphans. This picks the whole seconds
// that bring the step's sum closest to the truth; *step_short_us carries the rest to the next task.
void task_round_cpu(struct task *, int64_t *step_short_us);
