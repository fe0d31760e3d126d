// SPDX-License-Identifier: GPL-2.0-or-later
// The steps of one job on one node share what they know of the job through its board, a small mapped file. The
// step that outlives the others, extern or else batch, owns it. Every field is written once, so there is no lock.
#pragma once

#include <limits.h>

#include "description.h"

// slurmctld is asked each of these at most once for a job, and only from the job's first node.
enum question { AT_START, AT_FIRST_END, AT_SCRIPT_END, AT_JOB_END, QUESTIONS };

enum progress { OPEN, CLAIMED, WRITTEN, COMPLETE };

struct answer {
	int progress; // It is WRITTEN once all but the names of user and group are there.
	bool step_timed_out;
	_Atomic bool given_up; // The step that asked waits no longer.
	struct description description;
};

struct posting {
	int progress;
	bool from_script; // A step that was started from outside the job knows no array id and no attempt.
	struct job job;
	char memory_path[PATH_MAX], cpu_path[PATH_MAX]; // These are the job's cgroups.
};

struct notices {
	_Atomic bool may_ask, has_extern;
	struct posting posting; // The first step that knows the job's identity makes it.
	struct answer answers[QUESTIONS];
};

struct board {
	struct notices *notices; // This is NULL only for lack of memory.
	bool shared;             // Otherwise no other step sees the notices.
	int owned_file;          // This is negative unless the step owns the board.
	char path[PATH_MAX];
};

// Opens the board of that name in dir. If it has no live owner, a step that may own it makes a new one.
void board_open(struct board *, const char *dir, const char *name, bool may_own);
void board_close(struct board *);

// Returns whether the caller is the first, and so the one to write.
bool board_claim(int *progress);
void board_advance(int *progress, enum progress);
enum progress board_progress(const int *progress);
