// SPDX-License-Identifier: GPL-2.0-or-later
// Slurm tells a batch step which attempt of its job it is only in the script's own process, just before the exec.
// That process passes it back to slurmstepd through shared memory, and waits until the daemon watches it.
#pragma once

#include "base.h"

struct attempt_notice {
	_Atomic int64_t attempt; // This is 0 until the script's process has written it.
	_Atomic bool awaited;    // slurmstepd will look at it, and has not done so yet.
};

// Call this before the fork. It returns NULL for lack of memory.
struct attempt_notice *attempt_notice_open(void);
void attempt_notice_close(struct attempt_notice *);

// The script's process calls this.
void attempt_tell(struct attempt_notice *, int64_t attempt, int timeout_ms);
