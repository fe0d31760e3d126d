// Empties a CPU's slot into the structures that all CPUs share.
#pragma once

#include "state.h"

// A program cannot loop until a swap succeeds.
#define SWAP_TRIES 3

// raise makes the maximum of a counter at least value.
//
// Where swapping fails, or the kernel is older than 5.12 and has none, it adds the difference to peak.
// Two CPUs that do so at once overshoot, but lose nothing, since peak only grows. Seen gets a plain
// store, which can lose a race but only ever holds a value that was offered. The next undisturbed
// maximum makes the two agree again.
static __always_inline void raise(struct counter *counter, s64 value)
{
	s64 peak = READ_ONCE(counter->peak);
	for (int try = 0; has_compare_swap && try < SWAP_TRIES && value > peak; try++) {
		s64 found = __sync_val_compare_and_swap(&counter->peak, peak, value);
		peak = found == peak ? value : found;
	}
	if (value > peak)
		ADD(counter->peak, value - peak);
	if (value > READ_ONCE(counter->seen))
		counter->seen = value;
}

// publish_batch adds a batch to a counter, and replaces the old advance by the new. It offers as a maximum
// what the counter would have read at the batch's highest point, without either advance.
// The counter is read after the addition, so of two CPUs that add at once, at least one sees the sum.
static __always_inline void publish_batch(struct counter *counter, struct batch *batch, s64 old_advance, s64 advance)
{
	s64 change = batch->pending + advance - old_advance;
	if (!change && !batch->highest)
		return;
	ADD(counter->now, change);
	raise(counter, READ_ONCE(counter->now) - change - old_advance + batch->highest);
}

static __always_inline void publish_to_entry(struct entry *entry, struct slot *slot, s64 allowance, s64 advance)
{
	publish_batch(&entry->total, &slot->total, slot->advance, advance);
	publish_batch(&entry->shared, &slot->shared, 0, 0);
	if (allowance != slot->allowance) {
		ADD(entry->slack.now, allowance - slot->allowance);
		raise(&entry->slack, READ_ONCE(entry->slack.now));
	}
}

// entry_at returns the entry at one level of a slot, unless it has been replaced since the slot was claimed.
static __always_inline struct entry *entry_at(struct slot *slot, u32 level)
{
	u64 id = slot->ids[level & (MAX_LEVELS - 1)];
	struct entry *entry = find_entry(id);
	return entry && entry->registered <= slot->epoch ? entry : NULL;
}

// highest_point returns what an entry held at the highest point of a slot that has just been added to it.
static __always_inline s64 highest_point(struct entry *entry, struct slot *slot, s64 advance)
{
	return READ_ONCE(entry->total.now) - advance - slot->total.pending + slot->total.highest;
}

// raise_needed makes do with a plain store, since that peak has no bounds. Mapped is 0 if it is not known.
static __always_inline void raise_needed(struct entry *entry, struct slot *slot, s64 advance, s64 mapped)
{
	s64 needed = highest_point(entry, slot, advance) + mapped;
	if (mapped && needed > entry->needed)
		entry->needed = needed;
}

VERIFIED_ONCE int publish_to_cgroup(u32 cpu, u32 level, s64 allowance, s64 advance)
{
	struct slot *slot = slot_of(cpu);
	struct entry *entry = slot ? entry_at(slot, level) : NULL;
	if (!entry)
		return 0;
	publish_to_entry(entry, slot, allowance, advance);
	raise_needed(entry, slot, advance, slot->task_mapped);
	return 0;
}

// publish_to_rank also counts the task's shared memory, which ranks can take and free for each other.
VERIFIED_ONCE int publish_to_rank(u32 cpu, s64 allowance, s64 advance)
{
	struct slot *slot = slot_of(cpu);
	if (!slot || (!slot->rank && !slot->shared.pending))
		return 0;
	u64 id = slot->task;
	struct task *task = find_task(id);
	if (!task)
		return 0;
	s64 shared = slot->shared.pending;
	if (shared > 0)
		ADD(task->shared_taken, shared);
	if (shared < 0)
		ADD(task->shared_freed, -shared);
	struct rank *rank = find_rank(id, slot->rank);
	if (!rank)
		return 0;

	s64 peak_before = READ_ONCE(rank->memory.total.peak);
	publish_to_entry(&rank->memory, slot, allowance, advance);
	raise_needed(&rank->memory, slot, advance, slot->rank_mapped);
	s64 if_kept = highest_point(&rank->memory, slot, advance) + rank->shared_freed;
	if (if_kept > rank->peak_if_kept)
		rank->peak_if_kept = if_kept;
	if (shared > 0)
		ADD(rank->shared_taken, shared);
	if (shared < 0)
		ADD(rank->shared_freed, -shared);
	if (READ_ONCE(rank->memory.total.peak) > peak_before)
		rank->freed_by_others = task->shared_freed - rank->freed_before - rank->shared_freed;
	return 0;
}

// note_peak_program keeps track of the program that holds the most, and notes it if the task is at its peak.
// The slot's own program held so many pages at the slot's highest point.
static __always_inline void note_peak_program(struct slot *slot, s64 pages, s64 advance)
{
	u64 id = slot->task;
	struct task *task = find_task(id);
	struct entry *entry = find_entry(id);
	if (!task || !entry)
		return;
	u32 largest = task->largest_program;
	if (largest != slot->program) {
		struct program *other = find_program(id, largest);
		if (other && other->pages >= pages)
			pages = other->pages;
		else
			task->largest_program = largest = slot->program;
	}
	s64 all = highest_point(entry, slot, advance);
	if (all > task->peak_pages) {
		task->peak_pages = all;
		task->peak_program = largest;
		task->peak_program_pages = pages;
	}
}

// publish_to_program makes do with plain stores for its maxima, since a program's peak has no bounds.
VERIFIED_ONCE int publish_to_program(u32 cpu, s64 advance)
{
	struct slot *slot = slot_of(cpu);
	if (!slot)
		return 0;
	u64 id = slot->run;
	struct run *run = find_run(id);
	struct program *program = find_program(slot->task, slot->program);
	if (!run || !program)
		return 0;
	ADD(run->pages, slot->total.pending);
	ADD(program->pages, slot->total.pending);
	if (slot->shared.pending)
		ADD(run->shared, slot->shared.pending);
	if (!slot->total.highest)
		return 0;

	s64 fall = slot->total.highest - slot->total.pending;
	s64 peak = READ_ONCE(run->pages) + fall;
	if (peak > program->peak)
		program->peak = peak;
	// A rank is named after its largest program, and not after a script that starts that.
	struct rank *rank = find_rank(slot->task, slot->rank);
	if (rank && peak > rank->name_pages) {
		rank->name_pages = peak;
		__builtin_memcpy(rank->name, run->name, sizeof(rank->name));
	}
	note_peak_program(slot, READ_ONCE(program->pages) + fall, advance);
	return 0;
}

// publish empties a CPU's slot, and gives it a new allowance and advance.
VERIFIED_ONCE int publish(u32 cpu, s64 allowance, s64 advance)
{
	struct slot *slot = slot_of(cpu);
	if (!slot)
		return 0;
	for (u32 level = 0; level < MAX_LEVELS && level < slot->levels; level++)
		publish_to_cgroup(cpu, level, allowance, advance);
	if (slot->task)
		publish_to_rank(cpu, allowance, advance);
	if (slot->run)
		publish_to_program(cpu, advance);
	slot->advance = advance;
	slot->allowance = allowance;
	slot->total = slot->shared = (struct batch){};
	slot->task_mapped = slot->rank_mapped = 0;
	return 0;
}
