// SPDX-License-Identifier: GPL-2.0-or-later
// Each TEST registers itself; main_test.c runs them in a scratch directory.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void register_test(const char *name, void (*run)(void));

#define TEST(name) \
	static void name(void); \
	__attribute__((constructor)) static void register_##name(void) { register_test(#name, name); } \
	static void name(void)

#define CHECK(condition) \
	do { \
		if (condition) break; \
		fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
		_Exit(1); \
	} while (0)

#define CHECK_TEXT(got, want) \
	do { \
		if (strcmp(got, want) == 0) break; \
		fprintf(stderr, "%s:%d: got  %s\nwant %s\n", __FILE__, __LINE__, got, want); \
		_Exit(1); \
	} while (0)

// Returns a copy of text, of exactly its size, with a few seeded changes. The caller frees it.
char *mutated(const char *text, unsigned *seed);
