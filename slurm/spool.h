// SPDX-License-Identifier: GPL-2.0-or-later
// Leaves a step's report for a daemon that could not take it.
#pragma once

#include "json.h"

// Returns 0 once the report is in the directory under its final name, or else an errno value.
int spool_write(const char *dir, const char *name, const struct json *report, int timeout_ms);
