// Finds the launchers' variables in the environment of a process that has just called exec. Of any other
// variable, only the name is looked at.
#pragma once

#include "state.h"

// An environment is read up to CHUNKS * CHUNK variables.
#define CHUNKS 128
#define CHUNK 64

// pointer_size allows for 32-bit programs, whose stacks lie below 4 GiB.
static __always_inline u64 pointer_size(u64 stack) { return stack >> 32 ? 8 : 4; }

static __always_inline u64 read_pointer(u64 address)
{
	u64 wide = 0;
	u32 narrow = 0;
	if (pointer_size(address) == 8)
		bpf_probe_read_user(&wide, sizeof(wide), (void *)address);
	else
		bpf_probe_read_user(&narrow, sizeof(narrow), (void *)address);
	return wide | narrow;
}

// read_number returns one more than the number at an address, or 0 if the text there is no number below 2^30.
VERIFIED_ONCE int read_number(u64 address)
{
	u8 digits[12] = {};
	bpf_probe_read_user_str(digits, sizeof(digits), (void *)address);
	u64 number = 0;
	for (int i = 0; i < sizeof(digits) - 1; i++) {
		if (!digits[i])
			return i > 0 && number < 1 << 30 ? number + 1 : 0;
		if (digits[i] < '0' || digits[i] > '9')
			break;
		number = 10 * number + digits[i] - '0';
	}
	return 0;
}

VERIFIED_ONCE int note_variable(u64 run_id, u64 name_hash, u64 value, u64 environment)
{
	u32 *found = bpf_map_lookup_elem(&variables, &name_hash);
	struct run *run = found ? find_run(run_id) : NULL;
	if (!run)
		return 0;
	u8 first = 0;
	bpf_probe_read_user(&first, 1, (void *)value);
	u64 index = *found;
	barrier_var(index);
	if (!first || index >= MAX_VARIABLES)
		return 0;
	run->places[index] = value - environment;
	u32 number = read_number(value);
	barrier_var(index);
	if (index < MAX_NUMBERED)
		run->numbers[index] = number;
	return 0;
}

VERIFIED_ONCE int read_variable(u64 run_id, u64 variable, u64 environment)
{
	u8 name[MAX_NAME] = {};
	bpf_probe_read_user_str(name, sizeof(name), (void *)variable);
	u64 hash = 0xcbf29ce484222325;
	for (int i = 0; i < MAX_NAME && name[i]; i++) {
		if (name[i] == '=')
			return note_variable(run_id, hash, variable + i + 1, environment);
		hash = (hash ^ name[i]) * 0x100000001b3;
	}
	return 0;
}

// read_chunk reads the variables of some pointers, and reports whether they were the last.
VERIFIED_ONCE int read_chunk(u64 run_id, u64 pointers, u64 size, u64 environment)
{
	for (int i = 0; i < CHUNK; i++) {
		u64 variable = read_pointer(pointers + i * size);
		if (!variable)
			return true;
		read_variable(run_id, variable, environment);
	}
	return false;
}

// read_environment fills in the variables of a run, and reports whether it saw them all. The new stack begins
// with the count of arguments, and then has a list of pointers to those, and one of pointers to the variables.
VERIFIED_ONCE int read_environment(u64 run_id, u64 stack, u64 size, u64 environment)
{
	u64 pointers = stack + (read_pointer(stack) + 2) * size;
	for (int i = 0; i < CHUNKS; i++) {
		if (read_chunk(run_id, pointers + i * CHUNK * size, size, environment))
			return true;
	}
	return false;
}

// read_contact notes the address in "hydra_pmi_proxy --control-port ADDRESS". It is all that the ranks of one
// launch of MPICH have in common.
VERIFIED_ONCE int read_contact(u64 run_id, u64 stack, u64 size)
{
	char option[16] = {};
	bpf_probe_read_user_str(option, sizeof(option), (void *)read_pointer(stack + 2 * size));
	const char wanted[] = "--control-port";
	for (int i = 0; i < sizeof(wanted); i++) {
		if (option[i] != wanted[i])
			return 0;
	}
	struct run *run = find_run(run_id);
	if (run)
		bpf_probe_read_user_str(run->contact, sizeof(run->contact), (void *)read_pointer(stack + 3 * size));
	return 0;
}

// copy_value appends the value of one of a run's variables to the text of its rank, if there is room.
VERIFIED_ONCE int copy_value(u64 run_id, u64 index, u64 environment)
{
	struct run *run = find_run(run_id);
	if (!run || index >= MAX_VARIABLES)
		return 0;
	u64 place = run->places[index];
	struct rank *rank = place ? find_rank(run->task, run->rank) : NULL;
	if (!rank)
		return 0;
	u64 at = rank->text_size;
	barrier_var(at);
	if (at > MAX_TEXT - MAX_VALUE)
		return 0;
	long size = bpf_probe_read_user_str(rank->text + at, MAX_VALUE, (void *)(environment + place));
	if (size > 0) {
		rank->text_size = at + size;
		rank->present |= 1ULL << index;
	}
	return 0;
}
