// SPDX-License-Identifier: GPL-2.0-or-later
// Declares what spank_acctd.so tells jobacct_gather_acctd.so. Slurm loads both into slurmstepd.
#pragma once

#include "base.h"

// These facts are the same for all steps of one attempt of a job.
struct job {
	char id[32];  // This is the id as sacct shows it: 12, 10_2 or 11+1.
	char run[24]; // This tells apart the jobs that have had the same id.
	int64_t attempt, uid, time_limit_ms;
	char user[128], name[256], account[128], partition[128];
};

struct step_facts {
	struct job job; // This comes from the step's environment, which its user can set.
	char command[256];
	int64_t memory_bytes, job_cpus, step_cpus;
};

// The number in the name changes with the layout of these structures. Two plugins from builds with
// different layouts then ignore each other.
#define HOOKS_SYMBOL acctd_hooks_1
#define HOOKS_NAME "acctd_hooks_1"

struct hooks {
	void (*step_begins)(const struct step_facts *);
	void (*task_exited)(int local_id, int wait_status);
};
