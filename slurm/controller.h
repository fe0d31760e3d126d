// SPDX-License-Identifier: GPL-2.0-or-later
// Makes the requests to slurmctld. Slurm's client calls retry for a long time and may exit the process, so call
// these only in a child process (see isolate.h). That child exits at once, so nothing is freed.
#pragma once

#include "board.h"

// Writes the description of an attempt of a job, which may be UNKNOWN for the present one. It makes one request.
void controller_describe(struct answer *, uint32_t job, int64_t attempt);

// Returns whether a step has reached a time limit of its own. It makes one request.
bool controller_step_timed_out(uint32_t job, uint32_t step);
