// SPDX-License-Identifier: GPL-2.0-or-later
#include "isolate.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DYING_MS = 100 };

// The pipe closes when the child exits.
static bool exits_within(int pipe_end, int timeout_ms) {
	int64_t deadline = monotonic_ms() + timeout_ms;
	for (int64_t left; (left = deadline - monotonic_ms()) > 0;)
		if (poll(&(struct pollfd){.fd = pipe_end, .events = POLLIN}, 1, (int)left) > 0) return true;
	return false;
}

static void run_child(void (*work)(void *), void *state) {
	// Slurm's library reports on stderr, which belongs to the job.
	int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (null >= 0) dup2(null, STDERR_FILENO);
	work(state);
	_exit(0);
}

void isolate(void (*work)(void *state), void *state, size_t size, int timeout_ms) {
	int alive[2];
	void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED) return;
	if (pipe2(alive, O_CLOEXEC) == 0) {
		memcpy(shared, state, size);
		pid_t child = fork();
		if (child == 0) run_child(work, shared);
		close(alive[1]);
		if (child > 0) {
			bool gone = exits_within(alive[0], timeout_ms);
			if (!gone) kill(child, SIGKILL);
			// A child that is stuck in the kernel is left behind.
			if (gone || exits_within(alive[0], DYING_MS))
				while (waitpid(child, NULL, 0) < 0 && errno == EINTR) {}
			memcpy(state, shared, size);
		}
		close(alive[0]);
	}
	munmap(shared, size);
}
