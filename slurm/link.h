// SPDX-License-Identifier: GPL-2.0-or-later
// Makes the step's requests to the daemon: to watch the step, to take note of changes, to give its figures, and
// to store its final report. Whatever the daemon does, the step goes on.
#pragma once

#include "report.h"
#include "settings.h"

struct link {
	const struct settings *settings;
	void (*log_failure)(const char *why); // This is called for the first failure only.
	char id[65];                          // This is the step's id while the daemon watches it, and else empty.
	int64_t skip_until_ms;                // After a timeout, requests fail without a wait until this time.
	bool has_failed;
};

bool link_is_watched(const struct link *);
void link_watch(struct link *, const struct report *);

// Tells the daemon what has become known of the job since then.
void link_revise(struct link *, const struct report *);

// Asks the daemon for the figures of the tasks that are linked by next_due, and stores those that it gives.
void link_poll(struct link *, struct task *due);

// Returns whether the daemon has the records on disk.
bool link_end(struct link *, const struct report *);
