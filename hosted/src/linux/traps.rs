//! Having `rdtsc` and `cpuid` fault.
//!
//! Linux sets the processor up anew at each switch between a task that has these traps and one that
//! has not. In a virtual machine that takes longer than all the rest of a stop, so the supervisor
//! has them too. If it runs into one itself, it turns them off until its next step.

use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, signal};

pub(crate) const ARCH_SET_CPUID: u64 = 0x1012;

static ARE_ON: AtomicBool = AtomicBool::new(false);

/// For this process and all that come of it.
pub(crate) fn trap_time_stamps(is_on: bool) -> nix::Result<()> {
    let mode = if is_on { libc::PR_TSC_SIGSEGV } else { libc::PR_TSC_ENABLE } as u64;
    // SAFETY: it takes only numbers.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_TSC, mode, 0u64, 0u64, 0u64) }).map(drop)
}

/// Where the processor cannot, the programs do not have the trap either.
fn set(are_on: bool) {
    ARE_ON.store(are_on, Ordering::SeqCst);
    let _ = trap_time_stamps(are_on);
    // SAFETY: it takes only numbers.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_CPUID, u64::from(!are_on)) };
}

/// The instruction runs again on return. If it faults with the traps off, it is a real crash.
extern "C" fn on_fault(_: i32) {
    if ARE_ON.load(Ordering::SeqCst) {
        set(false);
    } else {
        // SAFETY: it sets no handler.
        let _ = unsafe { signal(Signal::SIGSEGV, SigHandler::SigDfl) };
    }
}

pub(crate) fn turn_on() {
    // SAFETY: the handler makes only system calls.
    let catch = || unsafe { signal(Signal::SIGSEGV, SigHandler::Handler(on_fault)) };
    if !ARE_ON.load(Ordering::SeqCst) && catch().is_ok() {
        set(true);
    }
}

pub(crate) fn turn_off() {
    set(false);
}

pub(crate) fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    turn_off();
    #[allow(unused_unsafe, reason = "it is safe in later releases of Rust")]
    // SAFETY: every x86-64 processor has the instruction.
    let result = unsafe { std::arch::x86_64::__cpuid_count(leaf, subleaf) };
    turn_on();
    [result.eax, result.ebx, result.ecx, result.edx]
}
