// SPDX-License-Identifier: GPL-2.0-or-later
#include "entries.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static int has_pid(void *entry, void *pid) { return ((struct entry *)entry)->pid == *(pid_t *)pid; }

struct entry *entry_find(struct xlist *list, pid_t pid) { return list_find_first(list, has_pid, &pid); }

static int has_site_tres(void *entry, void *unused) {
	(void)unused;
	return ((struct entry *)entry)->tres_count > AT_FIRST_SITE_TRES;
}

bool entry_has_site_tres(struct xlist *list) { return list_find_first(list, has_site_tres, NULL) != NULL; }

// Slurm's min is the smallest peak of any task, so for one task it equals max. The cast turns UNKNOWN
// into INFINITE64, which is Slurm's unknown.
static void put(struct entry *entry, struct tres_arrays *arrays, uint32_t at, int64_t now, int64_t peak) {
	if (at >= entry->tres_count) return;
	arrays->total[at] = (uint64_t)now;
	arrays->max[at] = arrays->min[at] = (uint64_t)peak;
}

static void put_counter(struct entry *entry, struct tres_arrays *arrays, uint32_t at, int64_t count) {
	put(entry, arrays, at, count, count);
}

void entry_fill(struct entry *entry, const struct task *task) {
	const struct usage *usage = &task->usage;
	int64_t cpu_us = usage_cpu_us(usage), max_rss = usage_max_rss(usage), max_vmem = larger(usage->vmem_peak, max_rss);
	put_counter(entry, &entry->in, AT_CPU_MS, cpu_us < 0 ? UNKNOWN : cpu_us / 1000);
	put_counter(entry, &entry->in, AT_PAGES, usage->last.major_faults);
	put_counter(entry, &entry->in, AT_DISK, usage->read_bytes);
	put_counter(entry, &entry->out, AT_DISK, usage->write_bytes);
	entry->user_s = (uint64_t)task->seconds.user;
	entry->system_s = (uint64_t)task->seconds.system;
	// At a task's exit Slurm replaces the current value with the peak, from which it computes averages. It
	// does not do so for an entry without a process, so that entry gets the peak here.
	put(entry, &entry->in, AT_MEMORY, entry->pid ? usage->last.rss : max_rss, max_rss);
	put(entry, &entry->in, AT_VMEM, entry->pid ? usage_vmem(usage) : max_vmem, max_vmem);
}

static void set_unknown(struct tres_counters *by_tres, uint32_t count) {
	for (uint32_t at = 0; at < count; at++)
		by_tres[at] = (struct tres_counters){.reads = INFINITE64, .writes = INFINITE64, .in = INFINITE64,
			.out = INFINITE64};
}

#if HAVE_GPU_USAGE
struct gpu_sum {
	struct tres_counters *sum, *one;
	uint32_t count;
};

static void add_gpu_usage(void *context, pid_t pid) {
	struct gpu_sum *gpu = context;
	set_unknown(gpu->one, gpu->count);
	gpu_g_usage_read(pid, gpu->one);
	for (uint32_t at = AT_FIRST_SITE_TRES; at < gpu->count; at++)
		if (gpu->one[at].in != INFINITE64)
			gpu->sum[at].in = (uint64_t)or_zero((int64_t)gpu->sum[at].in) + gpu->one[at].in;
}

static bool counts_gpus(void) {
	int memory = -1, utilization = -1;
	const char *params = slurm_conf.job_acct_gather_params;
	gpu_get_tres_pos(&memory, &utilization);
	return (memory >= 0 || utilization >= 0) && !(params && strcasestr(params, "DisableGPUAcct"));
}
#endif

static void put_gauge(struct entry *entry, struct tres_arrays *arrays, uint32_t at, uint64_t now) {
	if (now != INFINITE64) put(entry, arrays, at, (int64_t)now, larger((int64_t)arrays->max[at], (int64_t)now));
}

void entry_fill_from_plugins(struct entry *entry, const struct task *task, const struct tree *tree) {
	uint32_t count = entry->tres_count;
	struct tres_counters *by_tres = count > AT_FIRST_SITE_TRES ? calloc(2 * (size_t)count, sizeof *by_tres) : NULL;
	if (!by_tres) return;
	set_unknown(by_tres, count);
	acct_gather_filesystem_g_get_data(by_tres);
	acct_gather_interconnect_g_get_data(by_tres);
#if HAVE_GPU_USAGE
	if ((!task->ended || task->leftovers) && counts_gpus())
		tree_processes(tree, &task->dir, add_gpu_usage, &(struct gpu_sum){by_tres, by_tres + count, count});
#else
	(void)task, (void)tree;
#endif
	for (uint32_t at = AT_FIRST_SITE_TRES; at < count; at++) {
		put_gauge(entry, &entry->in, at, by_tres[at].in);
		put_gauge(entry, &entry->out, at, by_tres[at].out);
	}
	free(by_tres);
}

void energy_move(struct energy *energy, struct xlist *list, struct entry *entry) {
	struct entry *last = energy->has_holder ? entry_find(list, energy->holder) : NULL;
	if (last) {
		last->energy.consumed_energy = 0;
		put_counter(last, &last->in, AT_ENERGY, UNKNOWN);
		put_counter(last, &last->out, AT_ENERGY, UNKNOWN);
	}
	energy->has_holder = entry != NULL;
	if (!entry) return;
	energy->holder = entry->pid;

	// While energy is profiled, it has its own timer, and its last reading is recent enough.
	uint32_t profiled = 0;
	acct_gather_profile_g_get(ACCT_GATHER_PROFILE_RUNNING, &profiled);
	acct_gather_energy_g_get_sum(
		profiled & ACCT_GATHER_PROFILE_ENERGY ? ENERGY_DATA_NODE_ENERGY : ENERGY_DATA_NODE_ENERGY_UP, &entry->energy);
	if (entry->energy.consumed_energy >= NO_VAL64) return;
	energy->max_watts = larger(energy->max_watts, entry->energy.current_watts);
	put_counter(entry, &entry->in, AT_ENERGY, (int64_t)entry->energy.consumed_energy);
	put(entry, &entry->out, AT_ENERGY, entry->energy.current_watts, energy->max_watts);
}

static void set_cpu_time(struct entry *entry, int64_t user_us, int64_t system_us) {
	entry->user_s = (uint64_t)(user_us / 1000000);
	entry->user_us = (uint32_t)(user_us % 1000000);
	entry->system_s = (uint64_t)(system_us / 1000000);
	entry->system_us = (uint32_t)(system_us % 1000000);
}

// Slurm ignores the CPU time of an entry without a process.
static int has_process(void *entry, void *unused) {
	(void)unused;
	return ((struct entry *)entry)->pid > 0;
}

static int has_exited(void *entry, void *unused) {
	return has_process(entry, unused) && kill(((struct entry *)entry)->pid, 0) != 0 && errno == ESRCH;
}

static int clear_cpu_time(void *entry, void *unused) {
	(void)unused;
	set_cpu_time(entry, 0, 0);
	return false;
}

void shared_cpu_assign(struct shared_cpu *cpu, struct xlist *list, const struct usage *usage) {
	int64_t total[2] = {usage->last.user_us, usage->last.system_us};
	bool removed = cpu->holder && !entry_find(list, cpu->holder);
	for (size_t i = 0; i < COUNT(total); i++) {
		if (removed) cpu->counted[i] += cpu->held[i];
		cpu->held[i] = or_zero(total[i] - cpu->counted[i]);
	}
	list_find_first(list, clear_cpu_time, NULL);
	struct entry *entry = list_find_first(list, has_exited, NULL);
	if (!entry) entry = list_find_first(list, has_process, NULL);
	cpu->holder = entry ? entry->pid : 0;
	if (entry) set_cpu_time(entry, cpu->held[0], cpu->held[1]);
}
