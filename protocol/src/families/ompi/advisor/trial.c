/* The first and the last rank send each other a small message, and then large ones.
   With an argument, the last rank begins. */
#include <mpi.h>

static char buffer[4 << 20];

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int from = argc > 1 ? ranks - 1 : 0, to = ranks - 1 - from;
    for (int message = 0; message < 6 && from != to; message++) {
        int size = message < 2 ? 8 : sizeof buffer, sender = from;
        if (rank == from) MPI_Send(buffer, size, MPI_BYTE, to, 0, MPI_COMM_WORLD);
        if (rank == to) MPI_Recv(buffer, size, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        from = to;
        to = sender;
    }
    return MPI_Finalize();
}
