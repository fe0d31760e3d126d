// An MPI program in which one rank has more work, and each rank knows its own time inside MPI.
//
// Usage: uneven ROUNDS MS RANK FACTOR [stop | sleep]
//
// In each round every rank computes for MS of CPU time, and RANK for FACTOR times as long. Then all meet. After the
// last round, RANK may stop itself or sleep for good, so that the others wait for ever. Each rank prints its number
// and the CPU microseconds that it spent inside MPI.
//
// Built with -fopenmp, one thread does that work and the others wait for it. The time of those is printed too.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long used_us(clockid_t clock) {
	struct timespec used;
	clock_gettime(clock, &used);
	return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

// work returns the time that it took. Some of it is in libc, which a waiting rank calls too.
static long work(long us) {
	static char page[1 << 16];
	long from = used_us(CLOCK_THREAD_CPUTIME_ID), now = from;
	for (; now < from + us; now = used_us(CLOCK_THREAD_CPUTIME_ID)) {
		for (volatile int i = 0; i < 20000; i++)
			continue;
		for (int i = 0; i < 16; i++)
			memset(page, page[i] + 1, sizeof(page) - i);
	}
	return now - from;
}

int main(int argc, char **argv) {
	if (argc < 5)
		return 2;
	long worked = used_us(CLOCK_PROCESS_CPUTIME_ID), in_openmp = 0;
	int rank, level;
	MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	int odd = rank == atoi(argv[3]);
	for (int round = 0; round < atoi(argv[1]); round++) {
		long before = used_us(CLOCK_PROCESS_CPUTIME_ID), took = 0;
#pragma omp parallel
#pragma omp master
		took = work(1000 * atof(argv[2]) * (odd ? atof(argv[4]) : 1));
		worked += took;
		in_openmp += used_us(CLOCK_PROCESS_CPUTIME_ID) - before - took;
		MPI_Barrier(MPI_COMM_WORLD);
	}
	if (odd && argc > 5 && strcmp(argv[5], "stop") == 0)
		raise(SIGSTOP);
	while (odd && argc > 5)
		pause();
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
	printf("%d %ld %ld\n", rank, used_us(CLOCK_PROCESS_CPUTIME_ID) - worked - in_openmp, in_openmp);
}
