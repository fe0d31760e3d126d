// SPDX-License-Identifier: GPL-2.0-or-later
#include "isolate.h"

#include <dirent.h>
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
	do {
		int left = (int)or_zero(deadline - monotonic_ms());
		if (poll(&(struct pollfd){.fd = pipe_end, .events = POLLIN}, 1, left) > 0) return true;
	} while (monotonic_ms() < deadline);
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

// slurmstepd's pipes and sockets must close when it closes them. Their numbers stay taken, since Slurm's library
// still writes its log to one.
static void let_go_of_descriptors(int keep) {
	int null = open("/dev/null", O_RDWR);
	DIR *all = opendir("/proc/self/fd");
	if (null < 0 || !all) _exit(1);
	for (struct dirent *entry; (entry = readdir(all));) {
		int fd = (int)parse_figure(entry->d_name);
		if (fd >= 0 && fd != keep && fd != null && fd != dirfd(all)) dup2(null, fd);
	}
	closedir(all);
}

static void run_errand(void (*work)(void *), void *state, int alive) {
	enum { LONGEST_S = 30 };
	sigset_t none;
	sigemptyset(&none);
	signal(SIGALRM, SIG_DFL);
	sigprocmask(SIG_SETMASK, &none, NULL);
	alarm(LONGEST_S);
	let_go_of_descriptors(alive);
	work(state);
	_exit(0);
}

// The process in between exits at once. slurmstepd would take the exit of a child for that of a task.
struct errand errand_start(void (*work)(void *state), void *state) {
	int alive[2];
	pid_t pid = 0;
	if (pipe2(alive, O_CLOEXEC) != 0) return (struct errand){0};
	pid_t between = fork();
	if (between == 0) {
		pid = fork();
		if (pid == 0) run_errand(work, state, alive[1]);
		_exit(!write_all(alive[1], (const char *)&pid, sizeof pid));
	}
	close(alive[1]);
	while (between > 0 && waitpid(between, NULL, 0) < 0 && errno == EINTR) {}
	if (exits_within(alive[0], 0) && read(alive[0], &pid, sizeof pid) == sizeof pid && pid > 0)
		return (struct errand){pid, alive[0]};
	close(alive[0]);
	return (struct errand){0};
}

bool errand_finish(struct errand *errand, int timeout_ms) {
	if (!errand->pid) return true;
	bool ended = exits_within(errand->alive, timeout_ms);
	if (!ended) {
		kill(errand->pid, SIGKILL);
		exits_within(errand->alive, DYING_MS);
	}
	close(errand->alive);
	errand->pid = 0;
	return ended;
}
