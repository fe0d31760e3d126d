// SPDX-License-Identifier: GPL-2.0-or-later
// Holds what slurmctld has said about a job.
#pragma once

#include "hooks.h"

// This is the job on all its nodes.
struct allocation {
	int64_t nodes, cpus, memory_bytes, requested_memory_bytes, gpus, gid;
	int64_t tasks, memory_per_cpu_bytes;
	int64_t submit_ms, eligible_ms, start_ms;
	char group[128], qos[128];
	char node_list[8192]; // This is empty if the list is longer.
};

struct ending {
	char state[24]; // This is Slurm's name for it, and is empty while the job runs.
	int64_t end_ms, wait_status;
};

struct description {
	bool has_job; // A job that was requeued has no allocation any more, and then only its ending is told.
	bool being_preempted; // Its steps have been signalled, and it runs on until its grace time is over.
	struct job job;
	struct allocation allocation;
	struct ending ending;
};

// Returns the amount of a resource in a list such as "cpu=4,mem=1.50G,gres/gpu=2", or UNKNOWN. Memory is in bytes.
int64_t tres_amount(const char *list, const char *name);

// Returns the number of GPUs in a list such as "gpu:a100:2,nic:1".
int64_t gres_gpus(const char *list);

// Returns the state for the tasks that a job's ending has killed, or NULL if it killed none.
const char *ending_cause(const struct ending *);
