#include "probe.h"
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sched.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/sysinfo.h>

int main(void) {
    char a[32], b[32];
    CALL(getrandom, a, sizeof a, 0);
    SHOW(read(open("/dev/urandom", O_RDONLY), b, sizeof b));
    SHOW(memcmp(a, b, sizeof a) != 0);
    SHOW(read(open("/dev/zero", O_RDONLY), b, sizeof b) + b[9]);
    SHOW(read(open("/proc/sys/kernel/random/boot_id", O_RDONLY), (char[99]){0}, 99));
    SHOW(read(open("/proc/sys/kernel/random/uuid", O_RDONLY), (char[99]){0}, 99));
    int pid = 0, parent = 0;
    fscanf(fopen("/proc/self/stat", "r"), "%d %*s %*c %d", &pid, &parent);
    SHOW(pid == getpid() && parent == getppid());
    pthread_attr_t stack;
    SHOW(pthread_getattr_np(pthread_self(), &stack));

    struct sysinfo info;
    CALL(sysinfo, &info);
    SHOW(info.totalram > 0 && info.uptime > 0);
    struct shmid_ds segment;
    int id = shmget(IPC_PRIVATE, 5000, 0600);
    CALL(shmctl, id, IPC_STAT, &segment);
    SHOW(segment.shm_segsz);
    CALL(shmctl, id, IPC_RMID, NULL);

    cpu_set_t cores;
    unsigned core, now;
    CPU_ZERO(&cores);
    CALL(sched_setaffinity, 0, sizeof cores, &cores);
    CALL(getcpu, &core, NULL, NULL);
    CPU_SET(core, &cores);
    CALL(sched_setaffinity, 0, sizeof cores, &cores);
    SHOW(syscall(SYS_sched_getaffinity, 0, sizeof cores, &cores) > 0);
    syscall(SYS_getcpu, &now, NULL, NULL);
    SHOW(CPU_COUNT(&cores) == 1 && now == core && sysconf(_SC_NPROCESSORS_ONLN) > 0);
    CALL(sched_yield);
    CALL(sched_setscheduler, 0, SCHED_OTHER, &(int){0});
    CALL(sched_getscheduler, 0);
    CALL(sched_setparam, 0, &(int){0});
    CALL(sched_getparam, 0, &(int){0});
    SHOW(syscall(SYS_getpriority, PRIO_PROCESS, 0) > 0);
    CALL(setpriority, PRIO_PROCESS, 0, 19);
    struct rlimit limit;
    CALL(prlimit64, 0, RLIMIT_RTTIME, NULL, &limit);
    CALL(setrlimit, RLIMIT_RTTIME, &limit);
    SHOW(syscall(SYS_personality, 0xffffffff) >= 0);

    struct ifaddrs *all;
    SHOW(getifaddrs(&all));
    for (struct ifaddrs *it = all; it; it = it->ifa_next)
        if (it->ifa_addr && it->ifa_addr->sa_family == AF_INET && ((struct sockaddr_in *)it->ifa_addr)->sin_addr.s_addr == htonl(INADDR_LOOPBACK))
            dprintf(1, "%s %#x %s\n", it->ifa_name, it->ifa_flags, inet_ntoa(((struct sockaddr_in *)it->ifa_netmask)->sin_addr));
    SHOW(if_nametoindex("lo"));
    dprintf(1, "%s\n", if_indextoname(1, a));
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq request = {.ifr_name = "lo"}, list[64];
    struct ifconf listed = {sizeof list, {.ifcu_req = list}};
    CALL(ioctl, fd, SIOCGIFCONF, &listed);
    dprintf(1, "%s %s\n", list->ifr_name, inet_ntoa(((struct sockaddr_in *)&list->ifr_addr)->sin_addr));
    CALL(ioctl, fd, SIOCGIFFLAGS, &request);
    SHOW(request.ifr_flags);
    CALL(ioctl, fd, SIOCGIFHWADDR, &request);
    SHOW(request.ifr_hwaddr.sa_family);
    CALL(ioctl, fd, SIOCGIFNETMASK, &request);
    SHOW(((struct sockaddr_in *)&request.ifr_netmask)->sin_addr.s_addr);
    CALL(ioctl, fd, SIOCGIFMTU, &(struct ifreq){.ifr_name = "no-such-card"});
}
