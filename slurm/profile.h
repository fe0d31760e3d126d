// SPDX-License-Identifier: GPL-2.0-or-later
// Feeds Slurm's profile plugin the series that `srun --profile=task` asks for.
#pragma once

#include "entries.h"

void profile_record(struct task *, const struct entry *);
