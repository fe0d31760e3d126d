// SPDX-License-Identifier: GPL-2.0-or-later
#include "cgroup.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool in_list(const char *list, const char *word) {
	size_t length = strlen(word);
	for (const char *at = list; (at = strstr(at, word)); at += length)
		if ((at == list || at[-1] == ',') && (at[length] == ',' || !at[length])) return true;
	return false;
}

static const char *next_line(const char *text, char *line, size_t size) {
	if (!*text) return NULL;
	size_t length = strcspn(text, "\n");
	copy_text(line, length < size ? length + 1 : size, text);
	return text + length + (text[length] == '\n');
}

// Finds a controller's cgroup in the text of /proc/PID/cgroup. A NULL controller asks for cgroup v2.
static bool find_membership(const char *text, const char *controller, char path[PATH_MAX]) {
	for (char line[PATH_MAX]; (text = next_line(text, line, sizeof line));) {
		char *controllers = strchr(line, ':'), *end = controllers ? strchr(++controllers, ':') : NULL;
		if (!end) continue;
		*end = '\0';
		if (controller ? !in_list(controllers, controller) : *controllers != '\0') continue;
		copy_text(path, PATH_MAX, end + 1);
		return true;
	}
	return false;
}

static bool cut_last(char *path) {
	char *slash = strrchr(path, '/');
	if (slash) *slash = '\0';
	return slash != NULL;
}

// Splits a process's cgroup into the path of its parent and its own name, if it is a task's. On v2, tasks that
// nobody has placed share task_special.
static bool find_task(const char *membership, const char *controller, char path[PATH_MAX], char *name, size_t size) {
	const char *slash = find_membership(membership, controller, path) ? strrchr(path, '/') : NULL;
	if (!slash || strncmp(slash, "/task_", 6) != 0 || parse_figure(slash + 6) < 0 || strlen(slash) > size) return false;
	copy_text(name, size, slash + 1);
	return cut_last(path);
}

static bool find_mounted(const char *path, const char *mounts, const char *controller, char parent[PATH_MAX]) {
	char root[1024], point[1024], type[16], options[256];
	for (char line[PATH_MAX]; (mounts = next_line(mounts, line, sizeof line));) {
		const char *tail = strstr(line, " - ");
		if (!tail || sscanf(tail, " - %15s %*s %255s", type, options) != 2) continue;
		if (controller ? strcmp(type, "cgroup") != 0 || !in_list(options, controller) : strcmp(type, "cgroup2") != 0)
			continue;
		if (sscanf(line, "%*s %*s %*s %1023s %1023s", root, point) != 2) continue;
		size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
		if (strncmp(path, root, hidden) != 0 || path[hidden] != '/') continue;
		return snprintf(parent, PATH_MAX, "%s%s", point, path + hidden) < PATH_MAX;
	}
	return false;
}

// Mounts is NULL if only the names are wanted.
bool tree_locate(struct tree *tree, const char *membership, const char *mounts, struct task_dir *dir) {
	char memory[PATH_MAX], cpu[PATH_MAX];
	tree->unified = !find_membership(membership, "memory", memory); // On a hybrid host Slurm uses v1.
	const char *controller = tree->unified ? NULL : "memory";
	if (!find_task(membership, controller, memory, dir->memory, sizeof dir->memory)) return false;
	bool has_cpu = !tree->unified && find_task(membership, "cpuacct", cpu, dir->cpu, sizeof dir->cpu);
	if (!has_cpu) COPY_TEXT(dir->cpu, dir->memory);
	if (!mounts) return true;
	if (!find_mounted(memory, mounts, controller, tree->memory_path)) return false;
	if (!has_cpu || !find_mounted(cpu, mounts, "cpuacct", tree->cpu_path)) tree->cpu_path[0] = '\0';
	// On v2 the tasks are in step_S/user.
	COPY_TEXT(tree->job_path, tree->memory_path);
	return cut_last(tree->job_path) && (!tree->unified || cut_last(tree->job_path));
}

static char *read_whole(const char *path) {
	char *text = NULL;
	size_t size = 0;
	FILE *file = fopen(path, "re");
	if (!file) return NULL;
	if (getdelim(&text, &size, '\0', file) < 0) {
		free(text);
		text = NULL;
	}
	fclose(file);
	return text;
}

static bool open_tree(struct tree *tree) {
	tree->memory = open(tree->memory_path, O_PATH | O_CLOEXEC);
	tree->cpu = open(tree->cpu_path, O_PATH | O_CLOEXEC);
	return tree->memory >= 0;
}

bool tree_find(struct tree *tree, pid_t pid, struct task_dir *dir) {
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/cgroup", pid);
	bool is_open = tree->memory >= 0;
	char *membership = read_whole(path), *mounts = is_open ? NULL : read_whole("/proc/self/mountinfo");
	bool found = membership && (is_open || mounts) && tree_locate(tree, membership, mounts, dir);
	free(membership);
	free(mounts);
	return found && (is_open || open_tree(tree));
}

void tree_job_cpu_path(const struct tree *tree, char path[PATH_MAX]) {
	copy_text(path, PATH_MAX, tree->cpu_path);
	cut_last(path);
}

bool tree_open_extern(struct tree *tree, const char *job_memory_path, const char *job_cpu_path, struct task_dir *dir) {
	COPY_TEXT(tree->memory_path, job_memory_path);
	COPY_TEXT(tree->cpu_path, job_cpu_path);
	if (!open_tree(tree)) return false;
	tree->unified = faccessat(tree->memory, "cgroup.controllers", F_OK, 0) == 0;
	COPY_TEXT(dir->memory, tree->unified ? "step_extern/user" : "step_extern");
	COPY_TEXT(dir->cpu, dir->memory);
	return true;
}

void tree_close(struct tree *tree) {
	if (tree->memory >= 0) close(tree->memory);
	if (tree->cpu >= 0) close(tree->cpu);
	tree->memory = tree->cpu = -1;
}

struct reader {
	const char *task_dir, *cpu_dir;
	char text[8192];
};

static const char *load(struct reader *reader, int parent, const char *file) {
	char name[128];
	snprintf(name, sizeof name, "%s/%s", reader->task_dir, file);
	read_small(parent, name, reader->text, sizeof reader->text);
	return reader->text;
}

static void take_memory(struct counters *counters, int64_t anon, int64_t shared, int64_t file) {
	counters->rss = anon < 0 ? UNKNOWN : anon + or_zero(shared);
	counters->cache = file < 0 ? UNKNOWN : or_zero(file - or_zero(shared));
}

static struct counters read_v2(const struct tree *tree, struct reader *reader) {
	struct counters counters;
	const char *text = load(reader, tree->memory, "cpu.stat");
	counters.user_us = keyed_figure(text, "user_usec");
	counters.system_us = keyed_figure(text, "system_usec");
	text = load(reader, tree->memory, "memory.stat");
	take_memory(&counters, keyed_figure(text, "anon"), keyed_figure(text, "shmem"), keyed_figure(text, "file"));
	counters.major_faults = keyed_figure(text, "pgmajfault");
	counters.kernel = keyed_figure(text, "kernel");
	counters.swap = parse_figure(load(reader, tree->memory, "memory.swap.current"));
	counters.charged_peak = parse_figure(load(reader, tree->memory, "memory.peak"));
	counters.oom_kills = keyed_figure(load(reader, tree->memory, "memory.events"), "oom_kill");
	return counters;
}

static struct counters read_v1(const struct tree *tree, struct reader *reader, bool with_kernel) {
	struct counters counters = {.user_us = UNKNOWN, .system_us = UNKNOWN, .kernel = UNKNOWN};
	// The kernel samples user and system time at ticks. They are used only to divide the exact total.
	const char *memory_dir = reader->task_dir;
	reader->task_dir = reader->cpu_dir;
	int64_t total_ns = parse_figure(load(reader, tree->cpu, "cpuacct.usage"));
	const char *text = load(reader, tree->cpu, "cpuacct.stat");
	reader->task_dir = memory_dir;
	double user = (double)or_zero(keyed_figure(text, "user")), system = (double)or_zero(keyed_figure(text, "system"));
	if (total_ns >= 0) {
		counters.system_us = system > 0 ? (int64_t)((double)(total_ns / 1000) * system / (user + system)) : 0;
		counters.user_us = or_zero(total_ns / 1000 - counters.system_us);
	}
	text = load(reader, tree->memory, "memory.stat");
	take_memory(&counters, keyed_figure(text, "total_rss"), keyed_figure(text, "total_shmem"),
		keyed_figure(text, "total_cache"));
	counters.major_faults = keyed_figure(text, "total_pgmajfault");
	counters.swap = keyed_figure(text, "total_swap");
	counters.charged_peak = parse_figure(load(reader, tree->memory, "memory.max_usage_in_bytes"));
	counters.oom_kills = keyed_figure(load(reader, tree->memory, "memory.oom_control"), "oom_kill");
	if (with_kernel) counters.kernel = parse_figure(load(reader, tree->memory, "memory.kmem.max_usage_in_bytes"));
	return counters;
}

struct counters tree_read(const struct tree *tree, const struct task_dir *dir, bool with_kernel) {
	struct reader reader;
	reader.task_dir = dir->memory;
	reader.cpu_dir = dir->cpu;
	return tree->unified ? read_v2(tree, &reader) : read_v1(tree, &reader, with_kernel);
}

size_t tree_processes(const struct tree *tree, const struct task_dir *dir, void (*visit)(void *, pid_t), void *context) {
	char name[128];
	snprintf(name, sizeof name, "%s/cgroup.procs", dir->memory);
	int fd = openat(tree->memory, name, O_RDONLY | O_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	if (!file) {
		if (fd >= 0) close(fd);
		return 0;
	}
	size_t count = 0;
	for (int pid; fscanf(file, "%d", &pid) == 1; count++)
		if (visit && pid > 0) visit(context, pid);
	fclose(file);
	return count;
}
