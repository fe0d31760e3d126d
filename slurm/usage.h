// SPDX-License-Identifier: GPL-2.0-or-later
// Puts together what a task has used, from its cgroup, its exit and the daemon's answers. The comment in
// plugin.c says why the plugin has its own estimate of peak memory.
#pragma once

#include "cgroup.h"

struct usage {
	struct counters last; // Each counter has its last known value.
	int64_t read_bytes, write_bytes;
	int64_t vmem_peak;
	int64_t rss_low;      // This is the largest RSS that was seen, so the peak is no lower.
	int64_t rss_estimate; // This is the plugin's own estimate of the peak.
	int64_t rss_peak;     // This is the daemon's peak, if it answered the last poll.
};

struct usage usage_unknown(void);
struct usage usage_none(void); // Returns the usage of a task in which nothing ever ran.

// Fills in what is unknown with zeros, if the cgroup never held enough memory for a user's process.
void usage_take_as_unused(struct usage *);

void usage_take_counters(struct usage *, const struct counters *);

// Takes in a row of the daemon's reply to watch_poll.
void usage_take_row(struct usage *, const char *line);

int64_t usage_cpu_us(const struct usage *);
int64_t usage_vmem(const struct usage *);
int64_t usage_max_rss(const struct usage *);
