// SPDX-License-Identifier: GPL-2.0-or-later
// Records a step from SPANK's hooks alone, beside whichever gatherer Slurm uses. It only reads: it makes no cgroup,
// moves no process, and tells Slurm nothing.
#pragma once

#include "step.h"

void trial_task_forked(struct step *, uint32_t rank, pid_t pid);
void trial_task_exited(struct step *, int local_id, int wait_status);
