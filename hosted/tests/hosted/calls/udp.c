#include "probe.h"

static char large[70000];

int main(void) {
    struct sockaddr_in a, b, from;
    socklen_t len = sizeof from;
    int first = bound(SOCK_DGRAM, &a), second = bound(SOCK_DGRAM, &b);
    events("an idle socket", first, 0);
    CALL(bind, socket(AF_INET, SOCK_DGRAM, 0), &a, sizeof a);
    CALL(listen, first, 1);
    CALL(write, first, "x", 1);
    CALL(sendto, first, large, sizeof large, 0, &b, sizeof b);
    CALL(sendto, first, "hello", 5, 0, &b, sizeof b);
    CALL(recvfrom, second, large, 2, MSG_PEEK | MSG_TRUNC, &from, &len);
    SHOW(from.sin_port == a.sin_port && len == sizeof from);
    struct iovec two = {large, 2};
    struct msghdr header = {.msg_iov = &two, .msg_iovlen = 1};
    CALL(recvmsg, second, &header, 0);
    SHOW(header.msg_flags);
    CALL(recvfrom, second, large, 9, MSG_DONTWAIT, NULL, NULL);
    CALL(sendto, first, "", 0, 0, &b, sizeof b);
    CALL(recvfrom, second, large, 9, 0, NULL, NULL);

    CALL(connect, first, &b, sizeof b);
    struct mmsghdr many = {header, 0};
    CALL(sendmmsg, first, &many, 1, 0);
    CALL(recvmmsg, second, &many, 1, 0, NULL);
    SHOW(many.msg_len);
    CALL(sendmsg, first, &header, 0);
    CALL(read, second, large, 9);

    /* The way in which programs learn their own address. */
    int unbound = socket(AF_INET, SOCK_DGRAM, 0);
    CALL(connect, unbound, &a, sizeof a);
    CALL(getsockname, unbound, &from, &len);
    SHOW(from.sin_port != 0 && from.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
    /* A connected socket hears only from its peer. */
    CALL(write, unbound, "x", 1);
    SHOW(poll(&(struct pollfd){first, POLLIN, 0}, 1, 10));

    close(second);
    CALL(write, first, "x", 1);
    events("after its peer has closed", first, POLLIN);
    CALL(read, first, large, 9);
    events("after the error", first, 0);
}
