/* `talk` answers callers on port 7000 until one says "bye". `talk HOST [TRIES]` calls it. */
#include "../calls/probe.h"
#include <netdb.h>

static int fail(const char *what) {
    printf("%s: %s\n", what, strerror(errno));
    return 1;
}

static void keep_alive_if_asked(int fd) {
    if (!getenv("KEEP_ALIVE")) return;
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, 4);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){10}, 4);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){2}, 4);
}

static int serve(void) {
    struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(7000)};
    int listener = socket(AF_INET6, SOCK_STREAM, 0);
    if (bind(listener, (Any)&any, sizeof any) || listen(listener, 8)) return fail("listen");
    for (char word[3];;) {
        int caller = accept(listener, NULL, NULL);
        keep_alive_if_asked(caller);
        if (recv(caller, word, 3, MSG_WAITALL) == 3 && memcmp(word, "bye", 3) == 0 && send(caller, "ok", 2, MSG_NOSIGNAL) == 2) return 0;
        close(caller);
    }
}

int main(int count, char **words) {
    if (count == 1) return serve();
    struct addrinfo *found;
    if (getaddrinfo(words[1], "7000", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found)) return 2;
    for (int tries = count > 2 ? atoi(words[2]) : 1;; sleep(1)) {
        char answer[3] = "";
        int fd = socket(found->ai_family, SOCK_STREAM, 0);
        keep_alive_if_asked(fd);
        if (getenv("USER_TIMEOUT")) setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){8000}, 4);
        usleep(10000);
        int is_open = connect(fd, found->ai_addr, found->ai_addrlen) == 0;
        if (is_open && write(fd, "bye", 3) == 3 && read(fd, answer, 2) > 0) return puts(answer) < 0;
        if (--tries == 0) return fail(is_open ? "read" : "connect");
        close(fd);
    }
}
