// SPDX-License-Identifier: GPL-2.0-or-later
// What a task has used, put together from its cgroup, its exit and the daemon's answers.
#pragma once

#include "cgroup.h"

struct usage {
	struct counters last; // each as last known
	int64_t read_bytes, write_bytes;
	int64_t vmem_peak;
	int64_t rss_low, rss_estimate; // the largest seen, and the best guess without the daemon
	int64_t rss_peak;              // the daemon's, if it answered the last poll
};

struct usage usage_unknown(void);
struct usage usage_none(void); // of a task in which nothing ever ran
void usage_take_counters(struct usage *, const struct counters *);

// Takes in a row of the daemon's reply to watch_poll.
void usage_take_row(struct usage *, const char *line);

int64_t usage_cpu_us(const struct usage *);
int64_t usage_vmem(const struct usage *);
int64_t usage_max_rss(const struct usage *);
