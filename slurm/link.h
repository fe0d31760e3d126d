// SPDX-License-Identifier: GPL-2.0-or-later
// The step's dealings with the daemon: it has the step watched, asks for figures, and hands in the
// final report. Whatever the daemon does, the step goes on.
#pragma once

#include "report.h"
#include "settings.h"

struct link {
	const struct settings *settings;
	void (*complain)(const char *why); // called for the first failure only
	char id[65];                       // of the step, while the daemon watches it
	int64_t quiet_until_ms;            // a daemon that hangs is not waited for again and again
	bool complained;
};

bool link_is_watched(const struct link *);
void link_watch(struct link *, const struct report *);

// Takes the daemon's figures into the tasks that are linked by next_due, as far as it answers.
void link_poll(struct link *, struct task *due);

// Returns whether the daemon has the records on disk.
bool link_end(struct link *, const struct report *);
