#include "probe.h"
#include <linux/futex.h>
#include <semaphore.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;
static volatile int flag;
static int sum, word, other;

static void *add(void *unused) {
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < 50; i++) {
        pthread_mutex_lock(&lock);
        int seen = sum;
        sched_yield();
        sum = seen + 1;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void *set_flag(void *unused) { usleep(2000); flag = 1; return unused; }
static void *sleep_on_word(void *unused) { syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, NULL); return unused; }
static void *hold(void *robust) { pthread_mutex_lock(robust); flag = 2; usleep(5000); return NULL; }
static void *outlive(void *unused) { usleep(5000); SHOW("outlived the main thread" != NULL); return unused; }

int main(void) {
    pthread_t threads[4];
    pthread_barrier_init(&barrier, NULL, 4);
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, add, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    SHOW(sum);

    CALL(futex, &word, FUTEX_WAIT_PRIVATE, 1, NULL);
    TOOK(10, CALL(futex, &word, FUTEX_WAIT_PRIVATE, 0, MS(10)));
    CALL(futex, &word, FUTEX_WAIT_BITSET_PRIVATE, 0, MS(1), NULL, 1);
    CALL(futex, &word, FUTEX_WAKE_PRIVATE, 1);
    CALL(futex, &word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 1, &other, 5);
    pthread_create(threads, NULL, sleep_on_word, NULL);
    while (syscall(SYS_futex, &word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 1, &other, 0) == 0) usleep(100);
    CALL(futex, &word, FUTEX_WAKE_PRIVATE, 1);
    CALL(futex, &other, FUTEX_WAKE_BITSET_PRIVATE, 1, NULL, NULL, 1);
    pthread_join(threads[0], NULL);

    /* No call at all in the loop. */
    pthread_create(threads, NULL, set_flag, NULL);
    while (!flag) {}
    pthread_join(threads[0], NULL);

    pthread_mutexattr_t robustly;
    pthread_mutex_t robust;
    pthread_mutexattr_init(&robustly);
    pthread_mutexattr_setrobust(&robustly, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &robustly);
    pthread_create(threads, NULL, hold, &robust);
    while (flag != 2) sched_yield();
    SHOW(pthread_mutex_lock(&robust) == EOWNERDEAD);

    sem_t *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(shared, 1, 0);
    pid_t child = fork();
    if (child == 0) {
        usleep(2000);
        _exit(sem_post(shared));
    }
    SHOW(sem_wait(shared));
    SHOW(status_of(child));

    pthread_create(threads, NULL, outlive, NULL);
    syscall(SYS_exit, 0);
}
