// SPDX-License-Identifier: GPL-2.0-or-later
// Writes JSON, and reads keys from the daemon's flat replies.
#pragma once

#include "base.h"

// This is a text that grows. After a failed allocation it is broken, and nothing more is appended.
struct json {
	char *text;
	size_t length, capacity;
	bool broken;
};

void json_free(struct json *);
void json_raw(struct json *, const char *text);

// These add a comma where one is due. A NULL key makes an array's element. What is unknown or empty
// is left out.
void json_open(struct json *, const char *key, const char *bracket);
void json_figure(struct json *, const char *key, int64_t figure);
void json_text(struct json *, const char *key, const char *text);
void json_time(struct json *, const char *key, int64_t unix_ms);
void json_flag(struct json *, const char *key, bool set);

int64_t json_get_figure(const char *line, const char *key);

// Copies a string, with a question mark for anything that is not printable ASCII.
void json_get_text(const char *line, const char *key, char *to, size_t size);
