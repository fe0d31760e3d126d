// SPDX-License-Identifier: GPL-2.0-or-later
// Declares what spank_acctd.so tells jobacct_gather_acctd.so. Both are loaded into slurmstepd.
#pragma once

#include "base.h"

// These facts are the same for all steps of one attempt of a job.
struct job {
	char id[32]; // This is the id as sacct shows it, such as 10_2 or 11+1. It is empty if that is the job's number.
	int64_t attempt, uid, time_limit_ms;
	char user[128], name[256], account[128], partition[128];
};

struct step_facts {
	struct job job; // This comes from the step's environment. An extern step has none, and a batch step no attempt.
	char command[256];
	int64_t memory_bytes, cpus, gpus, tasks; // These are the step's on this node.
	int64_t nodes;                           // The step runs on so many.
	bool on_first_node;                      // The node is the first of the step's.
	bool under_script;                       // srun ran in the job's script or shell, and not outside.
};

// The number in the name changes with the layout of these structures. Two plugins from builds with
// different layouts then ignore each other.
#define HOOKS_SYMBOL acctd_hooks_3
#define HOOKS_NAME "acctd_hooks_3"

struct hooks {
	void (*step_begins)(const struct step_facts *);
	void (*task_forked)(uint32_t rank, pid_t pid); // An extern step calls it once, with pid 0.
	void (*script_starts)(int64_t attempt);        // This is called in the script's process.
	void (*task_exited)(int local_id, int wait_status);
	void (*step_ends)(void);
};
