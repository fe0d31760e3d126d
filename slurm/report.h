// SPDX-License-Identifier: GPL-2.0-or-later
// Writes the step's report. That is the document that the daemon gets when the step begins and ends, by socket or
// by spool. See docs/internals/protocol.md.
#pragma once

#include "identity.h"
#include "json.h"
#include "task.h"

struct report {
	const struct identity *identity;
	const struct tree *tree;
	const struct task *tasks;
	size_t count;
	const char *spool;
	int64_t end_ms;    // This is 0 while the step runs.
	bool missed;       // The daemon failed to answer at least once.
	const char *cause; // This says why Slurm killed the step, or is NULL.
};

struct json report_write(const struct report *);
