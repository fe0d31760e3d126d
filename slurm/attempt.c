// SPDX-License-Identifier: GPL-2.0-or-later
#include "attempt.h"

#include <sys/mman.h>
#include <unistd.h>

struct attempt_notice *attempt_notice_open(void) {
	void *shared = mmap(NULL, sizeof(struct attempt_notice), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	return shared == MAP_FAILED ? NULL : shared;
}

void attempt_notice_close(struct attempt_notice *notice) {
	if (notice) munmap(notice, sizeof *notice);
}

void attempt_tell(struct attempt_notice *notice, int64_t attempt, int timeout_ms) {
	if (!notice) return;
	notice->attempt = attempt;
	int64_t deadline = monotonic_ms() + timeout_ms;
	while (notice->awaited && monotonic_ms() < deadline) usleep(500);
}
