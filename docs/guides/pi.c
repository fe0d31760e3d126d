// An MPI program with an imbalance: it sums a series for pi, and rank 1 gets four times the terms of any other rank.
// Build it with: mpicc -O1 -o pi pi.c
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
	const long share = 1000000000;
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);

	long first = share * (rank > 1 ? rank + 3 : rank);
	long end = first + share * (rank == 1 ? 4 : 1);
	double part = 0, pi;
	for (long term = first; term < end; term++)
		part += (term % 2 ? -4.0 : 4.0) / (2 * term + 1);

	// The other ranks wait here for rank 1, and spin while they do.
	MPI_Allreduce(&part, &pi, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	if (rank == 0)
		printf("pi is about %.8f\n", pi);
	MPI_Finalize();
}
