/* Passes a small message round a ring of ranks, and then a large one. */
#include <mpi.h>
#include <stdio.h>

static char buffer[1 << 20];

int main(int argc, char **argv) {
    int rank, ranks, sizes[] = {8, sizeof buffer};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    for (int round = 0; round < 2; round++) {
        if (rank == 0) MPI_Send(buffer, sizes[round], MPI_BYTE, next, 0, MPI_COMM_WORLD);
        MPI_Recv(buffer, sizes[round], MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank != 0) MPI_Send(buffer, sizes[round], MPI_BYTE, next, 0, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("the ring of %d ranks is closed\n", ranks);
    return MPI_Finalize();
}
