// SPDX-License-Identifier: GPL-2.0-or-later
#include "usage.h"

#include "json.h"

struct usage usage_unknown(void) {
	struct counters none = {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
	return (struct usage){none, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
}

struct usage usage_none(void) { return (struct usage){0}; }

static void raise_to(int64_t *figure, int64_t seen) { *figure = larger(*figure, seen); }

void usage_take_as_unused(struct usage *usage) {
	if (usage->last.charged_peak < 0 || usage->last.charged_peak > 1 << 20) return;
	int64_t *figures[] = {&usage->last.user_us, &usage->last.system_us, &usage->read_bytes, &usage->write_bytes};
	for (size_t i = 0; i < COUNT(figures); i++) raise_to(figures[i], 0);
}

void usage_take_counters(struct usage *usage, const struct counters *now) {
	struct counters *last = &usage->last;
	// The kernel's peak includes cache and kernel memory. If it rose since the last poll, the cache
	// at that instant was probably no larger than at either end.
	if (now->charged_peak > last->charged_peak && now->cache >= 0)
		raise_to(&usage->rss_estimate,
			or_zero(now->charged_peak - larger(now->cache, last->cache) - or_zero(now->kernel)));
	raise_to(&usage->rss_low, now->rss);

	// The split between user and system time can shift, but not their sum.
	if (now->user_us >= 0 && now->system_us >= 0 && now->user_us + now->system_us >= usage_cpu_us(usage)) {
		last->user_us = now->user_us;
		last->system_us = now->system_us;
	}
	if (now->rss >= 0) {
		last->rss = now->rss;
		last->cache = now->cache;
		last->swap = now->swap;
	}
	raise_to(&last->charged_peak, now->charged_peak);
	raise_to(&last->major_faults, now->major_faults);
	raise_to(&last->oom_kills, now->oom_kills);
	raise_to(&usage->vmem_peak, larger(usage_vmem(usage), last->charged_peak));
}

void usage_take_row(struct usage *usage, const char *line) {
	usage->rss_peak = json_get_figure(line, "max_rss_bytes");
	raise_to(&usage->rss_low, json_get_figure(line, "max_rss_low_bytes"));
	raise_to(&usage->read_bytes, json_get_figure(line, "read_bytes"));
	raise_to(&usage->write_bytes, json_get_figure(line, "write_bytes"));
}

int64_t usage_cpu_us(const struct usage *usage) {
	return usage->last.user_us < 0 ? UNKNOWN : usage->last.user_us + usage->last.system_us;
}

int64_t usage_vmem(const struct usage *usage) {
	return usage->last.rss < 0 ? UNKNOWN : usage->last.rss + or_zero(usage->last.cache) + or_zero(usage->last.swap);
}

int64_t usage_max_rss(const struct usage *usage) {
	return larger(usage->rss_low, usage->rss_peak >= 0 ? usage->rss_peak : usage->rss_estimate);
}
