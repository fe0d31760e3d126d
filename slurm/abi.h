// SPDX-License-Identifier: GPL-2.0-or-later
// What the plugin must know about slurmstepd beyond Slurm's public headers: the layout of a few
// structures and the functions that slurmstepd exports. To admit a new release, compare each
// declaration with its source and run scripts/test-slurm.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include <slurm/slurm.h>

// SLURM_RELEASE is 2205 for Slurm 22.05.
#define SLURM_RELEASE (SLURM_VERSION_MAJOR(SLURM_VERSION_NUMBER) * 100 + SLURM_VERSION_MINOR(SLURM_VERSION_NUMBER))

#if SLURM_RELEASE != 2205 && SLURM_RELEASE != 2302 && SLURM_RELEASE != 2311 && SLURM_RELEASE != 2405 && \
	SLURM_RELEASE != 2411 && SLURM_RELEASE != 2505 && SLURM_RELEASE != 2511 && SLURM_RELEASE != 2605
#error "acctd does not know the plugin interface of this Slurm release; it knows 22.05 to 26.05"
#endif

// Slurm's task/cgroup plugin attaches each task again, to the directory task_N. From 23.11.1 on, N is
// the task's global rank, and before that its index on the node.
#define TASK_DIR_IS_GLOBAL (SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(23, 11, 1))
#define HAVE_GPU_USAGE (SLURM_RELEASE >= 2302)
#define HAVE_JOB_USAGE (SLURM_RELEASE >= 2605)

struct stepd; // opaque
struct xlist;

struct task_origin {
	uint32_t rank, node;
	struct stepd *stepd;
};

// These arrays hold one direction (in or out) of a task's usage. They are indexed by TRES, which is
// Slurm's word for a resource that it tracks. INFINITE64 means unknown.
struct tres_arrays {
	uint64_t *max, *max_node, *max_task;
	uint64_t *min, *min_node, *min_task;
	uint64_t *total;
};

// This is the start of Slurm's struct jobacctinfo. A poll fills in a list of them, one for each task.
struct entry {
	pid_t pid;
	uint64_t system_s;
	uint32_t system_us;
	uint64_t user_s;
	uint32_t user_us;
	uint32_t cpu_frequency;
	acct_gather_energy_t energy;
	double unused_times[2];
	uint32_t unused_weights[2];
	uint32_t tres_count;
	uint32_t *tres_ids;
	struct xlist *tres_list;
	struct tres_arrays in, out;
};

enum { AT_CPU_MS = 0, AT_MEMORY = 1, AT_ENERGY = 2, AT_DISK = 5, AT_VMEM = 6, AT_PAGES = 7, AT_FIRST_SITE_TRES = 8 };

void *list_find_first(struct xlist *list, int (*match)(void *item, void *key), void *key);
int list_count(struct xlist *list);

enum { CONTROLLER_MEMORY = 2, CONTROLLER_CPUACCT = 4 };
int cgroup_g_initialize(int controller);
int cgroup_g_step_create(int controller, struct stepd *stepd);
int cgroup_g_task_addto(int controller, struct stepd *stepd, pid_t pid, uint32_t directory_id);
int cgroup_g_step_destroy(int controller);

#if HAVE_JOB_USAGE
struct job_usage {
	uint64_t peak, user, system, rss, major_faults, vmem;
};
struct job_usage *cgroup_g_job_get_acct_data(void);
void slurm_xfree(void **pointer);
#endif

// Slurm's filesystem, interconnect and GPU plugins fill in one of these for each TRES.
struct tres_counters {
#if SLURM_RELEASE >= 2302
	uint64_t last_time;
#endif
	uint64_t reads, writes, in, out;
};
int acct_gather_filesystem_g_get_data(struct tres_counters *by_tres);
int acct_gather_interconnect_g_get_data(struct tres_counters *by_tres);
int acct_gather_energy_g_get_sum(enum acct_energy_type kind, acct_gather_energy_t *energy);
#if HAVE_GPU_USAGE
int gpu_g_usage_read(pid_t pid, struct tres_counters *by_tres);
void gpu_get_tres_pos(int *memory, int *utilization);
#endif

struct profile_column {
	const char *name;
	enum { COLUMN_END, COLUMN_UINT64, COLUMN_DOUBLE } type;
};
int acct_gather_profile_g_get(enum acct_gather_profile_info what, void *value);
bool acct_gather_profile_g_is_active(uint32_t kind);
int64_t acct_gather_profile_g_create_group(const char *name);
int acct_gather_profile_g_create_dataset(const char *name, int64_t group, struct profile_column *columns);
int acct_gather_profile_g_add_sample_data(int dataset, void *values, time_t when);

void jobacct_gather_handle_mem_limit(uint64_t rss, uint64_t vmem);

bool acct_gather_suspend_test(void); // Returns whether the step is suspended.

extern slurm_conf_t slurm_conf;

// The plugin logs at the level info, which goes only to slurmd's log. A message at the level error
// would also reach the job's stderr.
void slurm_info(const char *format, ...) __attribute__((format(printf, 1, 2)));
