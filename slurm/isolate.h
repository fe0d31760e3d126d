// SPDX-License-Identifier: GPL-2.0-or-later
// Runs work that could hang or crash in a child process, so that slurmstepd does neither.
#pragma once

#include "base.h"

// Calls work on a copy of the size bytes at state, and copies them back. The child is killed at the
// deadline, and what it had written by then is kept. Call this only from slurmstepd's main thread,
// which otherwise reaps every child.
void isolate(void (*work)(void *state), void *state, size_t size, int timeout_ms);
