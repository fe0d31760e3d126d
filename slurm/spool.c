// SPDX-License-Identifier: GPL-2.0-or-later
#include "spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "isolate.h"

// No report is written once this little space is left, so that a daemon that never comes back does not
// fill the disk.
enum { RESERVE_BYTES = 16 << 20 };

struct spool_job {
	const char *dir, *name;
	const struct json *report;
	int error;
};

static int open_dir_with_room(const char *path) {
	struct statvfs disk;
	int dir = open_private_dir(path);
	if (dir < 0 || fstatvfs(dir, &disk) != 0) return -1;
	if (disk.f_blocks == 0 || disk.f_bfree * disk.f_frsize >= RESERVE_BYTES) return dir;
	errno = ENOSPC;
	return -1;
}

// Runs in a child, whose exit closes the descriptors.
static void write_report_file(void *state) {
	struct spool_job *job = state;
	char partial[NAME_MAX], whole[NAME_MAX];
	snprintf(partial, sizeof partial, "%s.partial", job->name);
	snprintf(whole, sizeof whole, "%s.json", job->name);
	int dir = open_dir_with_room(job->dir);
	int file = dir < 0 ? -1 : openat(dir, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file < 0 || !write_all(file, job->report->text, job->report->length) ||
		renameat(dir, partial, dir, whole) != 0) {
		job->error = errno;
		if (file >= 0) unlinkat(dir, partial, 0);
		return;
	}
	// The file is renamed before it is synced. If the disk is too slow for the deadline, the report is then
	// still in place, although it may not survive a power failure.
	job->error = 0;
	fsync(file);
	fsync(dir);
}

int spool_write(const char *dir, const char *name, const struct json *report, int timeout_ms) {
	if (report->broken) return ENOMEM;
	struct spool_job job = {.dir = dir, .name = name, .report = report, .error = ETIMEDOUT};
	isolate(write_report_file, &job, sizeof job, timeout_ms);
	return job.error;
}
