#include "probe.h"
#include <dirent.h>
#include <sys/file.h>
#include <sys/statfs.h>

int main(void) {
    char folder[] = "files-XXXXXX", text[64] = "";
    struct stat a, b;
    struct statx x;
    SHOW(chdir(mkdtemp(folder)));
    int fd = open("one", O_RDWR | O_CREAT, 0600), other = open("two", O_RDWR | O_CREAT, 0600);
    CALL(write, fd, "0123456789", 10);
    CALL(pwritev2, fd, &(struct iovec){"ab", 2}, 1, -1L, 0L, 0);
    CALL(preadv, fd, &(struct iovec){text, 3}, 1, 2L, 0L);
    CALL(preadv2, fd, &(struct iovec){text + 3, 9}, 1, 10L, 0L, 0);
    dprintf(1, "%s\n", text);
    CALL(fallocate, other, 0, 0, 100);
    CALL(copy_file_range, fd, &(off_t){0}, other, NULL, 5, 0);
    CALL(sync_file_range, fd, 0, 0, 0);
    CALL(syncfs, memfd_create("file", 0));
    symlink("one", "link");
    CALL(fstat, fd, &a);
    CALL(stat, "link", &b);
    SHOW(a.st_size * 10 + (a.st_ino == b.st_ino && a.st_dev == b.st_dev));
    CALL(lstat, "link", &b);
    SHOW(S_ISLNK(b.st_mode) && a.st_ino != b.st_ino);
    CALL(newfstatat, other, "", &b, AT_EMPTY_PATH);
    SHOW(b.st_size);
    CALL(newfstatat, AT_FDCWD, "none", &b, 0);
    CALL(statx, AT_FDCWD, "one", 0, STATX_BASIC_STATS, &x);
    SHOW(x.stx_ino == a.st_ino && x.stx_size == 12 && x.stx_mtime.tv_sec == a.st_mtime);
    CALL(utimensat, AT_FDCWD, "two", (struct timespec[]){{0, UTIME_OMIT}, {77, 0}}, 0);
    SHOW(stat("two", &b) + b.st_mtime);
    CALL(statfs, ".", &(struct statfs){0});
    CALL(fstatfs, 99, &(struct statfs){0});
    CALL(access, "one", R_OK);
    CALL(faccessat, AT_FDCWD, "none", R_OK);
    CALL(faccessat2, AT_FDCWD, "one", R_OK, 0);
    CALL(readlink, "link", text, sizeof text);
    CALL(readlinkat, AT_FDCWD, "one", text, sizeof text);
    int entries = 0, folder_fd = open(".", O_RDONLY);
    char list[4096];
    for (long len = syscall(SYS_getdents64, folder_fd, list, sizeof list), at = 0; at < len; entries++)
        at += ((struct dirent64 *)(list + at))->d_reclen;
    SHOW(entries);

    /* Each end of a FIFO waits for the other. */
    mkfifo("fifo", 0600);
    for (int late = 0; late < 2; late++) {
        pid_t child = fork();
        if (child == 0) _exit(usleep(late * 5000) + write(open("fifo", O_WRONLY), "x", 1));
        usleep(!late * 5000);
        int end = open("fifo", O_RDONLY);
        SHOW(read(end, text, 9));
        SHOW(status_of(child));
        close(end);
    }

    struct flock whole = {.l_type = F_WRLCK};
    CALL(flock, fd, LOCK_EX);
    CALL(fcntl, other, F_SETLKW, &whole);
    int tried[2];
    pipe(tried);
    pid_t child = fork();
    if (child == 0) {
        int own = open("one", O_RDWR);
        CALL(flock, own, LOCK_EX | LOCK_NB);
        write(tried[1], "x", 1);
        _exit(flock(own, LOCK_EX) + fcntl(other, F_SETLKW, &whole));
    }
    read(tried[0], text, 1);
    usleep(5000);
    flock(fd, LOCK_UN);
    usleep(5000);
    close(other);
    SHOW(status_of(child));
}
