// SPDX-License-Identifier: GPL-2.0-or-later
// Calls a function twice a second from a thread of its own, for what Slurm announces through no plugin interface.
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "base.h"

struct ticker {
	bool (*tick)(void *context); // It returns whether it waits for something, and wants the next call at once.
	void *context;
	pthread_mutex_t *lock; // Each call holds it. A call is left out while another thread has it.
	pthread_t thread;
	sem_t stop;
	bool running;
};

void ticker_start(struct ticker *, pthread_mutex_t *lock, bool (*tick)(void *), void *context);

// Returns when the thread has ended. The caller may hold the lock.
void ticker_stop(struct ticker *);
