// SPDX-License-Identifier: GPL-2.0-or-later
// Slurm refuses a gatherer that was built for another version of it, and then no daemon of Slurm starts. So after an
// upgrade without a rebuild, this plugin takes the version of Slurm's own jobacct_gather/cgroup, and hands every call
// on to that. Sites lose acctd's figures in sacct until they rebuild, and no node.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Returns the version of the running Slurm, or built_for if that cannot be found out.
uint32_t stock_load(uint32_t built_for);

// Returns whether the versions differ.
bool stock_stands_in(void);

// Calls a function of Slurm's plugin, if it has it. All take at most three arguments that fit a pointer.
int stock_call(const char *name, uintptr_t first, uintptr_t second, uintptr_t third);
