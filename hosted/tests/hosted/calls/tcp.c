#include "probe.h"
#include <sys/sendfile.h>

static char large[4 << 20];

static void dialling(void) {
    struct sockaddr_in address, name;
    socklen_t len = sizeof name;
    int listener = bound(SOCK_STREAM, &address), fd = socket(AF_INET, SOCK_STREAM, 0);
    events("a new socket", fd, 0);
    CALL(bind, fd, &address, sizeof address);
    CALL(bind, listener, &address, sizeof address);
    CALL(bind, fd, &address, 3);
    CALL(getpeername, fd, &name, &len);
    CALL(accept, listener, NULL, NULL);
    CALL(recvfrom, fd, large, 1, 0, NULL, NULL);
    CALL(sendto, fd, large, 1, MSG_NOSIGNAL, NULL, 0);
    CALL(shutdown, fd, SHUT_WR);
    CALL(listen, 1, 1);
    CALL(connect, fd, &address, sizeof address);

    int hasty = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CALL(connect, hasty, &address, sizeof address);
    events("a refused dial", hasty, POLLOUT);
    SHOW(option(hasty, SOL_SOCKET, SO_ERROR));
    SHOW(option(hasty, SOL_SOCKET, SO_ERROR));
    events("after its error is read", hasty, 0);
    CALL(connect, hasty, &address, sizeof address);

    CALL(listen, listener, 4);
    SHOW(option(listener, SOL_SOCKET, SO_ACCEPTCONN));
    events("an idle listener", listener, 0);
    CALL(connect, fd, &address, sizeof address);
    CALL(connect, fd, &address, sizeof address);
    events("a listener with a caller", listener, POLLIN);
    int taken = syscall(SYS_accept4, listener, &name, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
    SHOW(fcntl(taken, F_GETFD) + (fcntl(taken, F_GETFL) & O_NONBLOCK));
    CALL(getsockname, fd, &address, &len);
    SHOW(address.sin_port == name.sin_port && address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
    CALL(read, taken, large, 1);

    getsockname(listener, (Any)&address, &len);
    CALL(connect, hasty, &address, sizeof address);
    events("a dial that got through", hasty, POLLOUT);
    CALL(connect, hasty, &address, sizeof address);
    CALL(connect, hasty, &address, sizeof address);
    events("the listener", listener, POLLIN);
    close(listener);
    events("a connection whose listener has closed", hasty, POLLIN);
    CALL(read, hasty, large, 1);
    CALL(read, hasty, large, 1);
}

static void moving(void) {
    int ends[2], waiting;
    char a[4] = "", b[8] = "";
    connected(ends);
    CALL(writev, ends[0], (struct iovec[]){{"ab", 2}, {"", 0}, {"cdefg", 5}}, 3);
    CALL(recvfrom, ends[1], b, 3, MSG_PEEK, NULL, NULL);
    CALL(ioctl, ends[1], FIONREAD, &waiting);
    SHOW(waiting);
    CALL(readv, ends[1], (struct iovec[]){{a, 3}, {b, 7}}, 2);
    dprintf(1, "%s %s\n", a, b);
    CALL(recvfrom, ends[1], b, 1, MSG_DONTWAIT, NULL, NULL);
    CALL(setsockopt, ends[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000}, 16);
    TOOK(5, CALL(read, ends[1], b, 1));
    setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0}, 16);
    CALL(pread64, ends[1], b, 1, 0);

    int file = memfd_create("file", 0);
    off_t offset = 2;
    write(file, "0123456789", 10);
    CALL(sendfile, ends[0], file, &offset, 100);
    CALL(recvfrom, ends[1], large, 8, MSG_WAITALL, NULL, NULL);
    SHOW(offset * 1000 + large[0]);

    pid_t child = fork();
    if (child == 0) _exit(write(ends[0], "ab", 2) + usleep(5000) + write(ends[0], "cd", 2));
    CALL(recvfrom, ends[1], large, 4, MSG_PEEK | MSG_WAITALL, NULL, NULL);
    SHOW(read(ends[1], large, 4) + status_of(child));

    child = fork();
    if (child == 0) {
        for (size_t i = 0; i < sizeof large; i++) large[i] = i % 251;
        _exit(write(ends[0], large, sizeof large) != sizeof large);
    }
    struct iovec all = {large, sizeof large};
    CALL(recvmsg, ends[1], &(struct msghdr){.msg_iov = &all, .msg_iovlen = 1}, MSG_WAITALL);
    int wrong = 0;
    for (size_t i = 0; i < sizeof large; i++) wrong += large[i] != (char)(i % 251);
    SHOW(wrong + status_of(child));

    /* A peer that does not read holds a writer up at last. */
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    do while (write(ends[0], large, sizeof large) > 0) {}
    while (poll(&(struct pollfd){ends[0], POLLOUT, 0}, 1, 50) > 0);
    SHOW(errno == EAGAIN);
    while (poll(&(struct pollfd){ends[0], POLLOUT, 0}, 1, 0) == 0) recv(ends[1], large, sizeof large, MSG_DONTWAIT);
    events("a writer with room again", ends[0], 0);
}

static void ending(void) {
    int ends[2];
    catch_signal(SIGPIPE, 0);
    connected(ends);
    CALL(shutdown, ends[0], SHUT_WR);
    events("after the peer's FIN", ends[1], POLLIN);
    CALL(read, ends[1], large, 1);
    CALL(write, ends[0], "x", 1);
    SHOW(caught);
    CALL(write, ends[1], "x", 1);
    CALL(shutdown, ends[1], SHUT_WR);
    events("after both", ends[0], POLLRDHUP);

    connected(ends);
    int copy = dup(ends[0]);
    close(ends[0]);
    SHOW(poll(&(struct pollfd){ends[1], POLLIN, 0}, 1, 10));
    close(copy);
    CALL(read, ends[1], large, 1);
    CALL(write, ends[1], "x", 1);
    events("after writing to a closed peer", ends[1], POLLHUP);
    CALL(write, ends[1], "x", 1);
    SHOW(caught);

    connected(ends);
    write(ends[1], "unread", 6);
    poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, 60000);
    close(ends[0]);
    events("after a close with unread bytes", ends[1], POLLIN);
    CALL(write, ends[1], "x", 1);
    CALL(sendto, ends[1], "x", 1, MSG_NOSIGNAL, NULL, 0);

    connected(ends);
    setsockopt(ends[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(ends[0]);
    CALL(read, ends[1], large, 1);
}

static void options(void) {
    struct sockaddr_in address;
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    SHOW(option(fd, SOL_SOCKET, SO_TYPE) * 100 + option(fd, SOL_SOCKET, SO_DOMAIN));
    SHOW(option(fd, IPPROTO_TCP, TCP_NODELAY));
    CALL(setsockopt, fd, IPPROTO_TCP, TCP_NODELAY, &on, 4);
    CALL(getsockopt, fd, IPPROTO_TCP, TCP_NODELAY, &on, &(socklen_t){4});
    SHOW(on);
    CALL(setsockopt, fd, IPPROTO_TCP, 999, &on, 4);
    CALL(setsockopt, fd, SOL_SOCKET, SO_SNDBUF, &(int){10000}, 4);
    SHOW(option(fd, SOL_SOCKET, SO_SNDBUF));
    CALL(setsockopt, fd, SOL_SOCKET, SO_REUSEADDR, &on, 4);
    int first = bound(SOCK_STREAM, &address);
    setsockopt(first, SOL_SOCKET, SO_REUSEADDR, &on, 4);
    CALL(bind, fd, &address, sizeof address);
    CALL(listen, first, 1);
    CALL(listen, fd, 1);
    inet_pton(AF_INET, "192.0.2.77", &address.sin_addr);
    CALL(bind, socket(AF_INET, SOCK_STREAM, 0), &address, sizeof address);
    CALL(socket, 12345, SOCK_STREAM, 0);
}

int main(void) {
    dialling();
    moving();
    ending();
    options();
}
