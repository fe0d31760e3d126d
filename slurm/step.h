// SPDX-License-Identifier: GPL-2.0-or-later
// Follows the one step that a slurmstepd runs, and gives it its records. gather.h drives this when acctd is Slurm's
// gatherer, and trial.h when it is not.
#pragma once

#include "attempt.h"
#include "entries.h"
#include "exits.h"
#include "inquiry.h"
#include "link.h"
#include "ticker.h"

struct step {
	pthread_mutex_t *lock; // It guards all the rest, and every function here is called with it held.
	struct settings settings;
	struct identity identity;
	struct inquiry inquiry;
	struct ticker ticker;
	struct tree tree;
	struct link link;
	struct exits exits;
	struct attempt_notice *attempt_notice; // Only a batch step has one.

	struct task *tasks; // They are in the order of their local ids, and none is added after the start.
	size_t count, capacity;

	pid_t pid;
	pthread_t main_thread;
	bool have_facts, begun, started, recordable;
	bool is_trial;
	bool has_adopted; // Some process has joined this extern step.
	int64_t revised_ms, measured_ms;

	// Only gather.c uses these.
	struct energy energy;
	struct shared_cpu shared_cpu;
	struct task *lingering;     // These have ended, but still have processes and an entry in Slurm's list.
	bool have_cpu, have_memory; // These say which of the step's cgroups the plugin must have removed.
	int64_t polled_ms, cpu_short_us;

	size_t exited; // Only trial.c uses this.
};

// These are called in the order in which they are declared.
void step_begin(struct step *);
struct task *step_append_task(struct step *, pid_t pid, uint32_t rank);
void step_start(struct step *); // All tasks are in their cgroups, and are released next.
void step_task_exited(struct step *, int local_id, int wait_status);
void step_end_polling(struct step *); // Slurm kills the leftover processes next.
void step_finish(struct step *);      // Slurm removes the cgroups next.

// Has the daemon watch the step, unless it does already.
void step_watch(struct step *);

// Reads a task's cgroup.
void step_measure(struct step *, struct task *);
bool step_is_populated(const struct step *, const struct task *);
