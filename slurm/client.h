// SPDX-License-Identifier: GPL-2.0-or-later
// One exchange with the daemon, within a deadline. See docs/internals/protocol.md.
#pragma once

#include "json.h"

enum outcome {
	ANSWERED,
	FORGOTTEN, // the daemon does not know the step
	FAILED,    // at once, so trying again is cheap
	TIMED_OUT,
};

struct exchange {
	const char *socket;
	int timeout_ms;
	const struct json *request;
	const struct json *attachment; // optional; travels as a descriptor, so it has no size limit
	void (*row)(void *context, const char *line);
	void *context;

	char id[65];   // of the reply, if it has one
	char why[200]; // of any outcome but ANSWERED
};

enum outcome client_call(struct exchange *);
