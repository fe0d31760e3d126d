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

static struct bill bill_of(const struct rusage *usage) {
	return (struct bill){microseconds(usage->ru_utime), microseconds(usage->ru_stime), UNKNOWN, UNKNOWN};
}

// Returns the bytes that the reading itself added to our own counter.
static size_t read_io(int dir, const char *name, struct bill *bill) {
	char text[512];
	size_t length = read_small(dir, name, text, sizeof text);
	bill->read_bytes = keyed_figure(text, "rchar:");
	bill->write_bytes = keyed_figure(text, "wchar:");
	return length;
}

static void read_process_io(pid_t pid, struct bill *bill) {
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/io", pid);
	read_io(AT_FDCWD, path, bill);
}

void exits_add_io(void *context, pid_t pid) {
	struct bill *sum = context, one;
	read_process_io(pid, &one);
	if (one.read_bytes < 0) return;
	sum->read_bytes = or_zero(sum->read_bytes) + one.read_bytes;
	sum->write_bytes = or_zero(sum->write_bytes) + or_zero(one.write_bytes);
}

// A process's I/O counters are those of its live threads plus those of all that it has reaped. The
// difference holds only if no other thread did I/O in between, which the second reading shows.
static bool count_reaped_io(DIR *threads, struct bill *reaped) {
	struct bill before, after, thread;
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

static struct bill count_reaped_cpu(void) {
	struct rusage usage;
	getrusage(RUSAGE_CHILDREN, &usage);
	return bill_of(&usage);
}

static struct bill count_reaped(void) {
	enum { ATTEMPTS = 5 };
	struct bill reaped = count_reaped_cpu();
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

enum life { ALIVE, ZOMBIE, REAPED };

// Only the system call, not its wrapper, gives the usage of a zombie without reaping it.
static enum life peek(pid_t pid, siginfo_t *info, struct rusage *usage) {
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

struct harvest {
	struct task *ended, *reaped;
	size_t reaped_count;
};

static void examine(struct exits *exits, struct task *task, struct harvest *harvest) {
	siginfo_t info;
	struct rusage usage;
	enum life life = peek(task->pid, &info, &usage);
	if (life == ALIVE) return;
	if (life == ZOMBIE) {
		task->wait_status = info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0) : info.si_status;
		task->bill = bill_of(&usage);
		read_process_io(task->pid, &task->bill);
		task->zombie = true;
		task->next_zombie = exits->zombies;
		exits->zombies = task;
	} else {
		if (task->wait_status < 0) task->wait_status = status_from_pidfd(task->pidfd);
		harvest->reaped = task;
		harvest->reaped_count++;
	}
	unfollow(exits, task);
	task->ended = true;
	task->end_ms = wall_ms();
	task->next_due = harvest->ended;
	harvest->ended = task;
}

static int64_t plus(int64_t a, int64_t b) { return a < 0 || b < 0 ? UNKNOWN : a + b; }
static int64_t minus(int64_t a, int64_t b) { return a < 0 || b < 0 ? UNKNOWN : or_zero(a - b); }

static struct bill combine(struct bill a, int64_t (*with)(int64_t, int64_t), struct bill b) {
	return (struct bill){with(a.user_us, b.user_us), with(a.system_us, b.system_us), with(a.read_bytes, b.read_bytes),
		with(a.write_bytes, b.write_bytes)};
}

static void settle(struct exits *exits, struct task *task) {
	if (task->zombie) exits->reaped = combine(exits->reaped, plus, task->bill);
	task->zombie = false;
}

static void settle_zombies(struct exits *exits) {
	siginfo_t info;
	for (struct task **link = &exits->zombies; *link;) {
		struct task *task = *link;
		if (task->zombie && peek(task->pid, &info, NULL) == REAPED) settle(exits, task);
		if (task->zombie) link = &task->next_zombie;
		else *link = task->next_zombie;
	}
}

struct task *exits_collect(struct exits *exits, struct task *tasks, size_t count) {
	struct harvest harvest = {0};
	if (exits->scan) {
		for (size_t i = 0; i < count; i++)
			if (!tasks[i].ended) examine(exits, &tasks[i], &harvest);
	} else {
		struct epoll_event events[64];
		// A task that a debugger still holds stays ready, and must not keep us here.
		for (size_t rounds = count / COUNT(events) + 1; rounds > 0; rounds--) {
			int ready = epoll_wait(exits->epoll, events, COUNT(events), 0);
			for (int i = 0; i < ready; i++) examine(exits, events[i].data.ptr, &harvest);
			if (ready < (int)COUNT(events)) break;
		}
	}
	if (harvest.reaped) {
		settle_zombies(exits);
		struct bill reaped = count_reaped();
		if (harvest.reaped_count == 1) harvest.reaped->bill = combine(reaped, minus, exits->reaped);
		exits->reaped = reaped;
	}
	return harvest.ended;
}

void exits_after_epilog(struct exits *exits, struct task *task) {
	// Each figure is rounded on its own, and a zombie may still have been leaving the CPU.
	enum { SLACK_US = 200 };
	settle(exits, task);
	struct bill cpu = count_reaped_cpu();
	int64_t unexplained = cpu.user_us + cpu.system_us - exits->reaped.user_us - exits->reaped.system_us;
	exits->reaped.user_us = cpu.user_us;
	exits->reaped.system_us = cpu.system_us;
	if (unexplained > SLACK_US) exits->reaped = count_reaped();
}

void exits_recount(struct exits *exits) {
	settle_zombies(exits);
	// A task that ends meanwhile must keep its share.
	struct bill reaped = count_reaped();
	struct epoll_event event;
	if (!exits->zombies && !exits->scan && epoll_wait(exits->epoll, &event, 1, 0) == 0) exits->reaped = reaped;
}
