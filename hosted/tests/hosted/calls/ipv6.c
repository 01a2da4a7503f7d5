#include "probe.h"

static void name(const char *what, struct sockaddr_in6 *address) {
    char text[64];
    dprintf(1, "%s: %s\n", what, inet_ntop(AF_INET6, &address->sin6_addr, text, sizeof text));
}

int main(void) {
    struct sockaddr_in6 unscoped = {.sin6_family = AF_INET6, .sin6_addr.s6_addr = {0xfe, 0x80, [15] = 1}};
    CALL(bind, socket(AF_INET6, SOCK_DGRAM, 0), &unscoped, sizeof unscoped);
    for (int only = 0; only < 2; only++) {
        struct sockaddr_in6 address = {.sin6_family = AF_INET6}, peer;
        inet_pton(AF_INET6, only ? "::1" : "::ffff:127.0.0.1", &address.sin6_addr);
        int listener = socket(AF_INET6, SOCK_STREAM, 0), four = socket(AF_INET, SOCK_STREAM, 0);
        CALL(setsockopt, listener, IPPROTO_IPV6, IPV6_V6ONLY, &only, 4);
        CALL(bind, listener, &address, sizeof address);
        CALL(listen, listener, 2);
        CALL(getsockname, listener, &address, &(socklen_t){sizeof address});
        name("listens at", &address);

        int six = socket(AF_INET6, SOCK_STREAM, 0);
        CALL(connect, six, &address, sizeof address);
        accept(listener, (Any)&peer, &(socklen_t){sizeof peer});
        name("dialled from", &peer);
        socklen_t len = 4;
        CALL(getpeername, six, &peer, &len);
        SHOW(len);
        if (!only) {
            struct sockaddr_in plain = {AF_INET, address.sin6_port, {htonl(INADDR_LOOPBACK)}, {0}};
            CALL(connect, four, &plain, sizeof plain);
        }
        CALL(connect, socket(AF_INET, SOCK_STREAM, 0), &address, sizeof address);
    }
}
