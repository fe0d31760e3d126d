// SPDX-License-Identifier: GPL-2.0-or-later
// Finds and reads the cgroups that Slurm made. It creates and moves nothing. The comment in plugin.c
// says why the plugin reads them itself, and why new figures do not belong here.
#pragma once

#include <limits.h>

#include "base.h"

// A tree is the directories that hold a step's task_N cgroups, as paths and as open descriptors. On
// cgroup v2 (unified), the memory directory also has the CPU counters, and the cpu one is unused.
struct tree {
	bool unified;
	char memory_path[PATH_MAX], cpu_path[PATH_MAX], job_path[PATH_MAX];
	int memory, cpu;
};

struct counters {
	int64_t user_us, system_us;
	int64_t rss, cache, swap; // These are current values. Shared memory counts as rss.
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
