//! The seccomp filter, which says at which calls a thread stops for the supervisor.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};
use syscalls::Sysno;

use crate::linux::traps::ARCH_SET_CPUID;

/// These do not stop. None can wait for another thread, or tell anything that differs between runs.
#[rustfmt::skip]
const UNWATCHED: &[Sysno] = {
    use Sysno::*;
    &[
        // Memory.
        mmap, munmap, mprotect, brk, madvise, mremap, msync, mlock, mlock2, munlock, mlockall,
        munlockall, membarrier, pkey_alloc, pkey_free, pkey_mprotect, memfd_create, shmget,
        shmat, shmdt, process_vm_readv, process_vm_writev,
        // Descriptors.
        close, close_range, dup, dup2, dup3, open, openat, openat2, creat, pipe, pipe2,
        socketpair, eventfd, eventfd2, epoll_create, epoll_create1, epoll_ctl, pidfd_open,
        inotify_init, inotify_init1, inotify_add_watch, inotify_rm_watch, lseek, pwrite64,
        pwritev, fadvise64, readahead, sync, fsync, fdatasync, ftruncate, truncate,
        // Names.
        getcwd, chdir, fchdir, mkdir, mkdirat, rmdir, unlink, unlinkat, rename, renameat,
        renameat2, link, linkat, symlink, symlinkat, mknod, mknodat, chmod, fchmod, fchmodat,
        fchmodat2, chown, fchown, lchown, fchownat, umask, utime, utimes, futimesat,
        getxattr, lgetxattr, fgetxattr, listxattr, llistxattr, flistxattr, setxattr, lsetxattr,
        fsetxattr, removexattr, lremovexattr, fremovexattr,
        // The process itself.
        getpid, getppid, gettid, getuid, geteuid, getgid, getegid, getresuid, getresgid,
        getgroups, setuid, setgid, setreuid, setregid, setresuid, setresgid, setfsuid, setfsgid,
        setgroups, capget, capset, getpgid, getpgrp, setpgid, getsid, setsid, uname, getrlimit, set_tid_address, set_robust_list, get_robust_list, rt_sigaction,
        rt_sigprocmask, rt_sigreturn, rt_sigpending, sigaltstack, sched_get_priority_min,
        sched_get_priority_max,
    ]
};

const LIMITS_OF_TIME: [u64; 2] = [libc::RLIMIT_CPU as u64, libc::RLIMIT_RTTIME as u64];

/// These stop only if one argument has one of some values.
const WATCHED_FOR: [(Sysno, u8, &[u64]); 5] = [
    (
        Sysno::fcntl,
        1,
        &[
            libc::F_SETLK as u64,
            libc::F_SETLKW as u64,
            libc::F_OFD_SETLK as u64,
            libc::F_OFD_SETLKW as u64,
        ],
    ),
    (Sysno::setrlimit, 0, &LIMITS_OF_TIME),
    (Sysno::prlimit64, 1, &LIMITS_OF_TIME),
    (Sysno::prctl, 0, &[libc::PR_SET_TSC as u64, libc::PR_SET_SECCOMP as u64]),
    (Sysno::arch_prctl, 0, &[ARCH_SET_CPUID]),
];

pub(super) fn filter() -> std::result::Result<BpfProgram, seccompiler::BackendError> {
    let mut rules: BTreeMap<i64, _> =
        UNWATCHED.iter().map(|call| (call.id().into(), Vec::new())).collect();
    for (call, argument, values) in WATCHED_FOR {
        let differs = |&value| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, value)
        };
        let conditions = values.iter().map(differs).collect::<std::result::Result<_, _>>()?;
        rules.insert(call.id().into(), vec![SeccompRule::new(conditions)?]);
    }
    SeccompFilter::new(rules, SeccompAction::Trace(0), SeccompAction::Allow, TargetArch::x86_64)?
        .try_into()
}
