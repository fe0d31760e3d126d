// SPDX-License-Identifier: GPL-2.0-or-later
// Holds what the plugin knows about one task of the step.
#pragma once

#include "usage.h"

// This is what a process and the children that it waited for have used. Its parent learns it by reaping it.
struct reaped_usage {
	int64_t user_us, system_us, read_bytes, write_bytes;
};

// This is a task's series in Slurm's profile plugin, with its last point.
struct series {
	int dataset; // This is negative until the series is created.
	int64_t at_ms, cpu_us, read_bytes, write_bytes;
};

// These are the whole seconds of CPU time that Slurm is told, and by how much its sum will then fall short.
struct seconds {
	int64_t user, system, short_us;
};

struct task {
	uint32_t rank;
	pid_t pid; // This is 0 for an extern step that has no process of its own.
	int pidfd;
	struct task_dir dir;
	int64_t end_ms;
	bool ended, zombie, leftovers;
	bool stale; // The task's cgroup was in use after its last poll.
	int wait_status;
	struct reaped_usage reaped_usage;
	struct usage usage;
	struct seconds seconds;
	struct series series;
	// These link the task into three lists: the tasks that the current poll reads, exits.zombies, and
	// step.lingering.
	struct task *next_due, *next_zombie, *next_lingering;
};

// Slurm takes the fraction of a second from wait4, which omits orphans. This picks the whole seconds
// that bring the step's sum closest to the truth; *step_short_us carries the rest to the next task.
void task_round_cpu(struct task *, int64_t *step_short_us);
