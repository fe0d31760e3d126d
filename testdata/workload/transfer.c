// Rank 0 puts 64 MiB into memory that rank 1 has never touched, and then sends it 32 MiB more. With single-copy
// transfers, the first makes the kernel give pages to rank 1 while rank 0 runs. Each rank prints its number and the
// bytes of private memory that it holds at its peak.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PUT = 64 << 20, SENT = 32 << 20 };

static long private_bytes(void) {
	char line[256];
	long kib = -1;
	FILE *status = fopen("/proc/self/status", "r");
	while (fgets(line, sizeof line, status)) sscanf(line, "RssAnon: %ld", &kib);
	fclose(status);
	return kib * 1024;
}

int main(int argc, char **argv) {
	int rank;
	MPI_Win window;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	char *buffer = malloc(PUT + SENT);
	if (rank == 0) memset(buffer, 1, PUT + SENT);

	MPI_Win_create(buffer, PUT, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	if (rank == 0) MPI_Put(buffer, PUT, MPI_CHAR, 1, 0, PUT, MPI_CHAR, window);
	MPI_Win_fence(0, window);
	if (rank == 0) MPI_Send(buffer + PUT, SENT, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
	else MPI_Recv(buffer + PUT, SENT, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

	printf("%d %ld\n", rank, private_bytes());
	MPI_Win_free(&window);
	MPI_Finalize();
}
