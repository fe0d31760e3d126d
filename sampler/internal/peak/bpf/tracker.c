// The tracker's programs. After a change to any file here, run go generate in the folder above.
#include "exec.h"
#include "memory.h"

// The kernel lets only GPL-compatible programs read its memory.
char program_license[] SEC("license") = "Dual MIT/GPL";

// These make the types that no map names part of the object, from which the Go types are generated.
const enum size *const size_type __attribute__((used));
const struct report *const report_type __attribute__((used));

// One of the next three is loaded. Of an int argument, only the low half is defined.

SEC("tp_btf/mod_memcg_lruvec_state")
int on_tracepoint(u64 *arguments)
{
	enum kind kind = kind_of(arguments[1], arguments[2]);
	if (kind == OTHER_KIND)
		return 0;
	if (kind == MAPPING) {
		count_mapping((s32)arguments[2]);
		return 0;
	}
	// The verifier knows this pointer's type, which saves the call of a helper.
	struct mem_cgroup *memcg = (void *)arguments[0];
	u64 serial = memcg->css.serial_nr;
	u32 cpu = bpf_get_smp_processor_id();
	struct slot *slot = slot_of(cpu);
	if (!slot)
		return 0;
	if (!belongs_to(slot, serial))
		claim_for_cgroup(cpu, read_word(arguments), serial);
	count_change(cpu, slot, kind, (s32)arguments[2]);
	return 0;
}

SEC("fentry/__mod_memcg_lruvec_state")
int on_fentry(u64 *arguments)
{
	enum kind kind = kind_of(arguments[1], arguments[2]);
	if (kind != OTHER_KIND)
		count_call(read_word(arguments), kind, arguments[2]);
	return 0;
}

SEC("kprobe/__mod_memcg_lruvec_state")
int on_kprobe(void *registers)
{
	s32 pages = read_word(registers + register_offsets[2]);
	enum kind kind = kind_of(read_word(registers + register_offsets[1]), pages);
	if (kind != OTHER_KIND)
		count_call(read_word(registers + register_offsets[0]), kind, pages);
	return 0;
}

// The rest find ranks and programs.

SEC("tp_btf/sched_process_fork")
int on_fork(u64 *arguments)
{
	follow_fork(read_word(arguments + 1));
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(u64 *arguments)
{
	follow_exec();
	return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(u64 *arguments)
{
	follow_exit();
	return 0;
}

SEC("tp_btf/sched_process_free")
int on_free(u64 *arguments)
{
	follow_free(read_word(arguments));
	return 0;
}

// A collector runs this once for each poll, over all threads of the host.
SEC("iter/task")
int on_each_thread(struct bpf_iter__task *context)
{
	struct seq_file *to = context->meta->seq;
	u64 address = read_word(&context->task);
	if (address)
		report_thread(to, address);
	return 0;
}
