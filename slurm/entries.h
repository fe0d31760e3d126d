// SPDX-License-Identifier: GPL-2.0-or-later
// Writes figures into the entries of Slurm's task list, from where they reach sacct and sstat.
#pragma once

#include "abi.h"
#include "task.h"

// The list is Slurm's, and it removes entries between polls: never keep the result.
struct entry *entry_find(struct xlist *list, pid_t pid);

// Whether the site counts anything beyond Slurm's built-in TRES.
bool entry_has_site_tres(struct xlist *list);

// Fills in memory, CPU, pages and disk.
void entry_fill(struct entry *, const struct task *);

// Fills in what Slurm's filesystem, interconnect and GPU plugins count.
void entry_fill_from_plugins(struct entry *, const struct task *, const struct tree *);

// Energy is the node's, so one entry of a step carries it.
struct energy {
	bool carried;
	pid_t carrier;
	int64_t max_watts;
};

// Takes the energy off its last carrier, and puts a new reading on entry, unless that is NULL.
void energy_move(struct energy *, struct xlist *list, struct entry *entry);

// The processes adopted into an extern step share a cgroup, yet Slurm adds up their entries' CPU
// times. So one entry at a time carries whatever no removed entry has taken along.
struct shared_cpu {
	pid_t carrier;
	int64_t carried[2], credited[2]; // user and system microseconds
};

void shared_cpu_assign(struct shared_cpu *, struct xlist *list, const struct usage *);
