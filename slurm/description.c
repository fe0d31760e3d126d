// SPDX-License-Identifier: GPL-2.0-or-later
#include "description.h"

#include <stdlib.h>
#include <string.h>

static const char *next_item(const char *item) {
	const char *comma = strchr(item, ',');
	return comma ? comma + 1 : NULL;
}

int64_t tres_amount(const char *list, const char *name) {
	size_t length = strlen(name);
	for (const char *item = list; item; item = next_item(item)) {
		if (strncmp(item, name, length) != 0 || item[length] != '=') continue;
		char *unit;
		const char units[] = "KMGTP";
		double amount = strtod(item + length + 1, &unit);
		const char *prefix = *unit ? strchr(units, *unit) : NULL;
		if (prefix) amount *= (double)(1024LL << (10 * (prefix - units)));
		return amount >= 0 && amount < 9e18 ? (int64_t)amount : UNKNOWN;
	}
	return UNKNOWN;
}

int64_t gres_gpus(const char *list) {
	int64_t gpus = 0;
	for (const char *item = list; item; item = next_item(item)) {
		if (strncmp(item, "gpu:", 4) != 0) continue;
		const char *count = memrchr(item, ':', strcspn(item, ",("));
		gpus += smaller(or_zero(parse_figure(count + 1)), INT32_MAX);
	}
	return gpus;
}

const char *ending_cause(const struct ending *ending) {
	static const char *const causes[][2] = {
		{"CANCELLED", "CANCELLED"}, {"PREEMPTED", "CANCELLED"}, {"TIMEOUT", "TIMEOUT"}, {"DEADLINE", "TIMEOUT"},
		{"NODE_FAIL", "NODE_FAIL"}, {"BOOT_FAIL", "NODE_FAIL"}, {"REQUEUED", "REQUEUED"},
	};
	for (size_t i = 0; i < COUNT(causes); i++)
		if (strcmp(ending->state, causes[i][0]) == 0) return causes[i][1];
	return NULL;
}
