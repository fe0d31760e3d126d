// SPDX-License-Identifier: GPL-2.0-or-later
// Reads the plugin's options, from JobAcctGatherParams and slurmd's environment.
#pragma once

#include <limits.h>

#include "base.h"

struct settings {
	char socket[PATH_MAX], spool[PATH_MAX];
	int timeout_ms;
	bool ask_controller;
	char rejected[128]; // This is the first option that was not valid. Its default is used.
};

void settings_read(struct settings *, const char *params);
