//! Real processes and threads: starting, tracing, parking and picking them.

mod filter;
mod futexes;
mod idleness;
mod launcher;
mod memory;
mod processes;
mod processor;
mod reaper;
mod scheduler;
mod signals;
mod spin;
mod stack;
mod threads;
mod timers;
mod tracee;

pub(crate) use self::futexes::{FutexKey, Futexes};
pub(crate) use self::idleness::Effort;
pub(crate) use self::launcher::{Launch, Launcher};
pub(crate) use self::memory::{Buffers, Memory};
pub(crate) use self::processes::{Origin, Processes};
pub(crate) use self::processor::Processor;
pub(crate) use self::reaper::Reaper;
pub(crate) use self::scheduler::Scheduler;
pub(crate) use self::signals::{Signals, bit};
pub(crate) use self::stack::Unwinder;
pub(crate) use self::threads::{On, Pending, Thread, Threads, Wait, Watched};
pub(crate) use self::timers::{Notice, Setting, TimerId, Timers};
pub(crate) use self::tracee::{Event, Ran, Tracee};
