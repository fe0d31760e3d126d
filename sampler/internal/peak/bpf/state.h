// What the tracker keeps in the kernel. The Go types of these structures are generated from them.
// All amounts of memory are in pages, and all times in nanoseconds since boot.
#pragma once

#include "kernel.h"

enum size {
	// A path is followed from the root, so a task may nest cgroups as deep as it likes. A registered
	// cgroup beyond either limit is never updated, which its final poll notices.
	MAX_DEPTH = 32,
	MAX_LEVELS = 8, // registered cgroups on one path

	// A CPU may hold back FULL_BATCH pages, as the kernel's own charging does. Once the CPUs of one task
	// together hold SLACK_BUDGET pages plus 1/256 of its memory, further ones get SMALL_BATCH, so that
	// a small task that wanders over a large machine keeps a small error.
	FULL_BATCH = 64,
	SMALL_BATCH = 16,
	SLACK_BUDGET = 2 * FULL_BATCH,

	MAX_VARIABLES = 48,
	MAX_NUMBERED = 12, // the first variables, whose values are numbers
	MAX_NAME = 48,     // bytes of a variable's name
	MAX_VALUE = 96,    // bytes of its value, with the final NUL
	MAX_TEXT = 640,    // bytes of all values of one rank
	MAX_CONTACT = 80,
	PROGRAM_NAME = 16,

	SHARES = 1024,
	EXITS = 4096,
	GENERATION_BITS = 12,
};

// The loader sets these.
const volatile bool has_compare_swap = true;
const volatile bool hook_takes_per_node; // and not the lruvec in that structure
const volatile u32 register_offsets[3];  // where a kprobe finds the hooked function's arguments
const volatile u32 page_shift;

// Memory, by cgroup.

// A count and its maximum. Peak is never below the maximum, and seen never above it; they differ only
// after CPUs have raced.
struct counter {
	s64 now, peak, seen;
};

// The memory of one registered cgroup, descendants included, or of one rank.
struct entry {
	// Most publications touch only these three.
	struct counter total;
	s64 needed;     // the peak of total plus the pages of a mapper; 0 outside watched tasks
	u64 registered; // the epoch of registration; slots claimed before it belong to an earlier entry

	struct counter shared;
	struct counter slack; // the sum of the allowances of the slots that publish here
	u64 late;             // nonzero if the cgroup may have held memory at registration
	u64 swapped;          // nonzero once a page has entered the swap cache
	u64 mark;             // of a late cgroup: the most that it had been charged by its first change; 0 until then
	s64 changes;          // see note_change
};

// The process of a task or rank that has the most pages in mapped files and page tables. Processes often map
// the same files, so a sum would count those again for each. The collector looks for the ones that they do not share.
struct mapper {
	s64 pages;
	s64 most_files; // that any mapper has had
	u64 tgid;
};

// What a CPU has not published yet.
struct batch {
	s64 pending;
	s64 highest; // the highest that pending has been since the last publication
};

// What one CPU works for. A page fault touches only the first cache line.
struct slot {
	u64 serial; // of the memory cgroup that has the slot; unlike its address, never reused
	u64 epoch;
	u32 levels;    // the number of ids; 0 for a cgroup that is none of ours
	s32 allowance; // how many pages the CPU may hold back before it must publish
	u64 thread;    // the mark of the thread that has the slot; 0 outside watched tasks
	struct batch total, shared;

	u64 ids[MAX_LEVELS]; // the registered cgroups on its path, from the top down
	// Advance is published on top of the total. A CPU that stops in the middle of a rise or a fall holds
	// back half an allowance on average, which on 128 CPUs would add up to 16 MiB. With that half
	// published in advance, their errors cancel out.
	s64 advance;
	u64 task;          // the innermost watched cgroup on its path, or 0
	u64 run;           // of the thread, or 0 if that is none of the task's
	u32 rank, program; // of that run
	u64 runs_begun;    // on this CPU
	s64 task_mapped, rank_mapped; // the pages of their mappers, for the next publication alone
	s64 mapping_changes;          // pages of files that were mapped or unmapped since the last look at a mapper
	u64 padding[8];
};

// What happens inside a task.

// What the kernel holds for one user, or the most that it may.
struct share {
	s64 threads, ranks, programs;
};

// A watched cgroup.
struct task {
	struct share limit;          // for all tasks of its user together
	u32 max_ranks, max_programs; // over its life
	u32 user;                    // the index of its user's share
	u32 missed;                  // nonzero once something did not fit
	s64 ranks, programs;         // how many it has had; each is numbered from 1
	s64 threads;                 // whose figures are not final yet
	s64 shared_taken, shared_freed;
	u32 largest_program; // the one that holds the most memory now
	u32 peak_program;    // and the one that did at the task's peak
	s64 peak_pages, peak_program_pages;
	struct mapper mapper;
};

// Names a rank or a program.
struct part_key {
	u64 task, number;
};

// The counters that the kernel keeps for each thread.
struct used {
	s64 cpu_ns;             // exact
	s64 user_ns, system_ns; // counted in ticks, and so good only for their ratio
	s64 read_bytes, write_bytes, major_faults, run_delay_ns;
};

// A process that a launcher has started, with its descendants.
struct rank {
	s64 live;    // threads that have not exited
	s64 threads; // and those whose figures are not final yet
	struct entry memory;
	struct mapper mapper;
	s64 inherited_pages; // the peak that its first process kept from before its exec
	struct used used; // by the threads that have exited

	// Shared memory can be freed by others than its taker. These bound the error from that.
	s64 shared_taken, shared_freed;
	s64 freed_before;    // in the task, before the rank began
	s64 freed_by_others; // since then, up to the rank's peak
	s64 peak_if_kept;    // the peak, had it freed no shared memory

	u64 born_ns; // when its first process was forked
	u64 end_ns;  // when that process exited
	u64 last_exit_ns, first_oom_ns;
	u64 counted_ns; // when used last grew
	s64 oom_kills;
	u32 tgid;       // of the first process
	u32 own_pid;    // the same, in its own pid namespace
	u32 status;     // of that process, as wait gives it
	u32 oom_victim; // nonzero if that process was one
	u32 missed;     // nonzero if some process is not counted
	u32 wrapped;    // nonzero if acctd exec has made a task of it
	u32 has_io, has_run_delay;

	s64 name_pages; // the peak of the program that gave the name
	u8 name[PROGRAM_NAME];
	u64 launcher;          // the run that started it
	u64 changed;           // a bit for each variable that made it a rank
	u64 present;           // and for each whose value is in text
	u32 text_size;
	u8 contact[MAX_CONTACT]; // of the launcher
	u8 text[MAX_TEXT];       // each value ends with a NUL
	u64 start_ns;            // 0 until all else has been filled in
};

// All runs of one name in a task. Number 0 stands for the names that did not fit.
struct program {
	u8 name[PROGRAM_NAME];
	s64 runs;
	s64 pages; // of all its runs, now
	s64 peak;  // of its largest run
	struct used used;
};

struct name_key {
	u64 task;
	u8 name[PROGRAM_NAME];
};

// What one exec has started: the process, and its forks until they exec too.
struct run {
	u64 task;
	u32 user, rank, program; // rank is 0 outside ranks
	u32 tgid;                // of the process that called exec
	u64 launcher;            // the run that this process was forked from
	s64 threads;             // whose figures are not final yet
	s64 pages, shared;
	u8 name[PROGRAM_NAME];
	u8 contact[MAX_CONTACT];   // the address that a proxy of Hydra's reports to
	u32 numbers[MAX_NUMBERED]; // the values of those variables, plus one; 0 if there is none
	u32 places[MAX_VARIABLES]; // where each value lies in the environment; 0 if nowhere
};

struct thread {
	u64 run;
	struct used counted; // what has been added to its rank and program, or to earlier ones
};

// A process that has exited in a task. A GPU's driver may have a record of it, which has only the pid.
struct exit {
	u64 task;
	u32 tgid, rank;
};

// The memory that the programs and all collectors map. Page faults only read it.
struct header {
	u64 epoch;  // changes with the set of entries, which makes each CPU look its cgroup up again
	u64 tested; // one plus the hook's index, once the tracker may be joined
	// The ids by which a collector that joins finds the rest.
	u32 maps[6], links[6];
	u64 notes_exits; // nonzero on a node with GPUs
	u64 padding[7];

	u64 ranks_begun; // on the whole host, so that a poll sees at once that there is no new one
	struct share shares[SHARES];
	u32 generations[1 << GENERATION_BITS]; // see thread_mark
	struct exit exits[EXITS];              // by the low bits of the pid
} host;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1); // the loader makes it the number of CPUs
	__type(key, u32);
	__type(value, struct slot);
} slots SEC(".maps");

#define HASH_MAP(name, key_type, value_type, capacity) \
	struct {                                       \
		__uint(type, BPF_MAP_TYPE_HASH);       \
		__uint(map_flags, BPF_F_NO_PREALLOC);  \
		__uint(max_entries, capacity);         \
		__type(key, key_type);                 \
		__type(value, value_type);             \
	} name SEC(".maps")

HASH_MAP(entries, u64, struct entry, 32768); // by the cgroup's id
HASH_MAP(tasks, u64, struct task, 32768);    // likewise
HASH_MAP(ranks, struct part_key, struct rank, 65536);
HASH_MAP(programs, struct part_key, struct program, 65536);
HASH_MAP(names, struct name_key, u32, 65536); // the number of each program
HASH_MAP(runs, u64, struct run, 65536);
HASH_MAP(threads, u64, struct thread, 65536); // by the address of the task_struct
HASH_MAP(variables, u64, u32, MAX_VARIABLES); // the index of each, by the FNV-1a hash of its name

static __always_inline struct slot *slot_of(u32 cpu) { return bpf_map_lookup_elem(&slots, &cpu); }
static __always_inline struct entry *find_entry(u64 id) { return bpf_map_lookup_elem(&entries, &id); }
static __always_inline struct task *find_task(u64 id) { return bpf_map_lookup_elem(&tasks, &id); }
static __always_inline struct run *find_run(u64 id) { return bpf_map_lookup_elem(&runs, &id); }

// note_change tells the collector that the threads or the mappings of a watched task are worth another look.
static __always_inline void note_change(u64 task)
{
	struct entry *entry = find_entry(task);
	if (entry)
		ADD(entry->changes, 1);
}

static __always_inline struct rank *find_rank(u64 task, u32 number)
{
	struct part_key key = {task, number};
	return number ? bpf_map_lookup_elem(&ranks, &key) : NULL;
}

static __always_inline struct program *find_program(u64 task, u32 number)
{
	struct part_key key = {task, number};
	return bpf_map_lookup_elem(&programs, &key);
}

// find_thread falls back on the main thread for one that no fork announced, such as a worker of io_uring.
static __always_inline struct thread *find_thread(u64 address)
{
	struct thread *thread = bpf_map_lookup_elem(&threads, &address);
	if (thread)
		return thread;
	struct task_struct *unknown = (void *)address;
	u64 leader = (u64)BPF_CORE_READ(unknown, group_leader);
	return leader == address ? NULL : bpf_map_lookup_elem(&threads, &leader);
}

static __always_inline u32 *generation_of(u64 thread)
{
	return &host.generations[(thread * 0x9e3779b97f4a7c15) >> (64 - GENERATION_BITS)];
}

// thread_mark changes when a thread execs, and when its address passes to a new one. So a slot notices
// both without a lookup, on whichever CPU it is.
static __always_inline u64 thread_mark(u64 thread)
{
	return thread + ((u64)READ_ONCE(*generation_of(thread)) << 44);
}
