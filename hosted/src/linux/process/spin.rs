//! Finding a loop that makes no system call and waits for another thread.
//!
//! The thread is stepped until its whole state repeats: its registers, and all the memory that it
//! touches. More turns of such a loop change nothing, so it does not matter when the search began.
//! The thread is left at the least of the loop's states, until that memory changes.

use std::collections::BTreeSet;

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use libc::user_regs_struct as Registers;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::memory::{Buffers, MOST_BUFFERS, Memory};
use super::reaper::Reaper;
use super::signals::bit;
use super::tracee::traced;
use crate::linux::error::Result;
use crate::linux::sys;

/// With these, the search takes about a fifth of the time that the thread has run.
const STEPS_PER_TICK: u32 = 32;
const MOST_STEPS: u32 = 8192;
/// The flags that arithmetic sets, and the direction.
const FLAGS: u64 = 0xcd5;

pub(super) enum Probe {
    Busy,
    Spinning(Footprint),
    Asleep,
    /// For another reason, with this status.
    Stopped(i32),
}

/// The memory that a loop touches, and what is in it.
pub(crate) struct Footprint {
    places: Buffers,
    content: Vec<u8>,
}

impl Footprint {
    pub(crate) fn has_changed(&self) -> bool {
        !self.places.gather(0, self.content.len()).is_ok_and(|content| content == self.content)
    }
}

/// The instruction pointer is first.
type State = [u64; 18];

struct Stepper<'a> {
    tid: Pid,
    reaper: &'a mut Reaper,
    registers: Registers,
    touched: BTreeSet<(u64, usize)>,
    factory: InstructionInfoFactory,
}

/// Leaves the search early.
macro_rules! step {
    ($stepper:expr) => {
        if let Some(ending) = $stepper.step()? {
            return Ok(ending);
        }
    };
}

pub(super) fn probe(tid: Pid, ticks: u32, reaper: &mut Reaper) -> Result<Probe> {
    // A step's trap would unblock its signal for good.
    let blocked = traced(sys::swap_blocked(tid, |blocked| blocked & !bit(libc::SIGTRAP)))?;
    let registers = traced(ptrace::getregs(tid))?;
    let factory = InstructionInfoFactory::new();
    let mut stepper = Stepper { tid, reaper, registers, touched: BTreeSet::new(), factory };
    let found = stepper.search((ticks * STEPS_PER_TICK).min(MOST_STEPS))?;
    traced(sys::swap_blocked(tid, |_| blocked))?;
    Ok(found)
}

impl Stepper<'_> {
    /// Brent's search for a cycle.
    fn search(&mut self, budget: u32) -> Result<Probe> {
        let (mut anchor, mut anchored_at) = (self.state(), 0);
        for steps in 1..=budget {
            step!(self);
            if self.state() == anchor {
                return self.confirm(steps - anchored_at);
            } else if steps >= 16 && steps.is_power_of_two() {
                (anchor, anchored_at) = (self.state(), steps);
            }
        }
        Ok(Probe::Busy)
    }

    fn confirm(&mut self, period: u32) -> Result<Probe> {
        self.touched.clear();
        let mut least = self.state();
        for _ in 0..period {
            step!(self);
            least = least.min(self.state());
        }
        for _ in 0..period {
            if self.state() == least {
                break;
            }
            step!(self);
        }
        let touched = std::mem::take(&mut self.touched);
        if touched.len() > MOST_BUFFERS {
            return Ok(Probe::Busy);
        }
        let places = Buffers::new(Memory(self.tid), touched.iter().copied().collect());
        let Ok(content) = places.gather(0, places.len()) else { return Ok(Probe::Busy) };
        let footprint = Footprint { places, content };
        let vectors = traced(sys::vector_registers(self.tid))?;
        for _ in 0..period {
            step!(self);
        }
        let repeats = self.state() == least
            && self.touched == touched
            && !footprint.has_changed()
            && traced(sys::vector_registers(self.tid))? == vectors;
        Ok(if repeats { Probe::Spinning(footprint) } else { Probe::Busy })
    }

    /// Runs one instruction, unless the search must end.
    fn step(&mut self) -> Result<Option<Probe>> {
        let rip = self.registers.rip;
        let Ok(code) = Memory(self.tid).read_up_to(rip, 15) else { return Ok(Some(Probe::Busy)) };
        let instruction = Decoder::with_ip(64, &code, rip, DecoderOptions::NONE).decode();
        // These end the thread's turn anyway, or would show it that it is being stepped.
        use Mnemonic::{
            Cpuid, INVALID, Int, Int1, Int3, Popf, Popfq, Pushf, Pushfq, Rdtsc, Rdtscp, Syscall,
        };
        let avoided =
            [Syscall, Int, Int1, Int3, Cpuid, Rdtsc, Rdtscp, Pushf, Pushfq, Popf, Popfq, INVALID];
        if avoided.contains(&instruction.mnemonic()) {
            return Ok(Some(Probe::Busy));
        }
        for used in self.factory.info(&instruction).used_memory() {
            let address =
                used.virtual_address(0, |register, _, _| value(&self.registers, register));
            match address {
                _ if used.access() == OpAccess::NoMemAccess => {}
                Some(address) => {
                    _ = self.touched.insert((address, used.memory_size().size().max(8)))
                }
                None => return Ok(Some(Probe::Busy)),
            }
        }
        traced(sys::resume(libc::PTRACE_SINGLESTEP, self.tid, 0))?;
        let status = self.reaper.stop_of(self.tid)?;
        if status >> 8 != libc::SIGTRAP {
            return Ok(Some(Probe::Stopped(status)));
        }
        self.registers = traced(ptrace::getregs(self.tid))?;
        Ok(None)
    }

    fn state(&self) -> State {
        let mut state = [self.registers.rip; 18];
        state[1..17].copy_from_slice(&general(&self.registers));
        state[17] = self.registers.eflags & FLAGS;
        state
    }
}

/// In the order of their numbers in an instruction.
fn general(registers: &Registers) -> [u64; 16] {
    let Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, .. } = *registers;
    let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *registers;
    [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15]
}

fn value(registers: &Registers, register: Register) -> Option<u64> {
    match register {
        Register::FS => Some(registers.fs_base),
        Register::GS => Some(registers.gs_base),
        _ if register.is_segment_register() => Some(0),
        _ if register.is_gpr() => Some(general(registers)[register.full_register().number()]),
        _ => None,
    }
}
