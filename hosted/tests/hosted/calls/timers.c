#include "probe.h"
#include <sys/timerfd.h>

static void on_thread(union sigval value) { write(value.sival_int, "x", 1); }

int main(void) {
    struct itimerval interval;
    CALL(alarm, 100);
    SHOW(syscall(SYS_alarm, 0) > 90);
    CALL(setitimer, ITIMER_REAL, &(struct itimerval){{7, 0}, {100, 0}}, NULL);
    CALL(getitimer, ITIMER_REAL, &interval);
    SHOW(interval.it_interval.tv_sec);
    alarm(0);

    sigset_t set = block(SIGRTMIN);
    siginfo_t info;
    struct itimerspec setting;
    int timer;
    CALL(timer_create, CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGRTMIN, .sigev_value.sival_int = 42}, &timer);
    TOOK(10, CALL(timer_settime, timer, 0, &(struct itimerspec){{0}, *MS(10)}, NULL); SHOW(sigwaitinfo(&set, &info) == SIGRTMIN));
    SHOW(info.si_code == SI_TIMER && info.si_value.sival_int == 42);
    CALL(timer_getoverrun, timer);
    CALL(timer_gettime, timer, &setting);
    SHOW(setting.it_value.tv_nsec);
    CALL(timer_delete, timer);
    CALL(timer_delete, timer);

    int ends[2];
    char byte;
    timer_t threaded;
    pipe(ends);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = on_thread, .sigev_value.sival_int = ends[1]};
    SHOW(timer_create(CLOCK_REALTIME, &event, &threaded));
    SHOW(timer_settime(threaded, 0, &(struct itimerspec){{0}, *MS(5)}, NULL));
    SHOW(read(ends[0], &byte, 1));

    uint64_t times;
    int fd = syscall(SYS_timerfd_create, CLOCK_MONOTONIC, 0);
    events("a timer that is not set", fd, 0);
    TOOK(10, CALL(timerfd_settime, fd, 0, &(struct itimerspec){{0}, *MS(10)}, NULL); events("one that has fired", fd, POLLIN));
    SHOW(read(fd, &times, 4));
    SHOW(read(fd, &times, 8));
    SHOW(times);
    events("one that has been read", fd, 0);
    CALL(timerfd_settime, fd, 0, &(struct itimerspec){*MS(2), *MS(2)}, NULL);
    usleep(20000);
    SHOW(read(fd, &times, 8));
    SHOW(times >= 10);
    CALL(timerfd_gettime, fd, &setting);
    SHOW(setting.it_interval.tv_nsec);
    CALL(timerfd_gettime, ends[0], &setting);
}
