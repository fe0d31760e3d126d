// Sees every change to the anonymous and shared memory of a memory cgroup, in the context of the thread that
// makes it. Only task context changes those counters, and with preemption off, so a slot needs no lock.
#pragma once

#include "mapper.h"
#include "publish.h"

enum kind { OTHER_KIND, ANONYMOUS, SHARED, SWAP_CACHE, MAPPING };

// note_mark copies the kernel's high-water mark into the entry of a late cgroup, where it bounds what the cgroup
// held before it was registered. Every kernel keeps that mark, but cgroup v2 has a file for it only from Linux 5.19.
// The late cgroup is the one at the given level on the path to a memory cgroup.
VERIFIED_ONCE int note_mark(u64 id, u64 memcg_address, u32 level)
{
	struct entry *entry = find_entry(id);
	if (!entry)
		return 0;
	struct mem_cgroup *memcg = (void *)memcg_address;
	for (u32 steps = 0; steps < MAX_DEPTH; steps++) {
		if (BPF_CORE_READ(memcg, css.cgroup, level) == level) {
			entry->mark = BPF_CORE_READ(memcg, memory.watermark);
			break;
		}
		memcg = (void *)BPF_CORE_READ(memcg, css.parent) - bpf_core_field_offset(memcg->css);
	}
	return 0;
}

// claim_for_cgroup gives a slot to a memory cgroup, and lists the registered cgroups on the way down to it.
// The slot has no allowance then, so the next change is published at once, which grants one.
VERIFIED_ONCE int claim_for_cgroup(u32 cpu, u64 memcg_address, u64 serial)
{
	struct slot *slot = slot_of(cpu);
	if (!slot)
		return 0;
	if (slot->levels)
		publish(cpu, 0, 0);
	slot->serial = serial;
	slot->epoch = READ_ONCE(host.epoch);
	slot->levels = 0;
	slot->thread = slot->task = slot->run = 0;
	slot->rank = slot->program = 0;

	struct mem_cgroup *memcg = (void *)memcg_address;
	struct cgroup *cgroup = BPF_CORE_READ(memcg, css.cgroup);
	u32 depth = BPF_CORE_READ(cgroup, level);
	for (u32 level = 1; level <= MAX_DEPTH && level <= depth; level++) {
		u64 id = ancestor_id(cgroup, level);
		struct entry *entry = find_entry(id);
		if (!entry)
			continue;
		if (entry->late && !entry->mark)
			note_mark(id, memcg_address, level);
		// The count stays in the slot and not in a register, which spares the verifier a state for each value.
		u32 levels = READ_ONCE(slot->levels);
		if (levels >= MAX_LEVELS)
			break;
		slot->ids[levels & (MAX_LEVELS - 1)] = id;
		slot->levels = levels + 1;
		if (find_task(id)) {
			slot->task = id;
			slot->thread = 1; // no thread has that mark
		}
	}
	return 0;
}

// claim_for_thread gives the slot of a watched task to the current thread. What a stranger does to the task's
// pages, as kswapd does, counts for no rank and no program.
VERIFIED_ONCE int claim_for_thread(u32 cpu, u64 mark)
{
	struct slot *slot = slot_of(cpu);
	if (!slot)
		return 0;
	slot->thread = mark;
	struct thread *thread = find_thread(bpf_get_current_task());
	u64 id = thread ? thread->run : 0;
	if (id == slot->run)
		return 0;
	if (slot->allowance)
		publish(cpu, 0, 0);
	struct run *run = find_run(id);
	if (run && run->task == slot->task) {
		slot->run = id;
		slot->rank = run->rank;
		slot->program = run->program;
	} else {
		slot->run = 0;
		slot->rank = slot->program = 0;
	}
	return 0;
}

// mark_swapped notes what some kernels' files no longer show once a task has ended.
VERIFIED_ONCE int mark_swapped(u32 cpu)
{
	struct slot *slot = slot_of(cpu);
	for (u32 level = 0; slot && level < MAX_LEVELS && level < slot->levels; level++) {
		struct entry *entry = entry_at(slot, level);
		if (entry && !entry->swapped)
			entry->swapped = 1;
	}
	return 0;
}

// publish_full publishes a slot that a change of so many pages has taken past its allowance.
VERIFIED_ONCE int publish_full(u32 cpu, s64 pages)
{
	struct slot *slot = slot_of(cpu);
	if (!slot)
		return 0;
	s64 allowance = FULL_BATCH;
	struct entry *lowest = entry_at(slot, slot->levels - 1);
	if (lowest && lowest->slack.now - slot->allowance >= SLACK_BUDGET + (lowest->total.now >> 8))
		allowance = SMALL_BATCH;

	// Half of it goes in advance if memory is rising or falling in small steps. Large steps are published at
	// once and leave nothing behind.
	s64 advance = 0;
	if (slot->allowance && pages <= SMALL_BATCH / 4 && pages >= -SMALL_BATCH / 4)
		advance = pages > 0 ? allowance >> 1 : -(allowance >> 1);
	look_at_mapper(cpu);
	return publish(cpu, allowance, advance);
}

// add_to_batch reports whether the rise, or the fall from the highest point, has reached the allowance.
static __always_inline bool add_to_batch(struct batch *batch, s64 pages, s64 allowance)
{
	s64 pending = batch->pending + pages;
	batch->pending = pending;
	if (pending > batch->highest)
		batch->highest = pending;
	return pending >= allowance || batch->highest - pending >= allowance;
}

static __always_inline bool belongs_to(struct slot *slot, u64 serial)
{
	return slot->serial == serial && slot->epoch == READ_ONCE(host.epoch);
}

static __always_inline void claim_for_current(u32 cpu, struct slot *slot)
{
	if (!slot->thread)
		return;
	u64 mark = thread_mark(bpf_get_current_task());
	if (mark != slot->thread)
		claim_for_thread(cpu, mark);
}

// count_change adds a change to a slot that belongs to its cgroup. It is all that most page faults run.
static __always_inline int count_change(u32 cpu, struct slot *slot, enum kind kind, s64 pages)
{
	if (!slot->levels)
		return 0;
	if (kind == SWAP_CACHE)
		return pages > 0 ? mark_swapped(cpu) : 0;
	claim_for_current(cpu, slot);
	bool full = add_to_batch(&slot->total, pages, slot->allowance);
	if (kind == SHARED)
		full |= add_to_batch(&slot->shared, pages, slot->allowance);
	return full ? publish_full(cpu, pages) : 0;
}

// count_mapping hears that pages of a file got their first mapping or lost their last, or that a page table was made.
// A file may be charged to any cgroup, so after each batch of pages it publishes for that of the current thread.
VERIFIED_ONCE int count_mapping(s64 pages)
{
	u32 cpu = bpf_get_smp_processor_id();
	struct slot *slot = slot_of(cpu);
	if (!slot)
		return 0;
	slot->mapping_changes += pages < 0 ? -pages : pages;
	if (slot->mapping_changes < FULL_BATCH)
		return 0;
	slot->mapping_changes = 0;
	struct mem_cgroup *memcg = memory_cgroup_of((void *)bpf_get_current_task());
	u64 serial = BPF_CORE_READ(memcg, css.serial_nr);
	if (!belongs_to(slot, serial))
		claim_for_cgroup(cpu, (u64)memcg, serial);
	claim_for_current(cpu, slot);
	if (!slot->run)
		return 0;
	note_change(slot->task);
	look_at_mapper(cpu);
	return publish(cpu, slot->allowance, slot->advance);
}

static __always_inline enum kind kind_of(u32 item, s32 pages)
{
	if (item == bpf_core_enum_value(enum node_stat_item, NR_ANON_MAPPED))
		return ANONYMOUS;
	if (item == bpf_core_enum_value(enum node_stat_item, NR_SHMEM))
		return SHARED;
	if (item == bpf_core_enum_value(enum node_stat_item, NR_FILE_MAPPED))
		return MAPPING;
	// Page tables are freed in interrupts too, where a slot must not be touched.
	if (bpf_core_enum_value_exists(enum node_stat_item, NR_PAGETABLE) && // since Linux 5.11
	    item == bpf_core_enum_value(enum node_stat_item, NR_PAGETABLE) && pages > 0)
		return MAPPING;
	if (bpf_core_enum_value_exists(enum node_stat_item, NR_SWAPCACHE) && // since Linux 5.12
	    item == bpf_core_enum_value(enum node_stat_item, NR_SWAPCACHE))
		return SWAP_CACHE;
	return OTHER_KIND;
}

// count_call is for the hooks on the function. Its first argument leads to the memory cgroup.
static __always_inline int count_call(u64 first, enum kind kind, s32 pages)
{
	if (kind == MAPPING)
		return count_mapping(pages);
	struct mem_cgroup_per_node *node = (void *)first;
	if (!hook_takes_per_node)
		node = (void *)node - bpf_core_field_offset(node->lruvec);
	struct mem_cgroup *memcg = BPF_CORE_READ(node, memcg);
	u64 serial = BPF_CORE_READ(memcg, css.serial_nr);
	u32 cpu = bpf_get_smp_processor_id();
	struct slot *slot = slot_of(cpu);
	if (!slot)
		return 0;
	if (!belongs_to(slot, serial))
		claim_for_cgroup(cpu, (u64)memcg, serial);
	return count_change(cpu, slot, kind, pages);
}
