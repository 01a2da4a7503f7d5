//! Ending with status 3 when memory runs out, instead of being aborted or killed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use signal_hook::consts::SIGABRT;
use wireup_sim::memory::MemoryLimits;

use crate::exit::{ENVIRONMENT, Failure};
use crate::{output, signals};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Refuses work that needs more bytes than are left.
pub(crate) fn must_have(bytes: u64) -> Result<(), Failure> {
    const TOO_FEW_TO_ASK: u64 = 16 << 20;
    let room =
        if bytes < TOO_FEW_TO_ASK { u64::MAX } else { MemoryLimits::of_this_process().room() };
    if bytes <= room {
        return Ok(());
    }
    Err(Failure::environment(format!(
        "out of memory: the job needs over {} MiB, and this process can have {} MiB more; try fewer ranks or a sparser pattern",
        bytes >> 20,
        room >> 20
    )))
}

/// When an allocation fails, Rust says so on stderr and aborts. Stable Rust has no hook for that,
/// so the signal is caught.
pub(crate) fn exit_when_refused() {
    let always = Arc::new(AtomicBool::new(true));
    let _ = signal_hook::flag::register_conditional_shutdown(SIGABRT, ENVIRONMENT.into(), always);
}

/// Past the machine's memory or a control group's, no allocation fails: the kernel kills the
/// process without a word. This stops just short of that.
pub(crate) fn exit_before_being_killed() {
    let mut limits = MemoryLimits::of_this_process();
    if limits.mapped <= limits.resident {
        return;
    }
    limits.mapped = u64::MAX;
    let watch = move || {
        while limits.room() > limits.resident / 32 {
            std::thread::sleep(LOOK_EVERY);
        }
        let limit = limits.resident >> 20;
        let message = format!("out of memory: this process can have {limit} MiB");
        let status = output::report(Failure::environment(message));
        let _no_new_draft = signals::remove_draft();
        std::process::exit(status.into());
    };
    let _ = std::thread::Builder::new().spawn(watch);
}

/// glibc hands a run's buffers back to the kernel, and faulting them in for the next run takes half
/// the time where messages are large. It keeps twice the largest block that it has seen freed.
pub(crate) fn keep_what_is_freed() {
    let mut block = Vec::<u8>::new();
    let _ = block.try_reserve_exact(8 << 20);
    std::hint::black_box(block);
}
