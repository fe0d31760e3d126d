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

// These are the names of a task's cgroups in the tree. They are empty until it has one. Before 23.11.1, Slurm's own
// plugins give it two different names.
struct task_dir {
	char memory[24], cpu[24];
};

struct counters {
	int64_t user_us, system_us;
	int64_t rss, cache, swap; // These are current values. Shared memory counts as rss.
	int64_t charged_peak, kernel, major_faults, oom_kills;
};

// Takes the paths, and the names of the task's directories, from the text of /proc/PID/cgroup and
// /proc/self/mountinfo. It fails unless the process is in a task's memory cgroup. On v1, cpu_path stays empty unless
// it is in a task's cpuacct cgroup too.
bool tree_locate(struct tree *, const char *membership, const char *mounts, struct task_dir *);

// Finds the directories of a process's task, and opens the tree if that is yet to be done.
bool tree_find(struct tree *, pid_t pid, struct task_dir *);

// Gives the job's cpuacct cgroup, or an empty path.
void tree_job_cpu_path(const struct tree *, char path[PATH_MAX]);

// Opens a tree in which all of the extern step is one task, given the job's cgroups.
bool tree_open_extern(struct tree *, const char *job_memory_path, const char *job_cpu_path, struct task_dir *);
void tree_close(struct tree *);

// Kernel memory is read only on request, since only an estimate needs it.
struct counters tree_read(const struct tree *, const struct task_dir *, bool with_kernel);

// Calls visit, if there is one, for each process in the task's directory, and returns their number.
size_t tree_processes(const struct tree *, const struct task_dir *, void (*visit)(void *, pid_t), void *context);
