// SPDX-License-Identifier: GPL-2.0-or-later
// Tells which tasks have ended, and what they took with them. Slurm polls at each exit without saying
// whose it was, and only after it has reaped the task.
#pragma once

#include "task.h"

struct exits {
	int epoll;
	bool scan;            // some task has no pidfd, as before Linux 5.3
	struct bill reaped;   // of all slurmstepd's children, at the last count
	struct task *zombies; // billed, but perhaps not yet in that count
};

// Call it while the tasks still wait to start.
void exits_open(struct exits *);
void exits_follow(struct exits *, struct task *);
void exits_close(struct exits *, struct task *tasks, size_t count);

// Marks the tasks that have ended since the last call, and returns them, linked by next_due.
// Only the thread that reaps may call it.
struct task *exits_collect(struct exits *, struct task *tasks, size_t count);

// Both write off what belongs to no task: an epilog, and threads of slurmstepd that have ended.
// Any thread may call the second.
void exits_after_epilog(struct exits *, struct task *);
void exits_recount(struct exits *);

// Adds the I/O of a live process to the struct bill at context.
void exits_add_io(void *context, pid_t pid);
