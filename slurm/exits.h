// SPDX-License-Identifier: GPL-2.0-or-later
// Tells which tasks have ended, and what their processes used.
//
// Slurm polls at each exit without saying whose it was, and only after it has reaped the task, when the
// task's files in /proc are gone. But the kernel adds a reaped child's CPU time and I/O to its parent's
// totals. So a task's usage is the amount by which slurmstepd's totals have grown since the last count.
// A task that has ended and is still a zombie is read directly.
#pragma once

#include "task.h"

struct exits {
	int epoll;
	bool scan;                  // Some task has no pidfd, as before Linux 5.3, so each task is asked in turn.
	struct reaped_usage reaped; // This is the total of all slurmstepd's reaped children at the last count.
	struct task *zombies;       // These were read directly, and may not be in that total yet.
};

// Call exits_open and exits_follow while the tasks still wait to start.
void exits_open(struct exits *);
void exits_follow(struct exits *, struct task *);
void exits_close(struct exits *, struct task *tasks, size_t count);

// Marks the tasks that have ended since the last call, and returns them, linked by next_due.
// Only the thread that reaps may call it.
struct task *exits_collect(struct exits *, struct task *tasks, size_t count);

// These two count the totals again, so that the next task is not charged with what belongs to no task:
// an epilog, or a thread of slurmstepd that has ended. Any thread may call exits_recount.
void exits_after_epilog(struct exits *, struct task *);
void exits_recount(struct exits *, const struct task *tasks, size_t count);

// Adds the I/O of a live process to the struct reaped_usage at context.
void exits_add_io(void *context, pid_t pid);
