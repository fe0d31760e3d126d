// SPDX-License-Identifier: GPL-2.0-or-later
#include "settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DEFAULT_TIMEOUT_MS = 500, MAX_TIMEOUT_MS = 60000 };

static const char *env_or(const char *name, const char *fallback) {
	const char *value = getenv(name);
	return value && value[0] == '/' ? value : fallback;
}

static bool set_path(char path[PATH_MAX], const char *value) {
	if (value[0] != '/' || strlen(value) >= PATH_MAX) return false;
	copy_text(path, PATH_MAX, value);
	return true;
}

static const char *after(const char *option, const char *prefix) {
	return strncasecmp(option, prefix, strlen(prefix)) == 0 ? option + strlen(prefix) : NULL;
}

static bool apply(struct settings *settings, const char *option) {
	const char *value = after(option, "acctd_socket=");
	if (value) return set_path(settings->socket, value);
	value = after(option, "acctd_spool=");
	if (value) return set_path(settings->spool, value);
	value = after(option, "acctd_timeout_ms=");
	if (value) {
		int64_t ms = parse_figure(value);
		if (ms < 1 || ms > MAX_TIMEOUT_MS || value[strspn(value, "0123456789")]) return false;
		settings->timeout_ms = (int)ms;
		return true;
	}
	if (strcasecmp(option, "acctd_no_controller") == 0) {
		settings->ask_controller = false;
		return true;
	}
	return !after(option, "acctd"); // Options with other names are Slurm's own.
}

void settings_read(struct settings *settings, const char *params) {
	*settings = (struct settings){.timeout_ms = DEFAULT_TIMEOUT_MS, .ask_controller = true};
	COPY_TEXT(settings->socket, env_or("ACCTD_SOCKET", "/run/acctd/acctd.sock"));
	snprintf(settings->spool, sizeof settings->spool, "%s/slurm-spool", env_or("ACCTD_STATE_DIR", "/var/lib/acctd"));

	char *options = params ? strdup(params) : NULL, *rest = NULL;
	if (!options) return;
	for (char *option = strtok_r(options, ", \t\r", &rest); option; option = strtok_r(NULL, ", \t\r", &rest))
		if (!apply(settings, option) && !settings->rejected[0]) COPY_TEXT(settings->rejected, option);
	free(options);
}
