// SPDX-License-Identifier: GPL-2.0-or-later
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "exits.h"

TEST(an_empty_reading_keeps_the_last_figures) {
	struct usage usage = usage_unknown();
	struct counters none = usage.last;
	CHECK(usage_max_rss(&usage) == UNKNOWN && usage_cpu_us(&usage) == UNKNOWN && usage_vmem(&usage) == UNKNOWN);
	usage_take_counters(&usage,
		&(struct counters){.user_us = 5, .system_us = 2, .rss = 60, .cache = 10, .charged_peak = 103, .kernel = 3});
	CHECK(usage_max_rss(&usage) == 90 && usage.rss_low == 60);
	usage_take_counters(&usage, &none);
	usage_take_counters(&usage, &(struct counters){0});
	CHECK(usage_max_rss(&usage) == 90 && usage_cpu_us(&usage) == 7 && usage.last.charged_peak == 103);
	// Cache that comes after the peak does not take from it.
	usage_take_counters(&usage, &(struct counters){.cache = 300, .charged_peak = 310});
	CHECK(usage_max_rss(&usage) == 90 && usage.vmem_peak == 310);
}

TEST(orphans_cpu_time_is_rounded_over_the_step) {
	int64_t short_us = 0, slurms_sum = 0;
	for (int rank = 0; rank < 100; rank++) {
		struct task task = {.reaped_usage = {999000, 1000, 0, 0},
			.usage.last = {.user_us = 1399000, .system_us = 1000}};
		task_round_cpu(&task, &short_us);
		task_round_cpu(&task, &short_us); // A task that is polled again must not count twice.
		slurms_sum += (task.seconds.user + task.seconds.system) * 1000000 + 999000 + 1000;
	}
	CHECK(slurms_sum == 140000000);

	struct task just_over = {.reaped_usage = {999000, 0, 0, 0}, .usage.last = {.user_us = 1001000}};
	task_round_cpu(&just_over, &short_us);
	CHECK(just_over.seconds.user == 0);
}

struct child {
	pid_t pid;
	int gate;
};

static struct child fork_writer(size_t bytes, int code) {
	static const char zeros[4096];
	int gate[2];
	char go;
	CHECK(pipe(gate) == 0);
	pid_t pid = fork();
	if (pid == 0) _exit(read(gate[0], &go, 1) == 1 && write_all(open("/dev/null", O_WRONLY), zeros, bytes) ? code : 99);
	close(gate[0]);
	return (struct child){pid, gate[1]};
}

static void finish(struct child child, int options) {
	siginfo_t info;
	CHECK(write(child.gate, "x", 1) == 1 && waitid(P_PID, (id_t)child.pid, &info, WEXITED | options) == 0);
	close(child.gate);
}

static void check_reaped_usage(bool scan) {
	struct exits exits;
	struct task tasks[3] = {0};
	struct child children[3];
	exits_open(&exits);
	for (int i = 0; i < 3; i++) {
		children[i] = fork_writer(1000 * (size_t)(i + 1), i + 1);
		tasks[i] = (struct task){.pid = children[i].pid, .wait_status = UNKNOWN};
		exits_follow(&exits, &tasks[i]);
	}
	exits.scan |= scan;
	CHECK(exits_collect(&exits, tasks, 3) == NULL);

	finish(children[0], 0);
	finish(children[1], WNOWAIT);
	struct task *ended = exits_collect(&exits, tasks, 3);
	CHECK(ended && ended->next_due && !ended->next_due->next_due && !tasks[2].ended);
	CHECK(tasks[0].reaped_usage.write_bytes == 1000 && tasks[0].reaped_usage.read_bytes == 1);
	CHECK(tasks[1].reaped_usage.write_bytes == 2000 && tasks[1].wait_status == W_EXITCODE(2, 0));

	CHECK(waitpid(children[1].pid, NULL, 0) > 0 && exits_collect(&exits, tasks, 3) == NULL);
	finish(fork_writer(4096, 0), 0); // This stands for an epilog.
	if (scan) exits_after_epilog(&exits, &tasks[1]);
	else exits_recount(&exits, tasks, 3);
	finish(children[2], 0);
	CHECK(exits_collect(&exits, tasks, 3) == &tasks[2]);
	CHECK(tasks[2].reaped_usage.write_bytes == 3000);
	exits_close(&exits, tasks, 3);
}

TEST(reaped_tasks_get_their_own_io) { check_reaped_usage(false); }
TEST(exits_are_found_without_pidfds) { check_reaped_usage(true); }
