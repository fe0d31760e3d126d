// SPDX-License-Identifier: GPL-2.0-or-later
// This file has the helpers for figures, clocks and small files that all other files use.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

// Figures are never negative, so larger() prefers any known figure to an unknown one.
enum { UNKNOWN = -1 };

static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t or_zero(int64_t figure) { return larger(figure, 0); }

int64_t wall_ms(void);
int64_t monotonic_ms(void);

// Copies as much of text as fits. NULL is empty.
void copy_text(char *to, size_t size, const char *text);
#define COPY_TEXT(array, text) copy_text(array, sizeof(array), text)

// Parses the digits at the start of text. Anything else, and overflow, is UNKNOWN.
int64_t parse_figure(const char *text);

// Returns the number in the line "key N" of a kernel file.
int64_t keyed_figure(const char *text, const char *key);

// Reads a kernel file in one call and ends it with a NUL. On failure the text is empty.
size_t read_small(int dir, const char *name, char *text, size_t size);

bool write_all(int fd, const char *bytes, size_t length);

// Makes a directory if need be, and opens it unless another user could write to it. On failure it sets errno.
int open_private_dir(const char *path);

// Gives the path of a file in the directory of the shared object that holds an address.
bool path_beside(const void *address, const char *name, char path[PATH_MAX]);
