// SPDX-License-Identifier: GPL-2.0-or-later
// The plugin's options, from JobAcctGatherParams and slurmd's environment.
#pragma once

#include <limits.h>

#include "base.h"

struct settings {
	char socket[PATH_MAX], spool[PATH_MAX];
	int timeout_ms;
	bool ask_controller;
	char rejected[128]; // the first option that made no sense; its default stands
};

void settings_read(struct settings *, const char *params);
