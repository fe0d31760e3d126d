// SPDX-License-Identifier: GPL-2.0-or-later
// The step's report: the document that the daemon gets when the step begins and ends, by socket or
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
	int64_t end_ms;    // 0 while the step runs
	bool missed;       // the daemon failed to answer at some time
	const char *cause; // why Slurm killed it, if it did
};

struct json report_write(const struct report *);
