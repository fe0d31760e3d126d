// Follows the mapped files and page tables of a task's processes, which a memory limit must cover too.
//
// The pages of a file are charged to whichever cgroup read them first, and so no cgroup's counter can tell
// who needs them. A process's own counter can.
#pragma once

#include "state.h"

// offer_mapper makes the current process the mapper if it has the most, and returns the mapper's pages.
static __always_inline s64 offer_mapper(struct mapper *mapper, s64 files, s64 tables)
{
	u64 tgid = bpf_get_current_pid_tgid() >> 32;
	s64 pages = files + tables;
	if (files > mapper->most_files)
		mapper->most_files = files;
	if (pages > mapper->pages || (tgid == mapper->tgid && pages != mapper->pages)) {
		mapper->pages = pages;
		mapper->tgid = tgid;
	}
	return mapper->pages;
}

// look_at_mapper prepares the publication of a slot that belongs to the current thread.
VERIFIED_ONCE int look_at_mapper(u32 cpu)
{
	struct slot *slot = slot_of(cpu);
	if (!slot || !slot->run)
		return 0;
	struct task_struct *thread = (void *)bpf_get_current_task();
	struct mm_struct *mm = BPF_CORE_READ(thread, mm);
	s64 files = mm ? file_pages(mm) : 0, tables = mm ? page_table_bytes(mm) >> page_shift : 0;
	struct task *task = find_task(slot->task);
	if (task)
		slot->task_mapped = offer_mapper(&task->mapper, files, tables);
	struct rank *rank = find_rank(slot->task, slot->rank);
	if (rank)
		slot->rank_mapped = offer_mapper(&rank->mapper, files, tables);
	return 0;
}

// forget_mapper is for a process of a run that gives up its address space.
VERIFIED_ONCE int forget_mapper(u64 run_id)
{
	struct run *run = find_run(run_id);
	if (!run)
		return 0;
	struct task *task = find_task(run->task);
	if (task)
		offer_mapper(&task->mapper, 0, 0);
	struct rank *rank = find_rank(run->task, run->rank);
	if (rank)
		offer_mapper(&rank->mapper, 0, 0);
	return 0;
}
