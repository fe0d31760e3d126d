// SPDX-License-Identifier: GPL-2.0-or-later
#include "base.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int64_t clock_ms(clockid_t clock) {
	struct timespec now;
	clock_gettime(clock, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t wall_ms(void) { return clock_ms(CLOCK_REALTIME); }
int64_t monotonic_ms(void) { return clock_ms(CLOCK_MONOTONIC); }

void copy_text(char *to, size_t size, const char *text) {
	size_t length = 0;
	for (; text && text[length] && length < size - 1; length++) to[length] = text[length];
	to[length] = '\0';
}

int64_t parse_figure(const char *text) {
	if (!text || *text < '0' || *text > '9') return UNKNOWN;
	int64_t figure = 0;
	for (; *text >= '0' && *text <= '9'; text++)
		if (__builtin_mul_overflow(figure, 10, &figure) || __builtin_add_overflow(figure, *text - '0', &figure))
			return UNKNOWN;
	return figure;
}

int64_t keyed_figure(const char *text, const char *key) {
	size_t length = strlen(key);
	for (const char *at = text; (at = strstr(at, key)); at += length)
		if ((at == text || at[-1] == '\n') && at[length] == ' ') return parse_figure(at + length + 1);
	return UNKNOWN;
}

size_t read_small(int dir, const char *name, char *text, size_t size) {
	ssize_t length = 0;
	int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
	if (fd >= 0) {
		length = or_zero(read(fd, text, size - 1));
		close(fd);
	}
	text[length] = '\0';
	return (size_t)length;
}

bool write_all(int fd, const char *bytes, size_t length) {
	while (length > 0) {
		ssize_t written = write(fd, bytes, length);
		if (written < 0 && errno == EINTR) continue;
		if (written <= 0) return false;
		bytes += written;
		length -= (size_t)written;
	}
	return true;
}

int open_private_dir(const char *path) {
	char parent[PATH_MAX];
	COPY_TEXT(parent, path);
	for (char *slash = parent; (slash = strchr(slash + 1, '/')) && slash[1]; *slash = '/') {
		*slash = '\0';
		mkdir(parent, 0755);
	}
	if (mkdir(path, 0700) != 0 && errno != EEXIST) return -1;

	struct stat status;
	int dir = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (dir < 0) return -1;
	if (fstat(dir, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH))) return dir;
	close(dir);
	errno = EPERM;
	return -1;
}

bool path_beside(const void *address, const char *name, char path[PATH_MAX]) {
	Dl_info object;
	const char *slash = dladdr(address, &object) && object.dli_fname ? strrchr(object.dli_fname, '/') : NULL;
	return slash && snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - object.dli_fname), object.dli_fname, name) < PATH_MAX;
}
