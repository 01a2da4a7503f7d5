// Times a PMIx fence, how far apart its ranks leave it, a lookup, and an accept. Run it with 2 ranks.
#include <netinet/in.h>
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 300 };

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void must(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s failed\n", what);
        exit(1);
    }
}

static void exchange(const pmix_proc_t *self) {
    pmix_proc_t peer = *self;
    peer.rank = 1 - self->rank;
    for (int round = 0; round < ROUNDS; round++) {
        pmix_key_t key = "card";
        pmix_value_t card = {.type = PMIX_STRING, .data.string = "10.0.0.1/24:1024"}, *found;
        must(!PMIx_Put(PMIX_GLOBAL, key, &card) && !PMIx_Commit(), "put");
        pmix_info_t collect = {.key = PMIX_COLLECT_DATA, .value = {PMIX_BOOL, {.flag = true}}};
        long entered = now();
        must(!PMIx_Fence(NULL, 0, &collect, 1), "fence");
        long left = now();
        must(!PMIx_Get(&peer, key, NULL, 0, &found), "get");
        printf("fence %d %ld %ld %ld\n", round, entered, left, now() - left);
        PMIX_VALUE_RELEASE(found);
    }
}

// As an event loop does it: wait, accept, and watch the new socket.
static void accepts(void) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t len = sizeof at;
    struct sockaddr *address = (struct sockaddr *)&at;
    int listener = socket(AF_INET, SOCK_STREAM, 0), poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    must(!bind(listener, address, len) && !listen(listener, ROUNDS), "listen");
    must(!getsockname(listener, address, &len), "getsockname");
    must(!epoll_ctl(poller, EPOLL_CTL_ADD, listener, &event), "epoll_ctl");
    for (int round = 0; round < ROUNDS; round++)
        must(!connect(socket(AF_INET, SOCK_STREAM, 0), address, len), "connect");
    for (int round = 0; round < ROUNDS; round++) {
        long began = now();
        must(epoll_wait(poller, &event, 1, 1000) == 1, "epoll_wait");
        must(!epoll_ctl(poller, EPOLL_CTL_ADD, accept(listener, NULL, NULL), &event), "accept");
        printf("accept %ld\n", now() - began);
    }
}

int main(void) {
    static char unprinted[1 << 16];
    pmix_proc_t self;
    // Printing would wake the launcher, which also serves the fence.
    setvbuf(stdout, unprinted, _IOFBF, sizeof unprinted);
    must(!PMIx_Init(&self, NULL, 0), "PMIx_Init");
    exchange(&self);
    for (pmix_rank_t printing = 0; printing < 2; printing++) {
        if (printing == self.rank) {
            accepts();
            fflush(stdout);
            usleep(100000);
        }
        must(!PMIx_Fence(NULL, 0, NULL, 0), "fence");
    }
    return PMIx_Finalize(NULL, 0);
}
