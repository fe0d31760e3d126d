// SPDX-License-Identifier: GPL-2.0-or-later
// Does the work of Slurm's gatherer: it puts the tasks into their cgroups, and answers Slurm's polls.
#pragma once

#include "step.h"

bool gather_add_task(struct step *, pid_t pid, const struct task_origin *);
void gather_poll(struct step *, struct xlist *list, bool profile);
void gather_finish(struct step *);
