//! The calls that `nix` lacks, or has only for the classic signals.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{ForkResult, Pid};
use nix::{NixPath, Result};

/// A type that any bytes are a value of.
///
/// # Safety
///
/// That must be so.
pub(crate) unsafe trait Plain: Copy {
    fn zeroed() -> Self {
        // SAFETY: any bytes will do.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: it is an integer, or a C struct of integers and raw pointers.
        unsafe impl Plain for $name {}
    )*};
}
plain!(u8, u16, i16, u32, i32, u64, i64);
plain!(libc::pollfd, libc::stat, libc::statx, libc::statfs, libc::sysinfo, libc::rusage);
plain!(libc::epoll_event, libc::signalfd_siginfo, libc::shmid_ds);
// SAFETY: its elements are.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Copies between this process and another. All or nothing counts as copied.
fn copy(call: i64, pid: Pid, local: libc::iovec, remote: &[(u64, usize)]) -> Result<()> {
    let remote: Vec<_> =
        remote.iter().map(|&(at, len)| libc::iovec { iov_base: at as _, iov_len: len }).collect();
    // SAFETY: both callers give a buffer of that length, which is writable if it is to be written.
    let copied = unsafe {
        libc::syscall(call, pid.as_raw(), &local, 1u64, remote.as_ptr(), remote.len(), 0u64)
    };
    if Errno::result(copied)? as usize == local.iov_len { Ok(()) } else { Err(Errno::EFAULT) }
}

pub(crate) fn read_memory<T: Plain>(pid: Pid, from: &[(u64, usize)], into: &mut [T]) -> Result<()> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: size_of_val(into) };
    copy(libc::SYS_process_vm_readv, pid, local, from)
}

pub(crate) fn write_memory<T: Plain>(pid: Pid, to: &[(u64, usize)], from: &[T]) -> Result<()> {
    let local = libc::iovec { iov_base: from.as_ptr() as _, iov_len: size_of_val(from) };
    copy(libc::SYS_process_vm_writev, pid, local, to)
}

/// Returns the child's id, and in the child none.
pub(crate) fn fork() -> Result<Option<Pid>> {
    // SAFETY: the child uses no lock but the allocator's, which glibc's fork keeps sound, and it
    // leaves by `exit` or `execve` without unwinding into the caller.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Runs no destructor and flushes nothing, since those belong to the process that was forked.
pub(crate) fn exit(status: i32) -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(status) }
}

/// For a forked child that will never drop or use the descriptors of its parent.
pub(crate) fn close_all_but(kept: Option<BorrowedFd>) {
    let kept = kept.map_or(2, |fd| fd.as_raw_fd() as u32);
    for (first, last) in [(3, kept - 1), (kept + 1, u32::MAX)] {
        // SAFETY: see above.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
}

/// Undoes every handler and every `SIG_IGN`, and blocks nothing.
pub(crate) fn reset_signals() {
    let (default, none) = ([0u64; 4], 0u64);
    for signal in 1..=64 {
        // SAFETY: the kernel's `sigaction` is four words, and zeros are `SIG_DFL`.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, 0u64, 8u64) };
    }
    // SAFETY: the kernel's mask is one word.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &none, 0u64, 8u64) };
}

/// Has `waitpid` fail with `EINTR` this often, and has a closed pipe give only an error.
pub(crate) fn start_ticking(every_micros: i64) -> Result<()> {
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
    extern "C" fn tick(_: i32) {}
    let action = |handler| SigAction::new(handler, SaFlags::empty(), SigSet::empty());
    let every = libc::timeval { tv_sec: 0, tv_usec: every_micros };
    let timer = libc::itimerval { it_interval: every, it_value: every };
    // SAFETY: the handler does nothing, and the timer outlives the call.
    unsafe {
        sigaction(Signal::SIGPIPE, &action(SigHandler::SigIgn))?;
        sigaction(Signal::SIGALRM, &action(SigHandler::Handler(tick)))?;
        Errno::result(libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0u64)).map(drop)
    }
}

/// The raw status of a thread that has stopped or died, which may be any if none is named. With
/// `WNOHANG` there may be none.
pub(crate) fn wait_for(tid: Option<Pid>, flags: i32) -> Result<Option<(Pid, i32)>> {
    let (wanted, mut status) = (tid.map_or(-1, Pid::as_raw), 0);
    // SAFETY: it writes one integer.
    let found = Errno::result(unsafe { libc::waitpid(wanted, &mut status, libc::__WALL | flags) })?;
    Ok((found != 0).then(|| (Pid::from_raw(found), status)))
}

/// `how` is `PTRACE_CONT`, `PTRACE_SYSCALL` or `PTRACE_SINGLESTEP`.
pub(crate) fn resume(how: u32, tid: Pid, signal: i32) -> Result<()> {
    // SAFETY: these requests touch no memory of ours.
    Errno::result(unsafe { libc::ptrace(how, tid.as_raw(), 0usize, signal as usize) }).map(drop)
}

/// Sets the signals that a stopped thread blocks, and returns those that it blocked.
pub(crate) fn swap_blocked(tid: Pid, change: impl FnOnce(u64) -> u64) -> Result<u64> {
    let mut blocked = 0u64;
    // SAFETY: each request reads or writes one word.
    unsafe {
        Errno::result(libc::ptrace(libc::PTRACE_GETSIGMASK, tid.as_raw(), 8usize, &mut blocked))?;
        let changed = change(blocked);
        Errno::result(libc::ptrace(libc::PTRACE_SETSIGMASK, tid.as_raw(), 8usize, &changed))?;
    }
    Ok(blocked)
}

/// The 128 bytes of a `siginfo_t`.
pub(crate) type SignalInfo = [i32; 32];

/// Lets `edit` see and change what a thread that has stopped for a signal is to be told of it.
pub(crate) fn edit_signal_info(tid: Pid, edit: impl FnOnce(&mut SignalInfo)) -> Result<()> {
    let mut info = SignalInfo::zeroed();
    // SAFETY: each request reads or writes a `siginfo_t`.
    unsafe {
        Errno::result(libc::ptrace(libc::PTRACE_GETSIGINFO, tid.as_raw(), 0usize, &mut info))?;
        let before = info;
        edit(&mut info);
        if info != before {
            Errno::result(libc::ptrace(libc::PTRACE_SETSIGINFO, tid.as_raw(), 0usize, &info))?;
        }
    }
    Ok(())
}

/// The floating-point and vector registers of a stopped thread.
pub(crate) fn vector_registers(tid: Pid) -> Result<Vec<u8>> {
    const NT_X86_XSTATE: usize = 0x202;
    let mut bytes = vec![0u8; 16 << 10];
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: it writes no more than the buffer's length.
    let result =
        unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid.as_raw(), NT_X86_XSTATE, &mut buffer) };
    Errno::result(result).map(|_| bytes)
}

/// Sends a signal to a process, or to one of its threads.
pub(crate) fn send_signal(pid: Pid, tid: Option<Pid>, signal: i32) -> Result<()> {
    // SAFETY: they take only numbers.
    let result = unsafe {
        match tid {
            Some(tid) => libc::syscall(libc::SYS_tgkill, pid.as_raw(), tid.as_raw(), signal),
            None => libc::syscall(libc::SYS_kill, pid.as_raw(), signal),
        }
    };
    Errno::result(result).map(drop)
}

/// The same, with all that the receiver is to be told.
pub(crate) fn queue_signal(pid: Pid, tid: Option<Pid>, info: &SignalInfo) -> Result<()> {
    let pid = pid.as_raw();
    // SAFETY: they read a `siginfo_t`.
    let result = unsafe {
        match tid {
            Some(tid) => {
                libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid.as_raw(), info[0], info)
            }
            None => libc::syscall(libc::SYS_rt_sigqueueinfo, pid, info[0], info),
        }
    };
    Errno::result(result).map(drop)
}

/// # Safety
///
/// `result` must be that of a call that returns a new descriptor.
unsafe fn owned(result: i64) -> Result<OwnedFd> {
    // SAFETY: nothing else owns a new descriptor.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Linux 6.9 and later can name a single thread.
pub(crate) fn pidfd_open(pid: Pid, is_thread: bool) -> Result<OwnedFd> {
    let flags = if is_thread { libc::O_EXCL } else { 0 };
    // SAFETY: it takes only numbers, and returns a descriptor.
    unsafe { owned(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), flags)) }
}

/// A descriptor of ours for the file behind one of another process.
pub(crate) fn pidfd_getfd(process: BorrowedFd, fd: i32) -> Result<OwnedFd> {
    // SAFETY: it takes only numbers, and returns a descriptor.
    unsafe { owned(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0)) }
}

/// `poll` that does not wait, and that our own timer does not interrupt.
pub(crate) fn poll_now(files: &mut [libc::pollfd]) -> Result<()> {
    loop {
        // SAFETY: it writes within the slice.
        match Errno::result(unsafe { libc::poll(files.as_mut_ptr(), files.len() as u64, 0) }) {
            Err(Errno::EINTR) => {}
            result => return result.map(drop),
        }
    }
}

/// `epoll_wait` that does not wait, on an instance that may be a program's.
pub(crate) fn epoll_now(epoll: BorrowedFd, events: &mut [libc::epoll_event]) -> Result<usize> {
    // SAFETY: it writes within the slice.
    let count =
        unsafe { libc::epoll_wait(epoll.as_raw_fd(), events.as_mut_ptr(), events.len() as i32, 0) };
    Errno::result(count).map(|count| count as usize)
}

pub(crate) fn get_option(
    socket: BorrowedFd,
    [level, name]: [i32; 2],
    room: usize,
) -> Result<Vec<u8>> {
    let (mut value, mut len) = (vec![0u8; room], room as u32);
    // SAFETY: it writes no more than `len` bytes.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &mut len)
    };
    value.truncate(len as usize);
    Errno::result(result).map(|_| value)
}

pub(crate) fn set_option(socket: BorrowedFd, [level, name]: [i32; 2], value: &[u8]) -> Result<()> {
    let len = value.len() as u32;
    // SAFETY: it reads no more than `len` bytes, and follows pointers in them only to read.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value.as_ptr().cast(), len) };
    Errno::result(result).map(drop)
}

/// Makes a mount and all below it read-only.
pub(crate) fn make_read_only(path: &Path) -> Result<()> {
    const READ_ONLY: [u64; 4] = [1, 0, 0, 0];
    // SAFETY: it reads a string and a `mount_attr`, which is four words.
    let result = path.with_nix_path(|path| unsafe {
        let call = libc::SYS_mount_setattr;
        libc::syscall(call, libc::AT_FDCWD, path.as_ptr(), libc::AT_RECURSIVE, &READ_ONLY, 32u64)
    })?;
    Errno::result(result).map(drop)
}

/// No program that this process starts gets a capability, not even root's.
pub(crate) fn drop_capabilities() {
    // SAFETY: it takes only numbers. It fails past the last capability.
    (0u64..).find(
        |&capability| unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0u64, 0u64, 0u64) } != 0,
    );
}
