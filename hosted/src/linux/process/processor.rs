//! The instructions that would tell a program the real time, a real random number or its core.

use std::collections::BTreeMap;

use nix::sys::ptrace;
use syscalls::Sysno;

use super::memory::Memory;
use super::reaper::Reaper;
use super::tracee::{Tracee, traced};
use crate::linux::Micros;
use crate::linux::error::Result;
use crate::linux::host::{TICKS_PER_MICROSECOND, UPTIME};
use crate::linux::traps::{self, ARCH_SET_CPUID};

/// For a leaf of `cpuid`, the bits of each register that are cleared.
const HIDDEN: [(u32, [u32; 4]); 11] = [
    // The core's number, and `rdrand`.
    (1, [0, 0xff << 24, 1 << 30, 0]),
    // `rdseed`, transactions, `rdpid`, timed pauses, and that there are two kinds of core.
    (7, [0, 1 << 18 | 1 << 11 | 1 << 4, 1 << 22 | 1 << 5, 1 << 15]),
    (0xb, [0, 0, 0, !0]),
    // The real rate of the time-stamp counter.
    (0x15, [!0; 4]),
    (0x16, [!0; 4]),
    (0x1a, [!0; 4]),
    (0x1f, [0, 0, 0, !0]),
    // `mwaitx`.
    (0x8000_0001, [0, 0, 1 << 29, 0]),
    // `rdpru`.
    (0x8000_0008, [0, 1 << 4, 0, 0]),
    (0x8000_001e, [!0, 0xff, 0xff, 0]),
    (0x8000_0026, [0, 0, 0, !0]),
];

#[derive(Default)]
pub(crate) struct Processor {
    /// In a virtual machine each `cpuid` is slow.
    answers: BTreeMap<(u32, u32), [u32; 4]>,
}

impl Processor {
    /// Has `cpuid` fault in a new program. Says whether the processor can do that.
    pub(crate) fn trap_cpuid(tracee: &mut Tracee, reaper: &mut Reaper) -> Result<bool> {
        Ok(tracee.call_before_start(Sysno::arch_prctl, [ARCH_SET_CPUID, 0], reaper)? == 0)
    }

    /// If a thread's SIGSEGV is for such an instruction, carries it out and says whether it read the time.
    pub(crate) fn emulate(&mut self, tracee: &mut Tracee, now: Micros) -> Result<Option<bool>> {
        let mut registers = traced(ptrace::getregs(tracee.tid))?;
        let code = Memory(tracee.tid).read_up_to(registers.rip, 3).unwrap_or_default();
        let ticks = (UPTIME + now) * TICKS_PER_MICROSECOND;
        let (len, reads_time) = match code[..] {
            [0x0f, 0xa2, ..] => {
                let answer = self.cpuid(registers.rax as u32, registers.rcx as u32);
                [registers.rax, registers.rbx, registers.rcx, registers.rdx] =
                    answer.map(u64::from);
                (2, false)
            }
            [0x0f, 0x31, ..] => (2, true),
            [0x0f, 0x01, 0xf9] => {
                registers.rcx = 0;
                (3, true)
            }
            _ => return Ok(None),
        };
        if reads_time {
            (registers.rax, registers.rdx) = (ticks & 0xffff_ffff, ticks >> 32);
        }
        registers.rip += len;
        traced(ptrace::setregs(tracee.tid, registers)).map(|()| Some(reads_time))
    }

    fn cpuid(&mut self, leaf: u32, subleaf: u32) -> [u32; 4] {
        *self.answers.entry((leaf, subleaf)).or_insert_with(|| {
            let is_meant =
                |&&(hidden, _): &&(u32, _)| hidden == leaf && (leaf != 7 || subleaf == 0);
            let hidden = HIDDEN.iter().find(is_meant).map_or([0; 4], |it| it.1);
            let real = traps::cpuid(leaf, subleaf);
            std::array::from_fn(|register| real[register] & !hidden[register])
        })
    }
}
