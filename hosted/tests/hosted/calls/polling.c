#include "probe.h"
#include <sys/eventfd.h>
#include <sys/select.h>

int main(void) {
    int ends[2], tcp[2];
    char bytes[8];
    pipe(ends);
    struct pollfd entries[] = {{ends[0], POLLIN, 0}, {-1, POLLIN, 7}, {ends[1], POLLOUT, 0}, {99, POLLIN, 0}};
    TOOK(10, CALL(poll, entries, 2, 10));
    CALL(poll, entries, 4, -1);
    for (int i = 0; i < 4; i++) SHOW(entries[i].revents);
    struct timespec left = *MS(10);
    TOOK(10, CALL(ppoll, entries, 1, &left, NULL, 8));
    SHOW(left.tv_nsec);

    fd_set reads, writes;
    FD_ZERO(&reads);
    FD_SET(ends[0], &reads);
    writes = reads;
    FD_SET(ends[1], &writes);
    CALL(select, 10, &reads, &writes, NULL, NULL);
    SHOW(FD_ISSET(ends[0], &reads) * 2 + FD_ISSET(ends[1], &writes));
    TOOK(10, CALL(select, 0, NULL, NULL, NULL, &(struct timeval){0, 10000}));
    FD_SET(9, &reads);
    CALL(pselect6, 10, &reads, NULL, NULL, MS(1), NULL);

    /* A signal that only the wait lets in. */
    sigset_t none, blocked;
    sigemptyset(&none);
    catch_signal(SIGUSR1, SA_RESTART);
    block(SIGUSR1);
    int epoll = epoll_create1(0);
    struct epoll_event event;
    raise(SIGUSR1);
    CALL(ppoll, entries, 1, NULL, &none, 8);
    raise(SIGUSR1);
    SHOW(pselect(0, NULL, NULL, NULL, NULL, &none));
    raise(SIGUSR1);
    CALL(epoll_pwait, epoll, &event, 1, -1, &none, 8);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    SHOW(caught * 10 + sigismember(&blocked, SIGUSR1));

    TOOK(10, CALL(epoll_wait, epoll, &event, 1, 10));
    CALL(epoll_pwait2, epoll, &event, 1, MS(1), NULL, 8);
    CALL(epoll_wait, epoll, &event, 0, 0);
    CALL(epoll_wait, ends[0], &event, 1, 0);

    connected(tcp);
    epoll_ctl(epoll, EPOLL_CTL_ADD, tcp[1], &(struct epoll_event){EPOLLIN | EPOLLRDHUP | EPOLLET, {.u64 = 5}});
    for (int edge = 0; edge < 2; edge++) {
        write(tcp[0], "a", 1);
        SHOW(epoll_wait(epoll, &event, 1, 60000));
        SHOW(event.events * 100 + event.data.u64);
        SHOW(epoll_wait(epoll, &event, 1, 5));
    }
    SHOW(read(tcp[1], bytes, 8));
    shutdown(tcp[0], SHUT_WR);
    SHOW(epoll_wait(epoll, &event, 1, 60000));
    SHOW(event.events);
    setsockopt(tcp[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(tcp[0]);
    SHOW(epoll_wait(epoll, &event, 1, 60000));
    SHOW(event.events);
    close(tcp[1]);
    SHOW(epoll_wait(epoll, &event, 1, 0));

    struct sockaddr_in deaf;
    bound(SOCK_STREAM, &deaf);
    int refused = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    connect(refused, (Any)&deaf, sizeof deaf);
    epoll_ctl(epoll, EPOLL_CTL_ADD, refused, &(struct epoll_event){EPOLLOUT, {.u64 = 6}});
    SHOW(epoll_wait(epoll, &event, 1, 60000));
    SHOW(event.events);

    int counter = eventfd(0, 0);
    if (fork() == 0) _exit(usleep(2000) + eventfd_write(counter, 3));
    SHOW(read(counter, bytes, 8));
    SHOW(bytes[0]);
}
