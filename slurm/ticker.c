// SPDX-License-Identifier: GPL-2.0-or-later
#include "ticker.h"

#include <signal.h>
#include <time.h>

// The first calls come sooner, since most of what they wait for happens at a step's start.
enum { FIRST_MS = 2, LAST_MS = 500 };

static bool stops_within(struct ticker *ticker, int64_t ms) {
	int64_t until = wall_ms() + ms;
	return sem_timedwait(&ticker->stop, &(struct timespec){until / 1000, until % 1000 * 1000000}) == 0;
}

static void *run(void *state) {
	struct ticker *ticker = state;
	for (int64_t ms = FIRST_MS; !stops_within(ticker, ms);) {
		if (pthread_mutex_trylock(ticker->lock) != 0) continue;
		ms = ticker->tick(ticker->context) ? FIRST_MS : smaller(4 * ms, LAST_MS);
		pthread_mutex_unlock(ticker->lock);
	}
	return NULL;
}

void ticker_start(struct ticker *ticker, pthread_mutex_t *lock, bool (*tick)(void *), void *context) {
	*ticker = (struct ticker){.tick = tick, .context = context, .lock = lock};
	sigset_t all, before; // The thread must take none of slurmstepd's signals.
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	ticker->running = sem_init(&ticker->stop, 0, 0) == 0 && pthread_create(&ticker->thread, NULL, run, ticker) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void ticker_stop(struct ticker *ticker) {
	if (!ticker->running) return;
	sem_post(&ticker->stop);
	pthread_join(ticker->thread, NULL);
	sem_destroy(&ticker->stop);
	ticker->running = false;
}
