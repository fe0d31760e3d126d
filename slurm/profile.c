// SPDX-License-Identifier: GPL-2.0-or-later
#include "profile.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

enum { KIB = 1 << 10, MIB = 1 << 20, MAX_COLUMNS = 10 };

// The names, types and order of the columns are those that sh5util and existing dashboards read.
struct row {
	struct profile_column columns[MAX_COLUMNS + 1];
	union {
		uint64_t whole;
		double real;
	} values[MAX_COLUMNS];
	size_t count;
};

static void add_whole(struct row *row, const char *name, int64_t value) {
	row->columns[row->count] = (struct profile_column){name, COLUMN_UINT64};
	row->values[row->count++].whole = (uint64_t)or_zero(value);
}

static void add_real(struct row *row, const char *name, int64_t value, double unit) {
	row->columns[row->count] = (struct profile_column){name, COLUMN_DOUBLE};
	row->values[row->count++].real = unit > 0 ? (double)or_zero(value) / unit : 0;
}

static void add_gpu(struct row *row, const struct entry *entry) {
#if HAVE_GPU_USAGE
	int memory = -1, utilization = -1;
	gpu_get_tres_pos(&memory, &utilization);
	add_whole(row, "GPUMemMB", (uint32_t)memory < entry->tres_count ? (int64_t)entry->in.total[memory] / MIB : 0);
	add_real(row, "GPUUtilization",
		(uint32_t)utilization < entry->tres_count ? (int64_t)entry->in.total[utilization] : 0, 1);
#else
	(void)row, (void)entry;
#endif
}

static int create_dataset(const struct task *task, struct row *row) {
	static int64_t group = -1;
	char name[16];
	if (group == -1) group = acct_gather_profile_g_create_group("Tasks");
	snprintf(name, sizeof name, "%" PRIu32, task->rank);
	return acct_gather_profile_g_create_dataset(name, group, row->columns);
}

void profile_record(struct task *task, const struct entry *entry) {
	if (!acct_gather_profile_g_is_active(ACCT_GATHER_PROFILE_TASK)) return;
	const struct usage *usage = &task->usage;
	struct series now = {task->series.dataset, monotonic_ms(), or_zero(usage_cpu_us(usage)), or_zero(usage->read_bytes),
		or_zero(usage->write_bytes)};
	struct series last = task->series.at_ms ? task->series : now;

	struct row row = {0};
	add_whole(&row, "CPUFrequency", entry->cpu_frequency);
	add_real(&row, "CPUTime", now.cpu_us - last.cpu_us, 1e6);
	add_real(&row, "CPUUtilization", now.cpu_us - last.cpu_us, 10.0 * (double)(now.at_ms - last.at_ms));
	add_gpu(&row, entry);
	add_whole(&row, "RSS", usage->last.rss / KIB);
	add_whole(&row, "VMSize", usage_vmem(usage) / KIB);
	add_whole(&row, "Pages", usage->last.major_faults);
	add_real(&row, "ReadMB", now.read_bytes - last.read_bytes, MIB);
	add_real(&row, "WriteMB", now.write_bytes - last.write_bytes, MIB);

	if (now.dataset < 0) now.dataset = create_dataset(task, &row);
	if (now.dataset >= 0) acct_gather_profile_g_add_sample_data(now.dataset, row.values, time(NULL));
	task->series = now;
}
