// Programs that tests call directly, to run the tracker's own code in ways that a small host cannot.
#include "memory.h"

char program_license[] SEC("license") = "Dual MIT/GPL";

// change_on_cpu takes a CPU and a number of pages, and counts that change to anonymous memory.
SEC("raw_tp")
int change_on_cpu(u64 *arguments)
{
	u32 cpu = arguments[0];
	struct slot *slot = slot_of(cpu);
	if (slot)
		count_change(cpu, slot, ANONYMOUS, arguments[1]);
	return 0;
}

// offer_maximum adds one to the total of entry 1, and offers the sum as a maximum. If the peak is below that
// afterwards, it counts a loss in the entry's swapped.
SEC("socket")
int offer_maximum(void *packet)
{
	u64 id = 1;
	struct entry *entry = bpf_map_lookup_elem(&entries, &id);
	if (!entry)
		return 0;
	ADD(entry->total.now, 1);
	s64 offer = READ_ONCE(entry->total.now);
	raise(&entry->total, offer);
	if (READ_ONCE(entry->total.peak) < offer)
		ADD(entry->swapped, 1);
	return 0;
}
