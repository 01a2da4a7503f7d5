// usage: first_message START_LOCK END_LOCK [BYTES [ROUNDS]]
//
// Open MPI's side of lab/wireup_time.py: every rank sends 4 bytes to every other. The barriers are
// file locks, because an MPI barrier would itself make connections.
//
// With BYTES, for lab/explain.py, the pairs first take turns as they did in the recordings. Those
// had four rounds, which Open MPI needs to get to every one of eight rails.
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// The lower rank of each pair sends, and the higher answers.
static void exchange_in_turn(int rank, int size, int bytes) {
    char *message = calloc(bytes, 1);
    if (!message) MPI_Abort(MPI_COMM_WORLD, 1);
    for (int peer = 0; peer < size; peer++) {
        if (peer == rank) continue;
        if (rank < peer) MPI_Send(message, bytes, MPI_BYTE, peer, 2, MPI_COMM_WORLD);
        MPI_Recv(message, bytes, MPI_BYTE, peer, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank > peer) MPI_Send(message, bytes, MPI_BYTE, peer, 2, MPI_COMM_WORLD);
    }
    free(message);
}

int main(int argc, char **argv) {
    int rank, size, count = 0, arrived;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int start_lock = open(argv[1], O_RDONLY), end_lock = open(argv[2], O_RDONLY);
    int *inbox = calloc(size, sizeof *inbox);
    MPI_Request *requests = calloc(2 * size, sizeof *requests);
    if (start_lock < 0 || end_lock < 0 || !inbox || !requests) MPI_Abort(MPI_COMM_WORLD, 1);

    puts("ready");
    fflush(stdout);
    flock(start_lock, LOCK_SH);
    if (argc > 3) {
        exchange_in_turn(rank, size, 8);
        for (int rounds = argc > 4 ? atoi(argv[4]) : 1; rounds > 0; rounds--)
            exchange_in_turn(rank, size, atoi(argv[3]));
    }
    long long start = now_ns();
    for (int peer = 0; peer < size; peer++) {
        if (peer == rank) continue;
        MPI_Irecv(&inbox[peer], 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[count++]);
        MPI_Isend(&rank, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[count++]);
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    printf("%lld %lld\n", start, now_ns());
    fflush(stdout);

    // A send counts as complete once it is queued, so a finished rank must still make progress.
    while (flock(end_lock, LOCK_SH | LOCK_NB) != 0) {
        MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
        usleep(50);
    }
    return MPI_Finalize();
}
