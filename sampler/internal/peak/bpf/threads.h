// Follows the threads of watched tasks from fork to exit, and adds what each used to its rank and program.
#pragma once

#include "mapper.h"

static __always_inline struct share *share_of(u32 user) { return &host.shares[user & (SHARES - 1)]; }

static __always_inline void read_used(u64 address, struct used *used)
{
	struct task_struct *thread = (void *)address;
	*used = (struct used){
		.cpu_ns = BPF_CORE_READ(thread, se.sum_exec_runtime),
		.user_ns = BPF_CORE_READ(thread, utime),
		.system_ns = BPF_CORE_READ(thread, stime),
		.major_faults = BPF_CORE_READ(thread, maj_flt),
	};
	if (bpf_core_field_exists(thread->ioac.rchar)) {
		used->read_bytes = BPF_CORE_READ(thread, ioac.rchar);
		used->write_bytes = BPF_CORE_READ(thread, ioac.wchar);
	}
	if (bpf_core_field_exists(thread->sched_info.run_delay))
		used->run_delay_ns = BPF_CORE_READ(thread, sched_info.run_delay);
}

#define COUNTERS (sizeof(struct used) / sizeof(s64))

// read_uncounted reads what a thread has used since it was last counted. Own is its entry, if it has one.
static __always_inline void read_uncounted(u64 address, struct thread *own, struct used *used)
{
	read_used(address, used);
	for (int i = 0; own && i < COUNTERS; i++)
		((s64 *)used)[i] -= ((s64 *)&own->counted)[i];
}

static __always_inline void add_used(struct used *sum, struct used *used)
{
	for (int i = 0; i < COUNTERS; i++)
		ADD(((s64 *)sum)[i], ((s64 *)used)[i]);
}

// count_thread adds what a thread has used since the last call to the rank and the program of a run.
VERIFIED_ONCE int count_thread(u64 address, u64 run_id)
{
	struct run *run = find_run(run_id);
	if (!run)
		return 0;
	u64 key = address;
	struct thread *own = bpf_map_lookup_elem(&threads, &key);
	struct used used;
	read_uncounted(address, own, &used);
	if (own)
		add_used(&own->counted, &used);
	struct rank *rank = find_rank(run->task, run->rank);
	if (rank) {
		rank->counted_ns = bpf_ktime_get_boot_ns();
		add_used(&rank->used, &used);
	}
	struct program *program = find_program(run->task, run->program);
	if (program)
		add_used(&program->used, &used);
	return 0;
}

// move_pages corrects the memory of a run and of its program.
VERIFIED_ONCE int move_pages(u64 run_id, s64 pages)
{
	struct run *run = find_run(run_id);
	struct program *program = run ? find_program(run->task, run->program) : NULL;
	if (!program)
		return 0;
	ADD(run->pages, pages);
	ADD(program->pages, pages);
	if (run->pages > program->peak)
		program->peak = run->pages;
	return 0;
}

// count_members changes the number of a run's threads, and of those among them that live. It removes a run
// that has none left.
VERIFIED_ONCE int count_members(u64 run_id, s64 change, s64 live_change)
{
	struct run *run = find_run(run_id);
	if (!run)
		return 0;
	u64 id = run->task;
	struct task *task = find_task(id);
	if (task)
		ADD(task->threads, change);
	note_change(id);
	struct rank *rank = find_rank(id, run->rank);
	if (rank) {
		ADD(rank->threads, change);
		ADD(rank->live, live_change);
	}
	ADD(share_of(run->user)->threads, change);
	ADD(run->threads, change);
	if (READ_ONCE(run->threads) > 0)
		return 0;
	// Two CPUs can both get here, and only one can delete.
	s64 left = run->pages;
	struct program *program = find_program(id, run->program);
	if (bpf_map_delete_elem(&runs, &run_id) == 0 && program)
		ADD(program->pages, -left);
	return 0;
}

// mark_missed notes that a process of a run goes uncounted from here on.
VERIFIED_ONCE int mark_missed(u64 run_id)
{
	struct run *run = find_run(run_id);
	if (!run)
		return 0;
	u64 id = run->task;
	struct task *task = find_task(id);
	if (task)
		task->missed = 1;
	struct rank *rank = find_rank(id, run->rank);
	if (rank)
		rank->missed = 1;
	return 0;
}

// bound_run keeps the memory of a run that is one process within what that process can hold. Each exec of a
// child takes a guessed number of pages out of the run, and the errors of a million guesses would add up.
static __always_inline void bound_run(u64 run_id, struct run *run, struct task_struct *process)
{
	if (run->threads > BPF_CORE_READ(process, signal, nr_threads))
		return;
	s64 most = BPF_CORE_READ(process, mm, data_vm) + BPF_CORE_READ(process, mm, stack_vm);
	s64 anonymous = run->pages - run->shared;
	if (anonymous > most)
		move_pages(run_id, most - anonymous);
	if (anonymous < 0)
		move_pages(run_id, -anonymous);
}

// forget_thread removes the entry at an address, if there is one.
VERIFIED_ONCE int forget_thread(u64 address)
{
	u64 key = address;
	struct thread *thread = bpf_map_lookup_elem(&threads, &key);
	if (!thread)
		return 0;
	u64 run_id = thread->run;
	bpf_map_delete_elem(&threads, &key);
	return count_members(run_id, -1, 0);
}

static __always_inline int follow_fork(u64 child_address)
{
	// About one thread in 100,000 is freed without follow_free hearing of it. The next at its address must not
	// inherit its run.
	forget_thread(child_address);
	struct task_struct *parent = (void *)bpf_get_current_task(), *child = (void *)child_address;
	struct thread *forking = find_thread((u64)parent);
	if (!forking)
		return 0;
	struct thread thread = {.run = forking->run};
	struct run *run = find_run(thread.run);
	if (!run)
		return 0;
	u64 id = run->task;
	struct task *task = find_task(id);
	if (!task)
		return 0;
	bool is_process = BPF_CORE_READ(child, tgid) != BPF_CORE_READ(parent, tgid);
	if (is_process)
		bound_run(thread.run, run, parent);
	ADD(*generation_of(child_address), 1);
	if (share_of(run->user)->threads < task->limit.threads &&
	    bpf_map_update_elem(&threads, &child_address, &thread, BPF_NOEXIST) == 0)
		count_members(thread.run, 1, 1);
	else if (is_process) // a mere thread is found through its main thread
		mark_missed(thread.run);
	return 0;
}

static __always_inline void note_exit(struct rank *rank, struct task_struct *thread)
{
	u64 now = bpf_ktime_get_boot_ns();
	struct signal_struct *signal = BPF_CORE_READ(thread, signal);
	bool oom_victim = BPF_CORE_READ(signal, oom_mm);
	if (oom_victim && BPF_CORE_READ(thread, group_leader) == thread) {
		ADD(rank->oom_kills, 1);
		if (!rank->first_oom_ns)
			rank->first_oom_ns = now;
	}
	if (!rank->end_ns && BPF_CORE_READ(thread, tgid) == rank->tgid && !BPF_CORE_READ(signal, live.counter)) {
		if (BPF_CORE_READ(signal, flags) & SIGNAL_GROUP_EXIT)
			rank->status = BPF_CORE_READ(signal, group_exit_code);
		else
			rank->status = BPF_CORE_READ(thread, exit_code);
		rank->oom_victim = oom_victim;
		rank->end_ns = now;
	}
	rank->last_exit_ns = now;
	// The process's own peak has the files that others had mapped before it, of which the memory hook hears nothing.
	s64 most = BPF_CORE_READ(signal, maxrss);
	if (most > rank->inherited_pages && most > rank->memory.needed)
		rank->memory.needed = most;
}

static __always_inline int follow_exit(void)
{
	u64 address = bpf_get_current_task();
	struct thread *thread = find_thread(address);
	u64 run_id = thread ? thread->run : 0;
	struct run *run = thread ? find_run(run_id) : NULL;
	if (!run)
		return 0;
	count_thread(address, run_id);
	note_change(run->task);
	struct task_struct *exiting = (void *)address;
	if (!BPF_CORE_READ(exiting, signal, live.counter))
		forget_mapper(run_id);
	u32 tgid = bpf_get_current_pid_tgid() >> 32;
	if (host.notes_exits)
		host.exits[tgid & (EXITS - 1)] = (struct exit){run->task, tgid, run->rank};
	struct rank *rank = find_rank(run->task, run->rank);
	if (!rank)
		return 0;
	note_exit(rank, (void *)address);
	u64 key = address;
	if (bpf_map_lookup_elem(&threads, &key))
		ADD(rank->live, -1);
	return 0;
}

// follow_free counts the last of a thread's CPU time. At its exit the kernel had not added the current tick
// yet, nor the time that it takes to give its memory back.
static __always_inline int follow_free(u64 address)
{
	u64 key = address;
	struct thread *thread = bpf_map_lookup_elem(&threads, &key);
	if (!thread)
		return 0;
	count_thread(address, thread->run);
	return forget_thread(address);
}

// pid_as_seen_by returns the id that a thread has in the pid namespace of another, which is its own or above that.
static __always_inline u32 pid_as_seen_by(struct task_struct *thread, struct task_struct *other)
{
	struct pid *pid = BPF_CORE_READ(thread, thread_pid);
	u64 level = BPF_CORE_READ(other, thread_pid, level);
	struct upid *seen = (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
	return BPF_CORE_READ(seen, nr);
}

// What a thread of a rank has used beyond the sums in that rank.
struct report {
	struct part_key rank;
	u64 pid; // as the reader sees it, if this is a main thread that has memory; else 0
	struct used used;
};

static __always_inline int report_thread(struct seq_file *to, u64 address)
{
	struct thread *thread = find_thread(address);
	u64 run_id = thread ? thread->run : 0;
	struct run *run = thread ? find_run(run_id) : NULL;
	if (!run || !run->rank)
		return 0;
	struct task_struct *task = (void *)address;
	struct report report = {.rank = {run->task, run->rank}};
	if (BPF_CORE_READ(task, group_leader) == task && BPF_CORE_READ(task, mm))
		report.pid = pid_as_seen_by(task, (void *)bpf_get_current_task());
	u64 key = address;
	read_uncounted(address, bpf_map_lookup_elem(&threads, &key), &report.used);
	bpf_seq_write(to, &report, sizeof(report));
	return 0;
}
