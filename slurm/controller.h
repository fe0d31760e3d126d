// SPDX-License-Identifier: GPL-2.0-or-later
// Asks slurmctld what no plugin interface tells: a job's account, attempt and array or heterogeneous
// id, and why its tasks were killed. Call these only from slurmstepd's main thread.
#pragma once

#include "identity.h"

// Replaces identity->facts.job with slurmctld's description, and returns whether there was one. It is
// cached on the job's cgroup, if there is one, so that the job's next steps need not ask.
bool controller_describe_job(struct identity *, const char *job_cgroup, int timeout_ms);

// Returns CANCELLED, TIMEOUT, REQUEUED or NODE_FAIL, or NULL if the job goes on or nobody answered.
const char *controller_why_killed(const struct identity *, int timeout_ms);
