/* Each program here prints what its calls give. It must print the same on Linux and hosted. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static inline long show(const char *what, long result) {
    if (result == -1) dprintf(1, "%s: %s\n", what, strerror(errno));
    else dprintf(1, "%s = %ld\n", what, result);
    return result;
}
#define SHOW(call) show(#call, (long)(call))
/* By number, so that the C library cannot use another call in its place. */
#define CALL(name, ...) show(#name "(" #__VA_ARGS__ ")", syscall(SYS_##name, ##__VA_ARGS__))

static inline double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}
#define MS(n) (&(struct timespec){0, (n) * 1000000L})
/* Whether so many milliseconds have passed. No wait may end early, and any may end late. */
#define TOOK(ms, ...) do { double began = seconds(); __VA_ARGS__; SHOW(seconds() - began >= (ms) / 1e3 - 1e-6); } while (0)

/* Waits for one of some events, and then shows all that hold. */
static inline void events(const char *what, int fd, short awaited) {
    struct pollfd entry = {fd, awaited, 0};
    if (awaited) poll(&entry, 1, 60000);
    entry.events = POLLIN | POLLOUT | POLLRDHUP;
    poll(&entry, 1, 0);
    dprintf(1, "%s: events %#x\n", what, entry.revents);
}

static volatile sig_atomic_t caught;
static void count_signal(int signal) { (void)signal; caught++; }
static inline void catch_signal(int signal, int flags) {
    sigaction(signal, &(struct sigaction){.sa_handler = count_signal, .sa_flags = flags}, NULL);
}

static inline sigset_t block(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return set;
}

/* SIGALRM every few milliseconds, so that a call is interrupted however late it begins. */
static inline void keep_interrupting(int is_on) {
    struct timeval every = {0, is_on ? 5000 : 0};
    setitimer(ITIMER_REAL, &(struct itimerval){every, every}, NULL);
}

static inline int status_of(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0) {}
    return WIFSIGNALED(status) ? -100 - WTERMSIG(status) : WEXITSTATUS(status);
}

typedef struct sockaddr *Any;

/* A socket that is bound to a free port of loopback, with its address. */
static inline int bound(int type, struct sockaddr_in *address) {
    int fd = socket(AF_INET, type, 0);
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    bind(fd, (Any)address, sizeof *address);
    getsockname(fd, (Any)address, &(socklen_t){sizeof *address});
    return fd;
}

static inline void connected(int ends[2]) {
    struct sockaddr_in address;
    int listener = bound(SOCK_STREAM, &address);
    listen(listener, 1);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    connect(ends[0], (Any)&address, sizeof address);
    ends[1] = accept(listener, NULL, NULL);
    close(listener);
}

static inline int option(int fd, int level, int name) {
    int value = -2;
    return getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) ? -1 : value;
}
