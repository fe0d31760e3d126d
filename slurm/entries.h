// SPDX-License-Identifier: GPL-2.0-or-later
// Writes figures into the entries of Slurm's task list, from where they reach sacct and sstat.
#pragma once

#include "abi.h"
#include "task.h"

// Returns the entry of a process, or NULL. Slurm removes entries between polls, so never keep the result.
struct entry *entry_find(struct xlist *list, pid_t pid);

// Returns whether the site counts anything beyond Slurm's built-in TRES.
bool entry_has_site_tres(struct xlist *list);

// Fills in memory, CPU, pages and disk.
void entry_fill(struct entry *, const struct task *);

// Fills in what Slurm's filesystem, interconnect and GPU plugins count.
void entry_fill_from_plugins(struct entry *, const struct task *, const struct tree *);

// Energy is measured for the whole node, and Slurm adds up the entries. Only one entry of a step, the
// holder, may therefore have it.
struct energy {
	bool has_holder;
	pid_t holder;
	int64_t max_watts;
};

// Takes the energy off its last holder, and puts a new reading on entry, unless that is NULL.
void energy_move(struct energy *, struct xlist *list, struct entry *entry);

// The processes adopted into an extern step share a cgroup, yet Slurm adds up their entries' CPU
// times. So only one entry, the holder, has any CPU time: the cgroup's total, less what Slurm has already
// counted from earlier holders whose entries it has removed.
struct shared_cpu {
	pid_t holder;
	int64_t held[2], counted[2]; // Each has the user and the system time, in microseconds.
};

void shared_cpu_assign(struct shared_cpu *, struct xlist *list, const struct usage *);
