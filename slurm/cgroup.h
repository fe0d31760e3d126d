// SPDX-License-Identifier: GPL-2.0-or-later
// Finds and reads the cgroups that Slurm made. It creates and moves nothing.
#pragma once

#include <limits.h>

#include "base.h"

// The directories that hold a step's task_N. On cgroup v2 there is only the first.
struct tree {
	bool unified;
	char memory_path[PATH_MAX], cpu_path[PATH_MAX], job_path[PATH_MAX];
	int memory, cpu;
};

struct counters {
	int64_t user_us, system_us;
	int64_t rss, cache, swap; // now; shared memory counts as rss
	int64_t charged_peak, kernel, major_faults, oom_kills;
};

// Takes the paths from the text of /proc/PID/cgroup and /proc/self/mountinfo.
bool tree_locate(struct tree *, const char *membership, const char *mounts, const char *task_dir);

// Locates and opens the tree of a process that is in its task directory.
bool tree_open(struct tree *, pid_t pid, const char *task_dir);
void tree_close(struct tree *);

// Kernel memory is read only on request, since only an estimate needs it.
struct counters tree_read(const struct tree *, const char *task_dir, bool with_kernel);

// Calls visit, if there is one, for each process in the task's directory, and returns their number.
size_t tree_processes(const struct tree *, const char *task_dir, void (*visit)(void *, pid_t), void *context);
