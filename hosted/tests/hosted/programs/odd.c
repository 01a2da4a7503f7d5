/* Does the one odd thing that its argument names. */
#include "../calls/probe.h"
#include <cpuid.h>
#include <sys/auxv.h>
#include <sys/mount.h>
#include <sys/statfs.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

__attribute__((noinline)) static void *take_both(void *first) {
    pthread_mutex_lock(&locks[first != NULL]);
    sched_yield();
    pthread_mutex_lock(&locks[first == NULL]);
    pthread_mutex_unlock(&locks[0]);
    pthread_mutex_unlock(&locks[1]);
    return NULL;
}

__attribute__((noinline)) static void go_wrong(void) { *(volatile int *)8 = 1; }

static void print_all_that_could_differ(void) {
    struct stat made;
    struct statfs disk;
    unsigned random, a, b, c, d;
    int fd = open("made", O_WRONLY | O_CREAT, 0600), ends[2];
    fstat(fd, &made);
    fstatfs(fd, &disk);
    syscall(SYS_getrandom, &random, sizeof random, 0);
    __cpuid(1, a, b, c, d);
    printf("%f %llu %ld %d %p %p %x %lx\n", seconds(), __builtin_ia32_rdtsc(), clock(), getpid(), (void *)&fd, malloc(1), random, *(long *)getauxval(AT_RANDOM));
    printf("%lu %lu %ld %lu\n", made.st_dev, made.st_ino, made.st_mtim.tv_nsec, disk.f_bfree);
    pipe(ends);
    fflush(stdout);
    system("ls -lid /proc; ls -li /proc/self/fd /proc/self/ns /dev; head -c 8 /dev/urandom | od; cd /proc;"
           "cat 1/stat 1/status 1/cmdline self/stat self/status self/maps self/mountinfo uptime meminfo loadavg stat cpuinfo sys/kernel/random/uuid");
}

/* Two processes take turns through shared memory, and make no call but to yield. */
static void take_turns(void) {
    volatile int *turn = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int own = fork() == 0; own < 20000; own += 2, ++*turn)
        do sched_yield();
        while (*turn != own);
}

int main(int count, char **words) {
    const char *what = words[count - 1];
    if (!strcmp(what, "race")) {
        pthread_t other;
        pthread_create(&other, NULL, take_both, &other);
        take_both(NULL);
        pthread_join(other, NULL);
    }
    if (!strcmp(what, "crash")) go_wrong();
    if (!strcmp(what, "differ")) print_all_that_could_differ();
    if (!strcmp(what, "turns")) take_turns();
    if (!strcmp(what, "mount")) mount("none", "/tmp", "tmpfs", 0, NULL);
    if (!strcmp(what, "ring")) return syscall(SYS_io_uring_setup, 1, NULL) != -1 || errno != ENOSYS;
    if (!strcmp(what, "poll")) for (;;) poll(NULL, 0, 0);
    if (!strcmp(what, "spin")) for (volatile int flag = 0; !flag;) {}
    if (!strcmp(what, "count")) for (volatile long turns = 0;; turns++) {}
    if (!strcmp(what, "naps")) {
        double began = seconds();
        for (int i = 0; i < 2000; i++) poll(NULL, 0, 0), usleep(10000);
        printf("%.1f\n", seconds() - began);
    }
    if (!strcmp(what, "real")) {
        struct sockaddr_in address = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}, {0}};
        SHOW(connect(socket(AF_INET, SOCK_STREAM, 0), (Any)&address, sizeof address));
    }
}
