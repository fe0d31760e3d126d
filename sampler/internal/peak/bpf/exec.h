// Begins a run at each exec in a watched task, and a rank if the environment calls for one.
#pragma once

#include "environment.h"
#include "threads.h"

// When a new value of a numbered variable makes a rank. Each mask has a bit for each variable, and one of those
// must be set too. The loader sets the rules.
struct rule {
	u64 outside; // of any other rank
	u64 inside;
};

const volatile struct rule rules[MAX_NUMBERED];
// The index of the numbered variable that acctd exec sets.
const volatile u32 wrapper_variable;

// These are too large for the stack.
const volatile struct rank blank_rank;
const volatile struct run blank_run;

// Linux 5.10 cannot count atomically and tell the result. So an entry takes the first free number from the count
// on, and CPUs that begin one at the same instant need a few tries.
#define NUMBER_TRIES 64

// watched_cgroup returns the innermost watched memory cgroup of the current thread, or 0.
static __always_inline u64 watched_cgroup(struct task_struct *thread)
{
	struct mem_cgroup *memcg = memory_cgroup_of(thread);
	struct cgroup *cgroup = BPF_CORE_READ(memcg, css.cgroup);
	u32 depth = BPF_CORE_READ(cgroup, level);
	for (u32 level = MAX_DEPTH; level > 0; level--) {
		if (level > depth)
			continue;
		u64 id = ancestor_id(cgroup, level);
		if (find_task(id))
			return id;
	}
	return 0;
}

// insert_numbered adds a rank or a program to a task that has had count of them. It returns its number, or 0.
static __always_inline u32 insert_numbered(void *map, u64 task, s64 *count, const volatile void *value)
{
	struct part_key key = {task, READ_ONCE(*count)};
	// Clang would make this a loop that is entered in its middle, which the verifier of Linux 6.1 refuses.
#pragma unroll
	for (int try = 0; try < NUMBER_TRIES; try++) {
		key.number++;
		int error = bpf_map_update_elem(map, &key, (void *)value, BPF_NOEXIST);
		if (!error) {
			ADD(*count, 1);
			return key.number;
		}
		if (error != -EEXIST)
			break;
	}
	return 0;
}

// begin_program finds or makes the program of a new run.
VERIFIED_ONCE int begin_program(u64 run_id)
{
	struct run *run = find_run(run_id);
	if (!run)
		return 0;
	struct name_key key = {run->task};
	struct task *task = find_task(key.task);
	if (!task)
		return 0;
	bpf_get_current_comm(key.name, sizeof(key.name));
	__builtin_memcpy(run->name, key.name, sizeof(run->name));

	struct program blank = {};
	u32 *known = bpf_map_lookup_elem(&names, &key);
	if (known) {
		run->program = *known;
	} else if (task->programs < task->max_programs && share_of(task->user)->programs < task->limit.programs) {
		__builtin_memcpy(blank.name, key.name, sizeof(blank.name));
		run->program = insert_numbered(&programs, key.task, &task->programs, &blank);
		if (run->program) {
			ADD(share_of(task->user)->programs, 1);
			// If another CPU was first, the name has two programs, and the collector adds them up.
			bpf_map_update_elem(&names, &key, &run->program, BPF_NOEXIST);
		}
	}
	if (!run->program) {
		struct part_key others = {key.task, 0};
		task->missed = 1;
		bpf_map_update_elem(&programs, &others, &blank, BPF_NOEXIST);
	}
	struct program *program = find_program(key.task, run->program);
	if (program)
		ADD(program->runs, 1);
	return 0;
}

// is_set reports whether a run has a variable, and is_new whether its number differs from the parent's.
VERIFIED_ONCE int is_set(u64 run_id, u64 index)
{
	struct run *run = find_run(run_id);
	return run && index < MAX_VARIABLES && run->places[index];
}

VERIFIED_ONCE int is_new(u64 run_id, u64 parent_id, u64 index)
{
	struct run *run = find_run(run_id), *parent = find_run(parent_id);
	if (!run || !parent || index >= MAX_NUMBERED)
		return false;
	return run->numbers[index] && run->numbers[index] != parent->numbers[index];
}

VERIFIED_ONCE int has_any(u64 run_id, u64 mask)
{
	for (u64 index = 0; index < MAX_VARIABLES; index++) {
		if (mask >> index & 1 && is_set(run_id, index))
			return true;
	}
	return false;
}

VERIFIED_ONCE int makes_rank(u64 run_id, u64 parent_id, u64 index, int inside_rank)
{
	if (!is_new(run_id, parent_id, index))
		return false;
	barrier_var(index);
	if (index >= MAX_NUMBERED)
		return false;
	return has_any(run_id, inside_rank ? rules[index].inside : rules[index].outside);
}

// begin_rank makes the current process, whose run is new, the first of a rank. Changed has a bit for each variable
// that calls for that.
VERIFIED_ONCE int begin_rank(u64 run_id, u64 parent_id, u64 changed)
{
	struct run *run = find_run(run_id), *parent = find_run(parent_id);
	u64 id = run ? run->task : 0;
	struct task *task = find_task(id);
	if (!run || !parent || !task)
		return 0;
	run->rank = 0;
	if (task->ranks < task->max_ranks && share_of(task->user)->ranks < task->limit.ranks)
		run->rank = insert_numbered(&ranks, id, &task->ranks, &blank_rank);
	struct rank *rank = find_rank(id, run->rank);
	if (!rank) {
		task->missed = 1;
		return 0;
	}
	ADD(share_of(task->user)->ranks, 1);

	struct task_struct *process = (void *)bpf_get_current_task();
	rank->tgid = BPF_CORE_READ(process, tgid);
	rank->own_pid = pid_as_seen_by(process, process);
	rank->born_ns = BPF_CORE_READ(process, start_boottime);
	rank->inherited_pages = BPF_CORE_READ(process, signal, maxrss);
	rank->has_io = bpf_core_field_exists(process->ioac.rchar);
	rank->has_run_delay = bpf_core_field_exists(process->sched_info.run_delay);
	rank->freed_before = task->shared_freed;
	rank->launcher = run->launcher;
	rank->changed = changed;
	__builtin_memcpy(rank->contact, parent->contact, sizeof(rank->contact));
	u64 environment = BPF_CORE_READ(process, mm, env_start);
	for (u64 index = 0; index < MAX_VARIABLES; index++)
		copy_value(run_id, index, environment);
	return 0;
}

// choose_rank puts a new run into the rank of its parent, or into a new one. Both runs are of one task.
VERIFIED_ONCE int choose_rank(u64 run_id, u64 parent_id)
{
	struct run *run = find_run(run_id), *parent = find_run(parent_id);
	if (!run || !parent)
		return 0;
	run->rank = parent->rank;
	// A rank that only changes its variables and calls exec is still the same rank.
	struct rank *outer = find_rank(parent->task, parent->rank);
	if (outer && outer->tgid == bpf_get_current_pid_tgid() >> 32 && !outer->end_ns)
		return 0;
	u64 changed = 0;
	for (u64 index = 0; index < MAX_NUMBERED; index++)
		changed |= (u64)(makes_rank(run_id, parent_id, index, parent->rank) & 1) << index;
	return changed ? begin_rank(run_id, parent_id, changed) : 0;
}

// image_pages guesses how many pages exec has already filled for the new program: its arguments and variables, the
// pointers to those, and a page of data each for it and its loader. They were counted for the old run.
static __always_inline s64 image_pages(struct mm_struct *mm)
{
	u64 first_text = BPF_CORE_READ(mm, arg_start) >> page_shift;
	s64 text = (BPF_CORE_READ(mm, env_end) >> page_shift) - first_text + 1;
	s64 pointers = BPF_CORE_READ(mm, start_stack) >> page_shift < first_text;
	return text + pointers + 2;
}

// hand_over moves the pages of a new program from its parent's run and rank to its own. The parent is 0 if it
// is not of the same task.
VERIFIED_ONCE int hand_over(u64 run_id, u64 parent_id, s64 pages)
{
	move_pages(parent_id, -pages);
	move_pages(run_id, pages);
	struct run *run = find_run(run_id), *parent = find_run(parent_id);
	if (!run || !parent)
		return 0;
	struct rank *rank = find_rank(run->task, run->rank);
	if (run->rank != parent->rank) {
		struct rank *outer = find_rank(run->task, parent->rank);
		if (outer)
			ADD(outer->memory.total.now, -pages);
		if (rank)
			ADD(rank->memory.total.now, pages);
	}
	if (!rank || rank->tgid != bpf_get_current_pid_tgid() >> 32)
		return 0;
	rank->name_pages = pages;
	__builtin_memcpy(rank->name, run->name, sizeof(rank->name));
	if (!rank->start_ns) {
		rank->start_ns = bpf_ktime_get_boot_ns();
		ADD(host.ranks_begun, 1);
	}
	return 0;
}

// insert_run returns the id of a new run in a task, or 0.
static __always_inline u64 insert_run(u64 id, struct task *task)
{
	u32 cpu = bpf_get_smp_processor_id();
	struct slot *slot = slot_of(cpu);
	if (!slot)
		return 0;
	u64 run_id = ++slot->runs_begun << 16 | cpu;
	if (bpf_map_update_elem(&runs, &run_id, (void *)&blank_run, BPF_NOEXIST))
		return 0;
	struct run *run = find_run(run_id);
	if (run) {
		run->task = id;
		run->user = task->user;
		run->tgid = bpf_get_current_pid_tgid() >> 32;
	}
	return run_id;
}

// describe_run fills in a new run of the current process. Its parent is the run that the process had before, or 0.
// A process that had none in this task is the task itself, and no rank, whatever its variables say.
VERIFIED_ONCE int describe_run(u64 run_id, u64 parent_id)
{
	struct task_struct *process = (void *)bpf_get_current_task();
	struct mm_struct *mm = BPF_CORE_READ(process, mm);
	u64 stack = BPF_CORE_READ(mm, start_stack);
	if (!read_environment(run_id, stack, pointer_size(stack), BPF_CORE_READ(mm, env_start)))
		mark_missed(run_id);
	read_contact(run_id, stack, pointer_size(stack));
	begin_program(run_id);

	struct run *run = find_run(run_id), *parent = find_run(parent_id);
	if (run && parent) { // a program such as env, which only calls exec, is no launcher
		run->launcher = parent->tgid == bpf_get_current_pid_tgid() >> 32 ? parent->launcher : parent_id;
	}
	bool same_task = run && parent && parent->task == run->task;
	if (parent && is_new(run_id, parent_id, wrapper_variable)) {
		struct rank *outer = find_rank(parent->task, parent->rank);
		if (outer)
			outer->wrapped = 1;
	}
	if (same_task)
		choose_rank(run_id, parent_id);
	count_members(run_id, 1, 1);
	return hand_over(run_id, same_task ? parent_id : 0, image_pages(mm));
}

// begin_thread makes an entry for the first process of a task, and reports whether there was room.
static __always_inline bool begin_thread(u64 address, struct task *task)
{
	struct thread thread = {};
	read_used(address, &thread.counted);
	return share_of(task->user)->threads < task->limit.threads &&
	       bpf_map_update_elem(&threads, &address, &thread, BPF_NOEXIST) == 0;
}

static __always_inline int follow_exec(void)
{
	u64 address = bpf_get_current_task(), key = address;
	struct thread *thread = bpf_map_lookup_elem(&threads, &key);
	u64 id = watched_cgroup((void *)address);
	if (!thread && !id)
		return 0;
	u64 parent_id = thread ? thread->run : 0;
	count_thread(address, parent_id);
	forget_mapper(parent_id);

	u64 run_id = 0;
	struct task *task = find_task(id);
	if (task && (thread || begin_thread(address, task)))
		run_id = insert_run(id, task);
	thread = bpf_map_lookup_elem(&threads, &key);
	if (run_id && thread) {
		describe_run(run_id, parent_id);
		thread->run = run_id;
	} else { // it has left all watched tasks, or there is no room
		if (task)
			task->missed = 1;
		mark_missed(parent_id);
		bpf_map_delete_elem(&threads, &key);
	}
	ADD(*generation_of(address), 1);
	return count_members(parent_id, -1, -1);
}
