// SPDX-License-Identifier: GPL-2.0-or-later
// Runs work that could hang or crash in a child process, so that slurmstepd does neither.
#pragma once

#include "base.h"

// Calls work on a copy of the size bytes at state, and copies them back. The child is killed at the
// deadline, and what it had written by then is kept. Call this only from slurmstepd's main thread,
// which otherwise reaps every child.
void isolate(void (*work)(void *state), void *state, size_t size, int timeout_ms);

// An errand is work in a process that nobody has to wait for. It shares only what was mapped as shared.
struct errand {
	pid_t pid; // This is 0 if there is none.
	int alive; // This pipe closes when the process exits.
};

// Starts the work in a process that is no child of slurmstepd, and that ends after half a minute at the latest.
struct errand errand_start(void (*work)(void *state), void *state);

// Waits for the errand up to the timeout, and then kills it. Returns whether it had ended by itself.
bool errand_finish(struct errand *, int timeout_ms);
