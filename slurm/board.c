// SPDX-License-Identifier: GPL-2.0-or-later
#include "board.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct notices *map(int file) {
	int flags = file < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED;
	void *mapped = mmap(NULL, sizeof(struct notices), PROT_READ | PROT_WRITE, flags, file, 0);
	return mapped == MAP_FAILED ? NULL : mapped;
}

// The owner holds a lock on the file, which ends with its process. The size tells the boards of other builds apart.
static struct notices *join(int dir, const char *name) {
	struct stat status;
	struct flock lock = {.l_type = F_WRLCK};
	int file = openat(dir, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	if (file < 0) return NULL;
	bool usable = fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK && fstat(file, &status) == 0 &&
		status.st_size == sizeof(struct notices);
	struct notices *notices = usable ? map(file) : NULL;
	close(file);
	return notices;
}

// The space is allocated first, because a write to a mapping on a full disk would end the process.
static void create(struct board *board, int dir, const char *name) {
	unlinkat(dir, name, 0);
	int file = openat(dir, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file < 0) return;
	if (posix_fallocate(file, 0, sizeof(struct notices)) == 0 && fcntl(file, F_SETLK, &(struct flock){.l_type = F_RDLCK}) == 0)
		board->notices = map(file);
	if (board->notices) {
		board->owned_file = file;
		return;
	}
	unlinkat(dir, name, 0);
	close(file);
}

void board_open(struct board *board, const char *dir_path, const char *name, bool may_own) {
	*board = (struct board){.owned_file = -1};
	bool fits = snprintf(board->path, sizeof board->path, "%s/%s", dir_path, name) < PATH_MAX;
	int dir = fits ? open_private_dir(dir_path) : -1;
	if (dir >= 0) {
		board->notices = join(dir, name);
		if (!board->notices && may_own) create(board, dir, name);
		close(dir);
	}
	board->shared = board->notices != NULL;
	if (!board->shared) board->notices = map(-1);
}

void board_close(struct board *board) {
	if (!board->notices) return;
	munmap(board->notices, sizeof *board->notices);
	board->notices = NULL;
	if (board->owned_file < 0) return;
	unlink(board->path);
	close(board->owned_file);
}

bool board_claim(int *progress) {
	int open = OPEN;
	return __atomic_compare_exchange_n(progress, &open, CLAIMED, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

void board_advance(int *progress, enum progress to) { __atomic_store_n(progress, (int)to, __ATOMIC_SEQ_CST); }

enum progress board_progress(const int *progress) { return (enum progress)__atomic_load_n(progress, __ATOMIC_SEQ_CST); }
