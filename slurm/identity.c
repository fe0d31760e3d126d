// SPDX-License-Identifier: GPL-2.0-or-later
#include "identity.h"

#include <stdio.h>
#include <string.h>

bool identity_parse_title(struct identity *identity, const char *title) {
	const char *job = strchr(title, '['), *dot = job ? strchr(job, '.') : NULL;
	int64_t number = job ? parse_figure(job + 1) : UNKNOWN;
	if (!dot || number <= 0 || number > UINT32_MAX) return false;
	identity->job_number = (uint32_t)number;
	return sscanf(dot, ".%31[a-z0-9+]", identity->step) == 1;
}

bool identity_is_numbered(const struct identity *identity) { return parse_figure(identity->step) >= 0; }
bool identity_is_extern(const struct identity *identity) { return strcmp(identity->step, "extern") == 0; }
bool identity_is_script(const struct identity *identity) {
	return !identity_is_numbered(identity) && !identity_is_extern(identity);
}
