// SPDX-License-Identifier: GPL-2.0-or-later
// Sends one request to the daemon and reads the reply, within a deadline. See docs/internals/protocol.md.
#pragma once

#include "json.h"

enum outcome {
	ANSWERED,
	UNKNOWN_STEP, // The daemon does not know the step.
	FAILED,       // The call failed without a wait, so trying again is cheap.
	TIMED_OUT,
};

struct exchange {
	const char *socket;
	int timeout_ms;
	const struct json *request;
	const struct json *attachment; // This may be NULL. It is sent as a descriptor, so it has no size limit.
	void (*row)(void *context, const char *line);
	void *context;

	char id[65];   // This is the id in the reply, if there is one.
	char why[200]; // This is the reason for any outcome but ANSWERED.
};

enum outcome client_call(struct exchange *);
