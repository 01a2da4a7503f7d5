#include "probe.h"
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static char *self;
static void *replace(void *unused) { execl(self, self, "9", NULL); return unused; }

int main(int count, char **words) {
    if (count > 1) syscall(SYS_exit_group, atoi(words[1]));
    self = words[0];
    char *again[] = {self, "7", NULL};
    int status;
    pid_t child = syscall(SYS_fork);
    if (child == 0) syscall(SYS_execve, self, again, environ);
    SHOW(syscall(SYS_wait4, child, &status, 0, &(struct rusage){0}) == child);
    SHOW(WEXITSTATUS(status));
    CALL(wait4, -1, NULL, WNOHANG, NULL);
    CALL(execve, "/no/such/program", again, environ);

    static volatile int written;
    if ((child = vfork()) == 0) {
        written = 1;
        syscall(SYS_execveat, AT_FDCWD, self, again, environ, 0);
    }
    SHOW(written * 100 + status_of(child));
    SHOW(posix_spawn(&child, self, NULL, NULL, again, environ));
    SHOW(status_of(child));
    SHOW(system("exit 3") >> 8);

    /* A thread that is not the main one starts a program. */
    if ((child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) == 0) _exit(5);
    SHOW(status_of(child));
    if ((child = fork()) == 0) {
        pthread_create(&(pthread_t){0}, NULL, replace, NULL);
        for (;;) pause();
    }
    SHOW(status_of(child));

    siginfo_t info = {0};
    if ((child = fork()) == 0) for (;;) pause();
    CALL(waitid, P_PID, child, &info, WEXITED | WNOHANG, NULL);
    SHOW(info.si_pid);
    kill(child, SIGSTOP);
    SHOW(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    kill(child, SIGCONT);
    kill(child, SIGTERM);
    CALL(waitid, P_PID, child, &info, WEXITED, NULL);
    SHOW(info.si_code * 100 + info.si_status);

    /* The child's status wins over the signal that tells of it. */
    catch_signal(SIGCHLD, 0);
    if ((child = fork()) == 0) _exit(usleep(20000));
    SHOW(waitpid(child, NULL, 0) == child);
    signal(SIGCHLD, SIG_DFL);

    /* A grandchild dies with its parent, and its end of a pipe closes. */
    int ends[2];
    pipe(ends);
    if ((child = fork()) == 0) {
        if (fork() == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), write(ends[1], "x", 1);
        for (;;) pause();
    }
    close(ends[1]);
    SHOW(read(ends[0], &status, 1));
    CALL(kill, child, SIGKILL);
    SHOW(read(ends[0], &status, 1));
    SHOW(status_of(child));
    if ((child = fork()) == 0) setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}), *(volatile int *)8 = 1;
    SHOW(status_of(child));
}
