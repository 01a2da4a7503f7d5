//! The system calls that stop a thread. Each handler answers at once, or says what to wait for and
//! is tried again when that has come.

mod addresses;
mod call;
mod clock;
mod describe;
mod devices;
mod files;
mod futex;
mod machine;
mod messages;
mod options;
mod poll;
mod process;
mod signals;
mod sockets;
mod ssh;
mod timers;
mod transfer;

use nix::errno::Errno;
use syscalls::Sysno;

use self::call::{Call, Reply};
pub(crate) use self::describe::describe;
pub(crate) use self::signals::review as review_signals;
pub(crate) use self::timers::fire as fire_timers;
use super::error::{Result, Stop};
use super::process::{Effort, Memory, On, Thread, Wait};
use super::system::System;

/// Answers a thread's call, or returns what it must wait for.
pub(crate) fn answer(system: &mut System, thread: &mut Thread) -> Result<Option<Wait>> {
    let number = thread.tracee.number();
    let name = match Sysno::new(number as usize) {
        Some(call) => call.name(),
        None if number == ssh::CALL => "ssh",
        None => return Err(Stop::Fatal(format!("the system call {number} is not simulated"))),
    };
    let pid = thread.pid;
    let mut call = Call::new(system, thread);
    let reply = match Sysno::new(number as usize) {
        Some(number) => dispatch(&mut call, number),
        None => ssh::call(&mut call),
    };
    let Call { effort, fd, .. } = call;
    let result = match reply {
        Ok(Reply::Wait(wait)) => {
            thread.call.as_mut().expect("it is in its call").has_waited = true;
            return Ok(Some(wait));
        }
        Ok(Reply::Return(value)) => thread.tracee.answer(value).map(|()| Some(value))?,
        Ok(Reply::Pass | Reply::Answered) => None,
        Err(Stop::Errno(errno)) => {
            thread.tracee.answer(-(errno as i64)).map(|()| Some(-(errno as i64)))?
        }
        Err(Stop::Interrupted(restart)) => {
            thread.tracee.interrupt(restart, &mut system.reaper)?;
            Some(-(Errno::EINTR as i64))
        }
        Err(other) => return Err(other),
    };
    system.record([pid, thread.tracee.tid], name, fd, result);
    let pending = thread.call.take().expect("it is in its call");
    if pending.has_waited {
        thread.idleness.has_slept(system.now() - pending.began);
    }
    Ok(charge(system, thread, effort, name))
}

/// A call takes a microsecond, and longer for a thread that is getting nowhere.
pub(crate) fn charge(
    system: &mut System,
    thread: &mut Thread,
    effort: Effort,
    call: &'static str,
) -> Option<Wait> {
    let extra = thread.idleness.cost_of(effort, call, Memory(thread.tracee.tid));
    thread.busy += 1 + extra;
    system.processes[thread.pid].busy += 1 + extra;
    system.journal.calls += 1;
    system.cluster.advance(system.now() + 1);
    (extra > 0 && !thread.is_signalled)
        .then(|| Wait { on: On::Idleness, until: Some(system.now() + extra) })
}

fn dispatch(call: &mut Call, number: Sysno) -> Result<Reply> {
    use Sysno::*;
    match number {
        clock_gettime | clock_getres | gettimeofday | time | times | getrusage => {
            clock::read(call, number)
        }
        nanosleep | clock_nanosleep => clock::sleep(call, number),
        alarm | setitimer | getitimer => timers::alarm(call, number),
        timer_create => timers::create(call),
        timer_settime | timer_gettime | timer_getoverrun | timer_delete => {
            timers::posix(call, number)
        }
        timerfd_create => timers::create_file(call),
        timerfd_settime | timerfd_gettime => timers::of_file(call, number),
        futex => self::futex::futex(call),

        poll | ppoll => self::poll::poll(call, number),
        select | pselect6 => self::poll::select(call, number),
        epoll_wait | epoll_pwait | epoll_pwait2 => self::poll::epoll(call, number),
        read | readv | pread64 | preadv | preadv2 => transfer::read(call, number),
        write | writev | pwritev2 => transfer::write(call, number),
        sendfile => transfer::send_file(call),
        recvfrom | recvmsg | recvmmsg => messages::receive(call, number),
        sendto | sendmsg | sendmmsg => messages::send(call, number),

        socket => sockets::open(call),
        bind => sockets::bind(call),
        listen => sockets::listen(call),
        accept | accept4 => sockets::accept(call, number),
        connect => sockets::connect(call),
        shutdown => sockets::shutdown(call),
        getsockname | getpeername => sockets::name(call, number),
        setsockopt => options::set(call),
        getsockopt => options::get(call),
        ioctl => devices::ioctl(call),

        stat | lstat | fstat | newfstatat => files::stat(call, number),
        statx => files::statx(call),
        utimensat => files::set_times(call),
        statfs | fstatfs => files::statfs(call),
        getdents64 => files::list(call),
        readlink | readlinkat => files::read_link(call, number),
        flock | fcntl => files::lock(call, number),
        // These stop only so that a loop that waits for a file lets others run.
        access | faccessat | faccessat2 => Ok(Reply::Pass),
        fallocate | copy_file_range => call.run(),
        syncfs | sync_file_range => Ok(Reply::Return(0)),

        clone | fork | vfork => process::fork(call, number),
        execve | execveat => process::execute(call, number),
        exit | exit_group => process::exit(call, number),
        wait4 | waitid => process::wait(call, number),
        kill | tkill | tgkill | rt_sigqueueinfo | rt_tgsigqueueinfo | pidfd_send_signal => {
            signals::send(call, number)
        }
        pause | rt_sigsuspend => signals::suspend(call, number),
        rt_sigtimedwait => signals::wait(call),
        signalfd | signalfd4 => signals::open_file(call, number),

        getrandom => machine::random(call),
        sysinfo => machine::info(call),
        setrlimit | prlimit64 => machine::limit_time(call, number),
        shmctl => machine::shared_memory(call),
        sched_yield | getcpu | sched_getaffinity | sched_setaffinity | getpriority
        | setpriority | sched_getscheduler | sched_setscheduler | sched_getparam
        | sched_setparam => machine::scheduling(call, number),
        personality if call.args[0] as u32 == u32::MAX => Ok(Reply::Pass),

        // C libraries and runtimes try these by themselves, and do without them on older kernels.
        rseq | clone3 | get_mempolicy | set_mempolicy | mbind | move_pages | migrate_pages
        | sched_getattr | sched_setattr | splice | tee | vmsplice | mincore | map_shadow_stack
        | name_to_handle_at | cachestat | mseal => Err(Errno::ENOSYS.into()),
        // These are only ever a program's first choice, or a tool's.
        io_uring_setup | io_setup | perf_event_open | userfaultfd | bpf | keyctl | add_key => {
            Err(call.deny(&format!("the system call {number}"), Errno::ENOSYS))
        }
        prctl | arch_prctl | personality => {
            Err(call::not_simulated(&format!("this use of {number}")))
        }
        _ => Err(call::not_simulated(&format!("the system call {number}"))),
    }
}
