// SPDX-License-Identifier: GPL-2.0-or-later
#include "step.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spool.h"

enum {
	SPOOL_TIMEOUTS = 4,     // This is a multiple of the timeout in the settings.
	REMIND_MS = 60000,      // A daemon that has restarted has forgotten what changed after the step's start.
	EXTERN_READ_MS = 2000,  // A trial reads the extern step this often, and never at its end.
};

static void log_daemon_failure(const char *why) {
	slurm_info("acctd: no figures from the daemon (%s); using the cgroup's own counters", why);
}

void step_begin(struct step *step) {
	if (step->begun) return;
	step->begun = true;
	step->pid = getpid();
	step->main_thread = pthread_self();
	step->tree.memory = step->tree.cpu = step->exits.epoll = -1;
	step->link = (struct link){.settings = &step->settings, .log_failure = log_daemon_failure};
	settings_read(&step->settings, slurm_conf.job_acct_gather_params);
	if (step->settings.rejected[0])
		slurm_info("acctd: ignoring \"%s\" in JobAcctGatherParams", step->settings.rejected);

	struct identity *identity = &step->identity;
	if (!step->have_facts)
		identity->facts = (struct step_facts){.job = {.attempt = 1, .uid = UNKNOWN, .time_limit_ms = UNKNOWN},
			.memory_bytes = UNKNOWN, .cpus = UNKNOWN, .gpus = UNKNOWN};
	if (identity->facts.job.attempt == UNKNOWN) step->attempt_notice = attempt_notice_open();
	char title[256];
	read_small(AT_FDCWD, "/proc/self/cmdline", title, sizeof title);
	step->recordable = identity_parse_title(identity, title);
	COPY_TEXT(identity->cluster, slurm_conf.cluster_name);
	COPY_TEXT(identity->node, getenv("SLURMD_NODENAME"));
}

struct task *step_append_task(struct step *step, pid_t pid, uint32_t rank) {
	if (step->count == step->capacity) {
		struct task *tasks = reallocarray(step->tasks, 2 * step->capacity + 1, sizeof *tasks);
		if (!tasks) return NULL;
		step->tasks = tasks;
		step->capacity = 2 * step->capacity + 1;
	}
	step->tasks[step->count] = (struct task){.rank = rank, .pid = pid, .pidfd = -1,
		.wait_status = UNKNOWN, .reaped_usage = {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN},
		.usage = usage_unknown(), .series.dataset = -1};
	return &step->tasks[step->count++];
}

static struct report report_of(const struct step *step) {
	return (struct report){.identity = &step->identity, .tree = &step->tree, .tasks = step->tasks,
		.count = step->count, .spool = step->settings.spool};
}

// No hook runs between the end of a trial's extern step and the removal of its cgroups. The daemon would miss its
// final poll, so the plugin reads that step itself.
static bool is_trial_extern(const struct step *step) { return step->is_trial && identity_is_extern(&step->identity); }

void step_watch(struct step *step) {
	if (!step->recordable || link_is_watched(&step->link) || is_trial_extern(step)) return;
	if (!step->inquiry.identified && step->has_adopted) inquiry_ask(&step->inquiry);
	inquiry_update(&step->inquiry);
	struct report report = report_of(step);
	if (step->inquiry.identified && (step->tree.memory >= 0 || step->is_trial)) link_watch(&step->link, &report);
}

// Returns whether Slurm has suspended or resumed the step since the last call.
static bool follow_suspension(struct identity *identity, bool suspended) {
	if (suspended == (identity->suspended_since_ms != 0)) return false;
	if (!suspended) identity->suspended_ms += or_zero(wall_ms() - identity->suspended_since_ms);
	identity->suspended_since_ms = suspended ? wall_ms() : 0;
	return true;
}

static void read_trial_extern(struct step *step) {
	const struct notices *notices = step->inquiry.board.notices;
	if (!notices || board_progress(&notices->posting.progress) < WRITTEN) return;
	if (step->measured_ms && monotonic_ms() - step->measured_ms < EXTERN_READ_MS) return;
	step->measured_ms = monotonic_ms();
	struct task *task = &step->tasks[0];
	if (step->tree.memory < 0) tree_open_extern(&step->tree, notices->posting.memory_path, notices->posting.cpu_path, &task->dir);
	step_measure(step, task);
}

// Returns whether the script's process has yet to tell the attempt.
static bool awaits_attempt(struct step *step) {
	struct attempt_notice *notice = step->attempt_notice;
	if (!notice || !notice->awaited) return false;
	if (!notice->attempt) return true;
	inquiry_take_attempt(&step->inquiry, &step->tree, notice->attempt);
	step_watch(step);
	notice->awaited = false;
	return false;
}

// Passes on to the daemon what has changed while the step runs.
static bool tick(void *context) {
	struct step *step = context;
	if (geteuid() != getuid()) return true; // slurmstepd is acting as the user for a moment.
	if (awaits_attempt(step)) return true;
	bool was_identified = step->inquiry.identified;
	bool news = inquiry_update(&step->inquiry);
	news |= follow_suspension(&step->identity, acct_gather_suspend_test());
	if (is_trial_extern(step)) read_trial_extern(step);

	bool reminder_due = monotonic_ms() - step->revised_ms >= REMIND_MS;
	if (reminder_due) step->revised_ms = monotonic_ms();
	bool has_history = step->identity.description.has_job || step->identity.suspended_ms || step->identity.suspended_since_ms;
	struct report report = report_of(step);
	if (link_is_watched(&step->link)) {
		if (news || (reminder_due && has_history)) link_revise(&step->link, &report);
	} else if (reminder_due || was_identified != step->inquiry.identified) {
		step_watch(step);
	}
	return false;
}

void step_start(struct step *step) {
	step->started = true;
	step->identity.start_ms = wall_ms();
	step->revised_ms = monotonic_ms();
	if (step->recordable) inquiry_begin(&step->inquiry, &step->settings, &step->identity, &step->tree, step->have_facts);
	step->recordable = step->recordable && (step->have_facts || step->inquiry.identified);
	if (!step->recordable)
		slurm_info("acctd: cannot tell whose step this is; only Slurm gets its figures. Is spank_acctd.so loaded?");
	if (step->tree.memory < 0 && step->tasks[0].pid && !step->is_trial)
		slurm_info("acctd: cannot find the tasks' cgroups; their figures are unknown");
	step_watch(step);
	if (!identity_is_extern(&step->identity)) {
		exits_open(&step->exits);
		for (size_t i = 0; i < step->count; i++) exits_follow(&step->exits, &step->tasks[i]);
	}
	if (step->recordable) ticker_start(&step->ticker, step->lock, tick, step);
	if (step->attempt_notice) step->attempt_notice->awaited = step->ticker.running;
}

bool step_is_populated(const struct step *step, const struct task *task) {
	return task->dir.memory[0] && tree_processes(&step->tree, &task->dir, NULL, NULL) > 0;
}

void step_measure(struct step *step, struct task *task) {
	if (!task->dir.memory[0]) return;
	struct usage *usage = &task->usage;
	bool without_daemon = usage->rss_peak < 0;
	struct counters counters = tree_read(&step->tree, &task->dir, without_daemon);
	usage_take_counters(usage, &counters);

	struct reaped_usage io = task->reaped_usage;
	if (without_daemon && (!task->ended || task->leftovers))
		tree_processes(&step->tree, &task->dir, exits_add_io, &io);
	usage->read_bytes = larger(usage->read_bytes, io.read_bytes);
	usage->write_bytes = larger(usage->write_bytes, io.write_bytes);
}

void step_task_exited(struct step *step, int local_id, int wait_status) {
	if (!step->started || local_id < 0 || (size_t)local_id >= step->count) return;
	step->tasks[local_id].wait_status = wait_status;
	// With SlurmdParameters=contain_spank we are in a child that shares only our memory.
	if (getpid() == step->pid) exits_after_epilog(&step->exits, &step->tasks[local_id]);
}

void step_end_polling(struct step *step) {
	for (size_t i = 0; i < step->count; i++) {
		struct task *task = &step->tasks[i];
		if (task->leftovers) step_measure(step, task); // Their memory cannot be read once they are killed.
		task->stale = task->leftovers || !task->ended;
		task->leftovers = task->leftovers && step_is_populated(step, task);
	}
}

// Returns whether it is worth asking slurmctld why the step ended. A script's status does not show a signal
// that reached only its commands, so any failure of a script counts.
static bool may_have_been_killed(const struct step *step, const struct task *task) {
	int status = task->wait_status;
	if (status <= 0 || identity_is_extern(&step->identity)) return false;
	int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
	return signal == SIGTERM || signal == SIGKILL || !identity_is_numbered(&step->identity);
}

static void close_task(struct step *step, struct task *task, int64_t now) {
	if (task->stale || !task->ended) {
		task->usage.rss_peak = UNKNOWN;
		step_measure(step, task);
	}
	if (!task->ended) task->end_ms = now;
	task->ended = true;
	if (!identity_is_extern(&step->identity)) return;
	task->wait_status = 0;
	if (!step->is_trial && !task->pid && !task->dir.memory[0]) task->usage = usage_none();
	if (step->is_trial) usage_take_as_unused(&task->usage);
}

static void send_final_report(struct step *step) {
	struct report report = report_of(step);
	report.end_ms = wall_ms();
	report.missed = step->link.has_failed;
	bool killed = false;
	for (size_t i = 0; i < step->count; i++) {
		close_task(step, &step->tasks[i], report.end_ms);
		killed |= may_have_been_killed(step, &step->tasks[i]);
	}
	follow_suspension(&step->identity, false);
	report.cause = inquiry_conclude(&step->inquiry, killed);
	if (!step->inquiry.identified && !step->has_adopted) return; // Nothing of the job ran on this node.
	if (is_trial_extern(step)) tree_close(&step->tree);
	if (link_end(&step->link, &report)) return;

	char name[128], text[128];
	const struct identity *identity = &step->identity;
	snprintf(name, sizeof name, "%" PRId64 "-%" PRIu32 ".%s-%d", identity->start_ms, identity->job_number,
		identity->step, step->pid);
	struct json document = report_write(&report);
	int error = spool_write(step->settings.spool, name, &document, SPOOL_TIMEOUTS * step->settings.timeout_ms);
	if (error)
		slurm_info("acctd: this step's records are lost: %s: %s", step->settings.spool,
			strerror_r(error, text, sizeof text));
	json_free(&document);
}

void step_finish(struct step *step) {
	if (!step->begun) return;
	ticker_stop(&step->ticker);
	awaits_attempt(step);
	attempt_notice_close(step->attempt_notice);
	if (step->started && step->recordable) send_final_report(step);
	inquiry_close(&step->inquiry);
	exits_close(&step->exits, step->tasks, step->count);
	tree_close(&step->tree);
	free(step->tasks);
	*step = (struct step){.lock = step->lock, .have_memory = step->have_memory, .have_cpu = step->have_cpu};
}
