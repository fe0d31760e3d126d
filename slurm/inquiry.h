// SPDX-License-Identifier: GPL-2.0-or-later
// Finds out whose step this is and what becomes of its job, with at most four requests to slurmctld for the whole job.
//
// A step's own environment gives its identity, so no task waits for the controller, and all nodes agree without it.
// Only the job's first node asks, for the allocation and the ending. Its steps share the answers through the board.
#pragma once

#include "board.h"
#include "cgroup.h"
#include "identity.h"
#include "isolate.h"
#include "settings.h"

struct inquiry {
	const struct settings *settings;
	struct identity *identity;
	struct board board;
	struct errand errand;
	bool identified; // The job's id, attempt and user are known, and do not change any more.
	int seen;        // This is how far the answers had come at the last update.
};

// Without facts from SPANK, nothing but the controller can identify the step, and this waits for it.
void inquiry_begin(struct inquiry *, const struct settings *, struct identity *, const struct tree *, bool have_facts);

// Completes the identity of a batch step.
void inquiry_take_attempt(struct inquiry *, const struct tree *, int64_t attempt);

// Asks for the job's description unless some step of this node has. It does not wait.
void inquiry_ask(struct inquiry *);

// Brings the identity up to date with the board, and returns whether there was news.
bool inquiry_update(struct inquiry *);

// Asks how the job has ended, if that falls to this step. Returns the state for the step's killed tasks, or NULL.
const char *inquiry_conclude(struct inquiry *, bool killed);

void inquiry_close(struct inquiry *);
