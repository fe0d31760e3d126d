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

#include "controller.h"
#include "profile.h"
#include "spool.h"

enum {
	// These are multiples of the timeout in the settings. slurmctld gets more because it serves the whole cluster.
	CONTROLLER_TIMEOUTS = 4,
	SPOOL_TIMEOUTS = 4,
	// A poll is skipped if the last one is this recent. Before 23.02, one sstat polls once for each task.
	FRESH_MS = 200,
};

static void log_daemon_failure(const char *why) {
	slurm_info("acctd: no figures from the daemon (%s); using the cgroup's own counters", why);
}

static void init_step(struct step *step) {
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
			.memory_bytes = UNKNOWN, .job_cpus = UNKNOWN, .step_cpus = UNKNOWN};
	char title[256];
	read_small(AT_FDCWD, "/proc/self/cmdline", title, sizeof title);
	step->recordable = identity_parse_title(identity, title);
	COPY_TEXT(identity->cluster, slurm_conf.cluster_name);
	COPY_TEXT(identity->node, getenv("SLURMD_NODENAME"));
}

static struct task *append_task(struct step *step, pid_t pid, uint32_t rank) {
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

static bool join_cgroup(int controller, bool *created, struct stepd *stepd, pid_t pid, uint32_t directory_id) {
	if (!*created) *created = cgroup_g_initialize(controller) == 0 && cgroup_g_step_create(controller, stepd) == 0;
	return *created && cgroup_g_task_addto(controller, stepd, pid, directory_id) == 0;
}

// Puts a process in the directory that Slurm's task/cgroup plugin uses for its task. That plugin would move
// it out of any other directory, or would not see its OOM kills there.
static bool place_task(struct step *step, struct task *task, pid_t pid, struct stepd *stepd) {
	bool by_rank = TASK_DIR_IS_GLOBAL || identity_is_extern(&step->identity);
	uint32_t id = by_rank ? task->rank : (uint32_t)(task - step->tasks);
	if (!join_cgroup(CONTROLLER_MEMORY, &step->have_memory, stepd, pid, id)) return false;
	snprintf(task->dir, sizeof task->dir, "task_%" PRIu32, id);
	// On v2 there is one directory for both.
	if (!step->tree.unified && !join_cgroup(CONTROLLER_CPUACCT, &step->have_cpu, stepd, pid, id)) return false;
	return step->tree.memory >= 0 || tree_open(&step->tree, pid, task->dir);
}

bool step_add_task(struct step *step, pid_t pid, const struct task_origin *origin) {
	if (!step->begun) init_step(step);
	// All the processes that an extern step adopts count as one task.
	struct task *task = NULL;
	if (!step->started) task = append_task(step, pid, origin->rank);
	else if (identity_is_extern(&step->identity)) task = step->tasks;
	return task && (pid == 0 || place_task(step, task, pid, origin->stepd));
}

static struct report report_of(const struct step *step) {
	return (struct report){.identity = &step->identity, .tree = &step->tree, .tasks = step->tasks,
		.count = step->count, .spool = step->settings.spool};
}

static void watch(struct step *step) {
	struct report report = report_of(step);
	if (step->recordable && step->tree.memory >= 0 && !link_is_watched(&step->link)) link_watch(&step->link, &report);
}

// Slurm polls for the first time once all tasks are placed, and before it releases them.
static void on_first_poll(struct step *step) {
	step->started = true;
	if (step->recordable && step->settings.ask_controller &&
		!controller_describe_job(&step->identity, step->tree.job_path, CONTROLLER_TIMEOUTS * step->settings.timeout_ms))
		slurm_info("acctd: slurmctld did not describe the job in time; taking its identity from the environment");
	step->recordable = step->recordable && step->identity.facts.job.uid >= 0;
	if (!step->recordable)
		slurm_info("acctd: cannot tell whose step this is; only Slurm gets its figures. Is spank_acctd.so loaded?");
	if (step->tree.memory < 0 && step->tasks[0].pid)
		slurm_info("acctd: cannot find the tasks' cgroups; their figures are unknown");
	step->identity.start_ms = wall_ms();
	if (identity_is_extern(&step->identity)) return;

	watch(step);
	exits_open(&step->exits);
	for (size_t i = 0; i < step->count; i++) exits_follow(&step->exits, &step->tasks[i]);
}

static bool is_populated(const struct step *step, const struct task *task) {
	return task->dir[0] && tree_processes(&step->tree, task->dir, NULL, NULL) > 0;
}

static void measure(struct step *step, struct task *task) {
	if (!task->dir[0]) return;
	struct usage *usage = &task->usage;
	bool without_daemon = usage->rss_peak < 0;
	struct counters counters = tree_read(&step->tree, task->dir, without_daemon);
	usage_take_counters(usage, &counters);

	struct reaped_usage io = task->reaped_usage;
	if (without_daemon && (!task->ended || task->leftovers))
		tree_processes(&step->tree, task->dir, exits_add_io, &io);
	usage->read_bytes = larger(usage->read_bytes, io.read_bytes);
	usage->write_bytes = larger(usage->write_bytes, io.write_bytes);
}

static void update(struct step *step, struct xlist *list, struct task *due, bool profile) {
	link_poll(&step->link, due);
	for (struct task *task = due; task; task = task->next_due) {
		measure(step, task);
		struct entry *entry = entry_find(list, task->pid);
		if (!entry) continue;
		task_round_cpu(task, &step->cpu_short_us);
		entry_fill(entry, task);
		entry_fill_from_plugins(entry, task, &step->tree);
		if (profile) profile_record(task, entry);
	}
}

// With srun --wait-for-children a task goes on after its first process.
static struct task *with_lingering(struct step *step, struct xlist *list, struct task *due) {
	for (struct task **slot = &step->lingering; *slot;) {
		struct task *task = *slot;
		if (!entry_find(list, task->pid)) {
			*slot = task->next_lingering;
			continue;
		}
		task->next_due = due;
		due = task;
		slot = &task->next_lingering;
	}
	return due;
}

static int any_entry(void *entry, void *unused) { return (void)entry, (void)unused, true; }

// Reads only the tasks that have ended, so the cost of an exit does not grow with the number of tasks.
static void poll_at_exit(struct step *step, struct xlist *list) {
	struct task *lingering = with_lingering(step, list, NULL);
	struct task *due = exits_collect(&step->exits, step->tasks, step->count);
	struct task **tail = &due;
	bool holder_ended = false;
	for (struct task *task = due; task; tail = &task->next_due, task = task->next_due) {
		holder_ended |= task->pid == step->energy.holder;
		task->leftovers = is_populated(step, task);
		if (!task->leftovers) continue;
		task->next_lingering = step->lingering;
		step->lingering = task;
	}
	*tail = lingering;
	update(step, list, due, true);
	if (list_count(list) == 1) energy_move(&step->energy, list, list_find_first(list, any_entry, NULL));
	else if (holder_ended) energy_move(&step->energy, list, NULL);
}

static void enforce_limits(const struct task *tasks) {
	uint64_t rss = 0, vmem = 0;
	for (const struct task *task = tasks; task; task = task->next_due) {
		rss += (uint64_t)or_zero(task->usage.last.rss);
		vmem += (uint64_t)or_zero(usage_vmem(&task->usage));
	}
	if (slurm_conf.job_acct_oom_kill) jobacct_gather_handle_mem_limit(rss, vmem);
}

static void poll_all(struct step *step, struct xlist *list, bool profile) {
	struct task *due = NULL;
	for (size_t i = step->count; i-- > 0;) {
		if (step->tasks[i].ended) continue;
		step->tasks[i].next_due = due;
		due = &step->tasks[i];
	}
	if (due) energy_move(&step->energy, list, entry_find(list, due->pid));
	due = with_lingering(step, list, due);
	watch(step); // A daemon that was down may be back.
	update(step, list, due, profile);
	enforce_limits(due);
	if (identity_is_extern(&step->identity)) shared_cpu_assign(&step->shared_cpu, list, &step->tasks[0].usage);
	else exits_recount(&step->exits);
}

void step_poll(struct step *step, struct xlist *list, bool profile) {
	if (step->count == 0) return;
	bool on_main_thread = pthread_equal(pthread_self(), step->main_thread);
	bool first = !step->started;
	if (first && !on_main_thread) return;
	if (first) on_first_poll(step);

	if (!profile && monotonic_ms() - step->polled_ms < FRESH_MS) return;
	if (identity_is_extern(&step->identity) || !on_main_thread) {
		poll_all(step, list, profile);
		step->polled_ms = profile ? 0 : monotonic_ms();
	} else if (!first) {
		poll_at_exit(step, list);
	} else if (acct_gather_profile_g_is_active(ACCT_GATHER_PROFILE_TASK) || entry_has_site_tres(list)) {
		poll_all(step, list, profile); // Series and the counters of other plugins need a first reading.
	} else {
		energy_move(&step->energy, list, entry_find(list, step->tasks[0].pid));
	}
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
		if (task->leftovers) measure(step, task); // Their memory cannot be read once they are killed.
		task->stale = task->leftovers || !task->ended;
		task->leftovers = task->leftovers && is_populated(step, task);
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
		measure(step, task);
	}
	if (!task->ended) task->end_ms = now;
	task->ended = true;
	if (!identity_is_extern(&step->identity)) return;
	task->wait_status = 0;
	if (!task->pid && !task->dir[0]) task->usage = usage_none();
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
	if (killed && step->settings.ask_controller)
		report.cause = controller_why_killed(&step->identity, CONTROLLER_TIMEOUTS * step->settings.timeout_ms);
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
	if (step->started && step->recordable) send_final_report(step);
	exits_close(&step->exits, step->tasks, step->count);
	tree_close(&step->tree);
	if (step->have_memory) cgroup_g_step_destroy(CONTROLLER_MEMORY);
	if (step->have_cpu) cgroup_g_step_destroy(CONTROLLER_CPUACCT);
	free(step->tasks);
	memset(step, 0, sizeof *step);
}
