#include "probe.h"
#include <sys/resource.h>
#include <sys/times.h>

int main(void) {
    struct timespec now, left;
    struct timeval day;
    CALL(clock_gettime, CLOCK_REALTIME, &now);
    CALL(gettimeofday, &day, NULL);
    SHOW(day.tv_sec - now.tv_sec >= 0 && day.tv_sec - now.tv_sec < 600);
    SHOW(labs(syscall(SYS_time, NULL) - now.tv_sec) < 600);
    CALL(clock_gettime, 99, &now);
    CALL(clock_gettime, CLOCK_MONOTONIC, 8);
    CALL(clock_getres, CLOCK_MONOTONIC, &now);
    SHOW(syscall(SYS_times, &(struct tms){0}) != -1);
    CALL(getrusage, RUSAGE_SELF, &(struct rusage){0});
    CALL(getrusage, 77, &(struct rusage){0});

    TOOK(20, CALL(nanosleep, MS(20), NULL));
    CALL(nanosleep, &(struct timespec){0, 2000000000}, NULL);
    TOOK(10, CALL(clock_nanosleep, CLOCK_REALTIME, 0, MS(10), NULL));
    clock_gettime(CLOCK_MONOTONIC, &now);
    CALL(clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, &now, NULL);

    catch_signal(SIGALRM, SA_RESTART);
    keep_interrupting(1);
    CALL(nanosleep, &(struct timespec){1000, 0}, &left);
    keep_interrupting(0);
    SHOW(left.tv_sec > 900 && left.tv_sec < 1000);

    /* Loops that wait by reading a clock must end. */
    double began = seconds();
    while (seconds() - began < 0.01) {}
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 100;) {}
    uint64_t ticks = __builtin_ia32_rdtsc();
    usleep(1000);
    SHOW(__builtin_ia32_rdtsc() > ticks);
}
