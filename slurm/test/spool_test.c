// SPDX-License-Identifier: GPL-2.0-or-later
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "isolate.h"
#include "spool.h"

enum { LONG_TIMEOUT_MS = 60000 };

TEST(the_spool_is_private) {
	struct json report = {0};
	struct stat status;
	char text[16];
	json_raw(&report, "{}\n");
	CHECK(spool_write("new/spool", "1", &report, LONG_TIMEOUT_MS) == 0);
	read_small(AT_FDCWD, "new/spool/1.json", text, sizeof text);
	CHECK_TEXT(text, "{}\n");
	CHECK(stat("new/spool", &status) == 0 && (status.st_mode & 077) == 0);
	CHECK(stat("new/spool/1.json", &status) == 0 && (status.st_mode & 077) == 0);
	CHECK(access("new/spool/1.partial", F_OK) != 0);

	CHECK(symlink("new/spool", "link") == 0 && spool_write("link", "2", &report, LONG_TIMEOUT_MS) == ENOTDIR);
	CHECK(chmod("new/spool", 0777) == 0 && spool_write("new/spool", "2", &report, LONG_TIMEOUT_MS) == EPERM);
	json_free(&report);
}

static void hang(void *state) {
	(void)state;
	for (;;) pause();
}

static void die(void *state) {
	*(int *)state = 1;
	raise(SIGKILL);
}

TEST(isolated_work_cannot_hang_or_kill_us) {
	int state = 0;
	isolate(die, &state, sizeof state, LONG_TIMEOUT_MS);
	CHECK(state == 1 && waitpid(-1, NULL, WNOHANG) < 0);
	isolate(hang, &state, sizeof state, 10);
	while (wait(NULL) > 0) {} // On a busy machine the child may have been slow to die.
}
