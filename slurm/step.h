// SPDX-License-Identifier: GPL-2.0-or-later
// Follows the one step that a slurmstepd runs. Slurm calls the functions in the order in which they are
// declared here.
#pragma once

#include <pthread.h>

#include "entries.h"
#include "exits.h"
#include "link.h"

struct step {
	struct settings settings;
	struct identity identity;
	struct tree tree;
	struct link link;
	struct exits exits;
	struct energy energy;
	struct shared_cpu shared_cpu;

	struct task *tasks; // They are in the order of their local ids, and none is added after the first poll.
	size_t count, capacity;
	struct task *lingering; // These have ended, but still have processes and an entry in Slurm's list.

	pid_t pid;
	pthread_t main_thread;
	bool have_facts, begun, started, recordable;
	bool have_cpu, have_memory; // These say which of the step's cgroups the plugin must have removed.
	int64_t polled_ms, cpu_short_us;
};

bool step_add_task(struct step *, pid_t pid, const struct task_origin *);
void step_poll(struct step *, struct xlist *list, bool profile);
void step_task_exited(struct step *, int local_id, int wait_status);
void step_end_polling(struct step *); // Slurm kills the leftover processes next.
void step_finish(struct step *);      // Slurm removes the cgroups next.
