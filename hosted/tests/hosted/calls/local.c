#include "probe.h"
#include <sys/un.h>

static char large[1 << 20];

int main(void) {
    int ends[2], pair[2];
    pipe(ends);
    pid_t child = fork();
    if (child == 0) _exit(write(ends[1], large, sizeof large) != sizeof large);
    close(ends[1]);
    long total = 0;
    for (long len; (len = read(ends[0], large, 5000)) > 0;) total += len;
    SHOW(total + status_of(child));

    /* A signal interrupts a read, or restarts it, as its handler asks. */
    pipe(ends);
    catch_signal(SIGALRM, 0);
    keep_interrupting(1);
    CALL(read, ends[0], large, 1);
    catch_signal(SIGALRM, SA_RESTART);
    if ((child = fork()) == 0) _exit(usleep(30000) + write(ends[1], "x", 1));
    CALL(read, ends[0], large, 1);
    SHOW(write(ends[1], large, sizeof large) < (long)sizeof large);
    keep_interrupting(0);
    SHOW(status_of(child));
    close(ends[0]);
    if ((child = fork()) == 0) _exit(write(ends[1], "x", 1));
    SHOW(status_of(child));

    struct sockaddr_un address = {AF_UNIX, ""};
    socklen_t len = sizeof address;
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    CALL(bind, listener, &address, sizeof(sa_family_t));
    CALL(getsockname, listener, &address, &len);
    SHOW(len);
    CALL(listen, listener, 0);
    if ((child = fork()) == 0) {
        int failed = 0;
        for (int i = 0; i < 3; i++) failed += connect(socket(AF_UNIX, SOCK_STREAM, 0), (Any)&address, len);
        _exit(failed);
    }
    for (int i = 0; i < 3; i++) SHOW(usleep(2000) + (accept(listener, NULL, NULL) > 0));
    SHOW(status_of(child));

    /* A TCP socket is passed to another process, and lives on there. */
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    union { struct cmsghdr header; char room[CMSG_SPACE(sizeof(int))]; } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec byte = {large, 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    if ((child = fork()) == 0) {
        recvmsg(pair[1], &message, 0);
        _exit(write(*(int *)CMSG_DATA(&control.header), "passed", 6));
    }
    connected(ends);
    memcpy(CMSG_DATA(&control.header), ends, sizeof(int));
    CALL(sendmsg, pair[0], &message, 0);
    close(ends[0]);
    SHOW(recv(ends[1], large, 100, MSG_WAITALL));
    SHOW(status_of(child));
    CALL(shutdown, pair[0], SHUT_WR);
    CALL(recvfrom, pair[1], large, 1, 0, NULL, NULL);
    CALL(recvfrom, 1, large, 1, 0, NULL, NULL);
}
