// SPDX-License-Identifier: GPL-2.0-or-later
// Says which step this slurmstepd runs, and for whom.
#pragma once

#include "description.h"

struct identity {
	uint32_t job_number;
	char step[32]; // Examples are 0, 0+1, batch, extern and interactive.
	char cluster[128], node[128];
	int64_t start_ms; // All tasks have this start, because Slurm releases them together.
	struct step_facts facts;
	struct description description; // This is all zero unless slurmctld has answered on this node.
	int64_t suspended_ms;           // This is the time for which Slurm had the step suspended, up to its last resumption.
	int64_t suspended_since_ms;     // This is 0 unless it is suspended now.
};

// Takes the job and step from slurmstepd's process title, such as "slurmstepd: [12.batch]".
bool identity_parse_title(struct identity *, const char *title);

bool identity_is_numbered(const struct identity *);
bool identity_is_extern(const struct identity *);
bool identity_is_script(const struct identity *); // It is the batch or the interactive step.
