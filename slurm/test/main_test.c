// SPDX-License-Identifier: GPL-2.0-or-later
#include <dirent.h>
#include <ftw.h>
#include <unistd.h>

#include "check.h"

static struct {
	const char *name;
	void (*run)(void);
} tests[64];
static size_t test_count;

void register_test(const char *name, void (*run)(void)) {
	tests[test_count].name = name;
	tests[test_count++].run = run;
}

char *mutated(const char *text, unsigned *seed) {
	static const char awkward[] = "{}[]\",:\\\n /-.09\x01\xff";
	size_t length = strlen(text);
	char *copy = strndup(text, rand_r(seed) % 4 ? length : (size_t)rand_r(seed) % length);
	length = strlen(copy);
	for (int changes = rand_r(seed) % 6; length > 0 && changes > 0; changes--)
		copy[(size_t)rand_r(seed) % length] = awkward[(size_t)rand_r(seed) % (sizeof awkward - 1)];
	return copy;
}

static int count_descriptors(void) {
	int count = 0;
	DIR *dir = opendir("/proc/self/fd");
	while (readdir(dir)) count++;
	closedir(dir);
	return count;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where) {
	(void)status, (void)kind, (void)where;
	return remove(path);
}

int main(void) {
	char scratch[] = "/tmp/acctd-check.XXXXXX";
	CHECK(mkdtemp(scratch) && chdir(scratch) == 0);
	setvbuf(stdout, NULL, _IONBF, 0);
	for (size_t i = 0; i < test_count; i++) {
		int descriptors = count_descriptors();
		tests[i].run();
		CHECK(count_descriptors() == descriptors);
		printf("ok  %s\n", tests[i].name);
	}
	CHECK(nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
	return 0;
}
