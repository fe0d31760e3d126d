// SPDX-License-Identifier: GPL-2.0-or-later
#include "json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void append(struct json *json, const char *bytes, size_t length) {
	if (json->broken) return;
	if (json->length + length >= json->capacity) {
		size_t capacity = 2 * (json->length + length) + 256;
		char *text = realloc(json->text, capacity);
		if (!text) {
			json->broken = true;
			return;
		}
		json->text = text;
		json->capacity = capacity;
	}
	memcpy(json->text + json->length, bytes, length);
	json->length += length;
	json->text[json->length] = '\0';
}

void json_free(struct json *json) {
	free(json->text);
	*json = (struct json){0};
}

void json_raw(struct json *json, const char *text) { append(json, text, strlen(text)); }

void json_open(struct json *json, const char *key, const char *bracket) {
	if (json->length > 0 && !strchr("{[", json->text[json->length - 1])) json_raw(json, ",");
	if (key) {
		json_raw(json, "\"");
		json_raw(json, key);
		json_raw(json, "\":");
	}
	json_raw(json, bracket);
}

void json_figure(struct json *json, const char *key, int64_t figure) {
	if (figure < 0) return;
	char digits[24];
	snprintf(digits, sizeof digits, "%" PRId64, figure);
	json_open(json, key, digits);
}

void json_text(struct json *json, const char *key, const char *text) {
	if (!text || !*text) return;
	json_open(json, key, "\"");
	for (; *text; text++) {
		char escape[8];
		if ((unsigned char)*text >= ' ' && *text != '"' && *text != '\\') {
			append(json, text, 1);
			continue;
		}
		snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)*text);
		json_raw(json, escape);
	}
	json_raw(json, "\"");
}

void json_time(struct json *json, const char *key, int64_t unix_ms) {
	time_t seconds = unix_ms / 1000;
	struct tm utc;
	char text[64];
	if (unix_ms <= 0 || !gmtime_r(&seconds, &utc)) return;
	size_t length = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &utc);
	snprintf(text + length, sizeof text - length, ".%03dZ", (int)(unix_ms % 1000));
	json_text(json, key, text);
}

void json_flag(struct json *json, const char *key, bool set) {
	if (set) json_open(json, key, "true");
}

// Inside a string every quote follows a backslash, so a quote after { or , opens a key.
static const char *value_of(const char *line, const char *key) {
	size_t length = strlen(key);
	for (const char *at = line; (at = strpbrk(at, "{,")); at++)
		if (at[1] == '"' && strncmp(at + 2, key, length) == 0 && strncmp(at + 2 + length, "\":", 2) == 0)
			return at + length + 4;
	return NULL;
}

int64_t json_get_figure(const char *line, const char *key) { return parse_figure(value_of(line, key)); }

void json_get_text(const char *line, const char *key, char *to, size_t size) {
	const char *at = value_of(line, key);
	size_t length = 0;
	if (at && *at == '"')
		for (at++; *at && *at != '"' && length < size - 1; at++) {
			if (*at == '\\' && (at[1] == '"' || at[1] == '\\')) at++;
			to[length++] = *at >= ' ' && *at <= '~' ? *at : '?';
		}
	to[length] = '\0';
}
