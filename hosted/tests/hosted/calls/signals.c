#include "probe.h"
#include <sys/signalfd.h>

static pid_t taker;
static void note_taker(int signal) { (void)signal; taker = gettid(); }
static void *idle(void *unused) { while (!taker) usleep(1000); return unused; }

int main(void) {
    catch_signal(SIGUSR1, 0);
    CALL(kill, getpid(), SIGUSR1);
    CALL(tkill, gettid(), SIGUSR1);
    CALL(tgkill, getpid(), gettid(), SIGUSR1);
    CALL(pidfd_send_signal, syscall(SYS_pidfd_open, getpid(), 0), SIGUSR1, NULL, 0);
    SHOW(caught);
    CALL(kill, getpid(), 0);
    CALL(kill, getpid(), 99);

    catch_signal(SIGALRM, SA_RESTART);
    keep_interrupting(1);
    CALL(pause);
    keep_interrupting(0);

    sigset_t set = block(SIGUSR1), none;
    sigemptyset(&none);
    siginfo_t info = {.si_signo = SIGUSR1, .si_code = SI_QUEUE};
    TOOK(10, CALL(rt_sigtimedwait, &set, NULL, MS(10), 8));
    pid_t child = fork();
    if (child == 0) _exit(usleep(5000) + kill(getppid(), SIGUSR1));
    CALL(rt_sigsuspend, &none, 8);
    SHOW(status_of(child));
    info.si_value.sival_int = 77;
    if ((child = fork()) == 0) _exit(usleep(5000) + syscall(SYS_rt_sigqueueinfo, getppid(), SIGUSR1, &info));
    CALL(rt_sigtimedwait, &set, &info, NULL, 8);
    SHOW(info.si_value.sival_int + status_of(child));

    struct signalfd_siginfo record;
    int fd = syscall(SYS_signalfd, -1, &set, 8);
    events("no signal", fd, 0);
    CALL(rt_tgsigqueueinfo, getpid(), gettid(), SIGUSR1, &info);
    events("one signal", fd, POLLIN);
    SHOW(read(fd, &record, sizeof record));
    SHOW(record.ssi_signo * 100 + record.ssi_int);
    events("none again", fd, 0);
    set = block(SIGCHLD);
    SHOW(syscall(SYS_signalfd4, fd, &set, 8, 0) == fd);
    if ((child = fork()) == 0) _exit(usleep(5000) + 6);
    SHOW(read(fd, &record, sizeof record));
    SHOW(record.ssi_status * 10 + ((pid_t)record.ssi_pid == child));
    status_of(child);

    /* The main thread has the first claim on a signal to its process. */
    pthread_t thread;
    signal(SIGUSR2, note_taker);
    pthread_create(&thread, NULL, idle, NULL);
    if ((child = fork()) == 0) _exit(usleep(5000) + kill(getppid(), SIGUSR2));
    pthread_join(thread, NULL);
    SHOW(taker == getpid());

    /* A signal ends a loop that makes no call, and one to a group reaches all of it. */
    if ((child = fork()) == 0) for (setpgid(0, 0);;) {}
    setpgid(child, child);
    usleep(5000);
    CALL(kill, -child, SIGTERM);
    SHOW(status_of(child));
}
