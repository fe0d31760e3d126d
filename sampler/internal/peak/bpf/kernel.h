// The few members of the kernel's structures that the tracker reads. Their places are looked up in the
// running kernel's BTF when the programs are loaded, so neither their order nor the others matter.
#pragma once

#include <stdbool.h>

typedef unsigned char __u8, u8;
typedef short __s16;
typedef unsigned short __u16, __be16;
typedef int __s32, s32;
typedef unsigned int __u32, u32, __be32, __wsum;
typedef long long __s64, s64;
typedef unsigned long long __u64, u64;

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

// From the kernel's interface, which never changes them.
#define BPF_MAP_TYPE_HASH 1
#define BPF_MAP_TYPE_ARRAY 2
#define BPF_F_NO_PREALLOC 1
#define BPF_F_MMAPABLE 1024
#define BPF_NOEXIST 1
#define EEXIST 17
#define SIGNAL_GROUP_EXIT 4
#define MM_FILEPAGES 0

enum node_stat_item { NR_ANON_MAPPED, NR_FILE_MAPPED, NR_SHMEM, NR_PAGETABLE, NR_SWAPCACHE };
enum cgroup_subsys_id { memory_cgrp_id };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kernfs_node {
	u64 id;
};

struct cgroup {
	int level;
	struct kernfs_node *kn;
	struct cgroup *ancestors[0];
};

// Before Linux 6.1.
struct cgroup___ids {
	u64 ancestor_ids[0];
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
	u64 serial_nr;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
};

struct page_counter {
	unsigned long watermark;
};

struct mem_cgroup {
	struct cgroup_subsys_state css;
	struct page_counter memory;
};

struct lruvec {
	unsigned long flags;
};

struct mem_cgroup_per_node {
	struct lruvec lruvec;
	struct mem_cgroup *memcg;
};

struct percpu_counter {
	s64 count;
};

struct mm_struct {
	unsigned long data_vm, stack_vm;
	unsigned long start_stack, arg_start, env_start, env_end;
	struct percpu_counter rss_stat[1];
};

typedef struct {
	long counter;
} atomic_long_t;

struct mm_struct___tables {
	atomic_long_t pgtables_bytes;
};

// Before Linux 6.2.
struct mm_rss_stat {
	atomic_long_t count[1];
};

struct mm_struct___atomic {
	struct mm_rss_stat rss_stat;
};

typedef struct {
	int counter;
} atomic_t;

struct signal_struct {
	atomic_t live;
	int nr_threads;
	int group_exit_code;
	unsigned int flags;
	struct mm_struct *oom_mm;
	unsigned long maxrss;
};

struct upid {
	int nr;
};

struct pid {
	unsigned int level;
	struct upid numbers[0];
};

struct sched_entity {
	u64 sum_exec_runtime;
};

struct sched_info {
	u64 run_delay;
};

struct task_io_accounting {
	u64 rchar, wchar;
};

struct task_struct {
	int tgid;
	int exit_code;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
	struct mm_struct *mm;
	struct css_set *cgroups;
	u64 start_boottime;
	struct sched_entity se;
	u64 utime, stime;
	unsigned long maj_flt;
	struct sched_info sched_info;
	struct task_io_accounting ioac;
};

struct seq_file;

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop

// A function that is not static is verified once, by itself, and not again for each call or each turn of a
// loop. That keeps loading quick. It can take only numbers.
#define VERIFIED_ONCE __attribute__((noinline))

#define READ_ONCE(x) (*(volatile typeof(x) *)&(x))

// The result is never used, since Linux 5.10 has no atomic instruction that returns one.
#define ADD(x, amount) ((void)__sync_fetch_and_add(&(x), (amount)))

// read_word returns the word at an address of the kernel's, or 0. The verifier takes it for a plain number.
static __always_inline u64 read_word(const void *address)
{
	u64 word = 0;
	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}

// ancestor_id returns the id of the cgroup at a level on the path to a cgroup. The root has level 0.
static __always_inline u64 ancestor_id(struct cgroup *cgroup, u64 level)
{
	struct cgroup___ids *old = (void *)cgroup;
	if (bpf_core_field_exists(old->ancestor_ids))
		return read_word((void *)old + bpf_core_field_offset(old->ancestor_ids) + 8 * level);
	void *ancestors = (void *)cgroup + bpf_core_field_offset(cgroup->ancestors);
	struct cgroup *ancestor = (void *)read_word(ancestors + 8 * level);
	return BPF_CORE_READ(ancestor, kn, id);
}

static __always_inline struct mem_cgroup *memory_cgroup_of(struct task_struct *thread)
{
	struct css_set *set = BPF_CORE_READ(thread, cgroups);
	u64 controller = bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id);
	void *state = (void *)read_word((void *)set + bpf_core_field_offset(set->subsys) + 8 * controller);
	struct mem_cgroup *memcg = NULL;
	return state - bpf_core_field_offset(memcg->css);
}

// file_pages returns how many pages of files an address space has mapped, without those in tmpfs.
static __always_inline s64 file_pages(struct mm_struct *mm)
{
	struct mm_struct___atomic *old = (void *)mm;
	if (bpf_core_field_exists(old->rss_stat.count))
		return BPF_CORE_READ(old, rss_stat.count[MM_FILEPAGES].counter);
	return BPF_CORE_READ(mm, rss_stat[MM_FILEPAGES].count);
}

static __always_inline s64 page_table_bytes(struct mm_struct *mm)
{
	struct mm_struct___tables *tables = (void *)mm;
	return BPF_CORE_READ(tables, pgtables_bytes.counter);
}
