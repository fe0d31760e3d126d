// SPDX-License-Identifier: GPL-2.0-or-later
#include "exits.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

static int64_t microseconds(struct timeval time) { return (int64_t)time.tv_sec * 1000000 + time.tv_usec; }

static struct reaped_usage from_rusage(const struct rusage *usage) {
	return (struct reaped_usage){microseconds(usage->ru_utime), microseconds(usage->ru_stime), UNKNOWN, UNKNOWN};
}

// Reads an io file of /proc. Returns its length, which this read has added to our own count of bytes read.
static size_t read_io(int dir, const char *name, struct reaped_usage *usage) {
	char text[512];
	size_t length = read_small(dir, name, text, sizeof text);
	usage->read_bytes = keyed_figure(text, "rchar:");
	usage->write_bytes = keyed_figure(text, "wchar:");
	return length;
}

static void read_process_io(pid_t pid, struct reaped_usage *usage) {
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/io", pid);
	read_io(AT_FDCWD, path, usage);
}

void exits_add_io(void *context, pid_t pid) {
	struct reaped_usage *sum = context, one;
	read_process_io(pid, &one);
	if (one.read_bytes < 0) return;
	sum->read_bytes = or_zero(sum->read_bytes) + one.read_bytes;
	sum->write_bytes = or_zero(sum->write_bytes) + or_zero(one.write_bytes);
}

// A process's I/O counters are those of its live threads plus those of all that it has reaped. So the
// reaped part is the process's counter less its threads'. That is right only if no other thread did I/O
// meanwhile. A second reading of the process's counter checks that, and the result is false if one did.
static bool count_reaped_io(DIR *threads, struct reaped_usage *reaped) {
	struct reaped_usage before, after, thread;
	int64_t own = (int64_t)read_io(AT_FDCWD, "/proc/self/io", &before), read = 0, written = 0;
	int64_t self = syscall(SYS_gettid);
	rewinddir(threads);
	for (struct dirent *entry; (entry = readdir(threads));) {
		char name[NAME_MAX + 8];
		int64_t tid = parse_figure(entry->d_name);
		if (tid < 0) continue;
		snprintf(name, sizeof name, "%s/io", entry->d_name);
		size_t length = read_io(dirfd(threads), name, &thread);
		if (length == 0) return false;
		read += thread.read_bytes - (tid == self ? own : 0);
		written += thread.write_bytes;
		own += (int64_t)length;
	}
	read_io(AT_FDCWD, "/proc/self/io", &after);
	if (before.read_bytes < 0 || after.read_bytes != before.read_bytes + own || after.write_bytes != before.write_bytes)
		return false;
	reaped->read_bytes = before.read_bytes - read;
	reaped->write_bytes = before.write_bytes - written;
	return true;
}

static struct reaped_usage count_reaped_cpu(void) {
	struct rusage usage;
	getrusage(RUSAGE_CHILDREN, &usage);
	return from_rusage(&usage);
}

static struct reaped_usage count_reaped(void) {
	enum { ATTEMPTS = 5 };
	struct reaped_usage reaped = count_reaped_cpu();
	DIR *threads = opendir("/proc/self/task");
	if (!threads) return reaped;
	for (int i = 0; i < ATTEMPTS && !count_reaped_io(threads, &reaped); i++) {}
	closedir(threads);
	return reaped;
}

void exits_open(struct exits *exits) {
	*exits = (struct exits){.epoll = epoll_create1(EPOLL_CLOEXEC), .reaped = count_reaped()};
}

void exits_follow(struct exits *exits, struct task *task) {
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = task};
	task->pidfd = (int)syscall(SYS_pidfd_open, task->pid, 0);
	if (task->pidfd < 0 || epoll_ctl(exits->epoll, EPOLL_CTL_ADD, task->pidfd, &event) != 0) exits->scan = true;
}

static void unfollow(struct exits *exits, struct task *task) {
	if (task->pidfd < 0) return;
	epoll_ctl(exits->epoll, EPOLL_CTL_DEL, task->pidfd, NULL);
	close(task->pidfd);
	task->pidfd = -1;
}

void exits_close(struct exits *exits, struct task *tasks, size_t count) {
	for (size_t i = 0; i < count; i++) unfollow(exits, &tasks[i]);
	if (exits->epoll >= 0) close(exits->epoll);
	exits->epoll = -1;
}

enum process_state { ALIVE, ZOMBIE, REAPED };

// Only the system call, not its wrapper, gives the usage of a zombie without reaping it.
static enum process_state state_of(pid_t pid, siginfo_t *info, struct rusage *usage) {
	info->si_pid = 0;
	if (syscall(SYS_waitid, P_PID, pid, info, WEXITED | WNOHANG | WNOWAIT, usage) != 0) return REAPED;
	return info->si_pid ? ZOMBIE : ALIVE;
}

// From Linux 6.15 a pidfd keeps the status of a reaped process. This is PIDFD_GET_INFO.
static int status_from_pidfd(int pidfd) {
	enum { INFO_EXIT = 8 };
	struct {
		uint64_t mask, cgroup;
		uint32_t ids[11];
		int32_t status;
	} info = {.mask = INFO_EXIT};
	return ioctl(pidfd, _IOWR(0xff, 11, __typeof__(info)), &info) == 0 && info.mask & INFO_EXIT ? info.status : UNKNOWN;
}

// This is what one call of exits_collect has found. If it finds more than one task already reaped, their
// usage cannot be told apart and stays unknown.
struct ended_tasks {
	struct task *ended;  // This is the list of all of them.
	struct task *reaped; // This is the last one that was already reaped.
	size_t reaped_count;
};

static void check_for_exit(struct exits *exits, struct task *task, struct ended_tasks *found) {
	siginfo_t info;
	struct rusage usage;
	enum process_state state = state_of(task->pid, &info, &usage);
	if (state == ALIVE) return;
	if (state == ZOMBIE) {
		task->wait_status = info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0) : info.si_status;
		task->reaped_usage = from_rusage(&usage);
		read_process_io(task->pid, &task->reaped_usage);
		task->zombie = true;
		task->next_zombie = exits->zombies;
		exits->zombies = task;
	} else {
		if (task->wait_status < 0) task->wait_status = status_from_pidfd(task->pidfd);
		found->reaped = task;
		found->reaped_count++;
	}
	unfollow(exits, task);
	task->ended = true;
	task->end_ms = wall_ms();
	task->next_due = found->ended;
	found->ended = task;
}

static int64_t plus(int64_t a, int64_t b) { return a < 0 || b < 0 ? UNKNOWN : a + b; }
static int64_t minus(int64_t a, int64_t b) { return a < 0 || b < 0 ? UNKNOWN : or_zero(a - b); }

static struct reaped_usage combine(struct reaped_usage a, int64_t (*with)(int64_t, int64_t), struct reaped_usage b) {
	return (struct reaped_usage){with(a.user_us, b.user_us), with(a.system_us, b.system_us),
		with(a.read_bytes, b.read_bytes), with(a.write_bytes, b.write_bytes)};
}

// Adds a task that was read as a zombie to the total, once slurmstepd has reaped it.
static void count_zombie(struct exits *exits, struct task *task) {
	if (task->zombie) exits->reaped = combine(exits->reaped, plus, task->reaped_usage);
	task->zombie = false;
}

static void count_reaped_zombies(struct exits *exits) {
	siginfo_t info;
	for (struct task **slot = &exits->zombies; *slot;) {
		struct task *task = *slot;
		if (task->zombie && state_of(task->pid, &info, NULL) == REAPED) count_zombie(exits, task);
		if (task->zombie) slot = &task->next_zombie;
		else *slot = task->next_zombie;
	}
}

struct task *exits_collect(struct exits *exits, struct task *tasks, size_t count) {
	struct ended_tasks found = {0};
	if (exits->scan) {
		for (size_t i = 0; i < count; i++)
			if (!tasks[i].ended) check_for_exit(exits, &tasks[i], &found);
	} else {
		struct epoll_event events[64];
		// The rounds are limited because a task that a debugger still holds stays ready for ever.
		for (size_t rounds = count / COUNT(events) + 1; rounds > 0; rounds--) {
			int ready = epoll_wait(exits->epoll, events, COUNT(events), 0);
			for (int i = 0; i < ready; i++) check_for_exit(exits, events[i].data.ptr, &found);
			if (ready < (int)COUNT(events)) break;
		}
	}
	if (found.reaped) {
		count_reaped_zombies(exits);
		struct reaped_usage reaped = count_reaped();
		if (found.reaped_count == 1) found.reaped->reaped_usage = combine(reaped, minus, exits->reaped);
		exits->reaped = reaped;
	}
	return found.ended;
}

void exits_after_epilog(struct exits *exits, struct task *task) {
	// A small difference does not mean that an epilog ran. Each figure is rounded separately, and a zombie
	// may still have been running when it was read.
	enum { SLACK_US = 200 };
	count_zombie(exits, task);
	struct reaped_usage cpu = count_reaped_cpu();
	int64_t unexplained = cpu.user_us + cpu.system_us - exits->reaped.user_us - exits->reaped.system_us;
	exits->reaped.user_us = cpu.user_us;
	exits->reaped.system_us = cpu.system_us;
	if (unexplained > SLACK_US) exits->reaped = count_reaped();
}

static bool any_uncollected(const struct exits *exits, const struct task *tasks, size_t count) {
	struct epoll_event event;
	siginfo_t info;
	if (!exits->scan) return epoll_wait(exits->epoll, &event, 1, 0) != 0;
	for (size_t i = 0; i < count; i++)
		if (!tasks[i].ended && state_of(tasks[i].pid, &info, NULL) != ALIVE) return true;
	return false;
}

void exits_recount(struct exits *exits, const struct task *tasks, size_t count) {
	count_reaped_zombies(exits);
	// The new count is dropped if a task has ended meanwhile, because it might include that task's usage.
	struct reaped_usage reaped = count_reaped();
	if (!exits->zombies && !any_uncollected(exits, tasks, count)) exits->reaped = reaped;
}
