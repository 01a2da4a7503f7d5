//! The stack of a stopped thread, from the unwinding tables and symbols of its binaries.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::rc::Rc;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EndianSlice, EvaluationResult, LittleEndian, Location,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};
use nix::sys::ptrace;
use nix::unistd::Pid;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use wireup_protocol::job::hosted::Frame;

use super::memory::{Mapping, Memory};

const DEEPEST: usize = 64;
/// DWARF's numbers for the stack pointer and the return address.
const SP: usize = 7;
const IP: usize = 16;

/// In DWARF's order.
type Registers = [u64; 17];
type Tables<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

/// What is needed of a program or a library. Addresses are the file's own.
struct Binary {
    /// Each part's offset in the file, its size and its address.
    segments: Vec<[u64; 3]>,
    /// Each function's end and name, by its start.
    functions: BTreeMap<u64, (u64, String)>,
    tables: Vec<u8>,
    bases: BaseAddresses,
}

#[derive(Default)]
pub(crate) struct Unwinder {
    /// By device and inode.
    binaries: BTreeMap<String, Option<Rc<Binary>>>,
}

impl Unwinder {
    /// It ends where a binary has no table.
    pub(crate) fn stack(&mut self, tid: Pid) -> Vec<Frame> {
        let Ok(r) = ptrace::getregs(tid) else { return Vec::new() };
        let mut registers = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15, r.rip,
        ];
        let mappings = Memory(tid).mappings();
        let program = fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
        let mut frames = Vec::new();
        // A return address is just past its call, which may have been a function's last instruction.
        let mut is_past_a_call = r.orig_rax as i64 >= 0;
        while frames.len() < DEEPEST {
            let place = registers[IP].wrapping_sub(is_past_a_call.into());
            let Some(mapping) = mappings.iter().find(|mapping| mapping.contains(place)) else {
                break;
            };
            let binary = self.binary(tid, mapping);
            let offset = place - mapping.start + mapping.offset;
            let mut frame = Frame::default();
            frame.address =
                binary.as_ref().and_then(|binary| binary.address(offset)).unwrap_or(offset);
            frame.function = binary.as_ref().and_then(|binary| binary.function(frame.address));
            frame.binary = mapping.path.rsplit('/').next().unwrap_or_default().to_owned();
            frame.in_program = program.as_os_str() == &*mapping.path;
            let caller =
                binary.and_then(|binary| binary.unwind(frame.address, &registers, Memory(tid)));
            frames.push(frame);
            let Some((next, was_signal)) = caller else { break };
            (registers, is_past_a_call) = (next, !was_signal);
        }
        frames
    }

    fn binary(&mut self, tid: Pid, mapping: &Mapping) -> Option<Rc<Binary>> {
        let read = || Binary::read(File::open(format!("/proc/{tid}/root{}", mapping.path)).ok()?);
        self.binaries.entry(mapping.file.clone()).or_insert_with(|| read().map(Rc::new)).clone()
    }
}

impl Binary {
    fn read(file: File) -> Option<Self> {
        let cache = ReadCache::new(file);
        let elf = object::File::parse(&cache).ok()?;
        let mut functions: BTreeMap<u64, (u64, String)> = BTreeMap::new();
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            let is_function = symbol.kind() == SymbolKind::Text && symbol.size() > 0;
            let Some(name) = symbol.name().ok().filter(|_| is_function) else { continue };
            // Of `__poll` and `poll`, or `PMPI_Send` and `MPI_Send`, people know the shorter.
            let is_better = |(_, known): &(u64, String)| (name.len(), name) < (known.len(), known);
            if functions.get(&symbol.address()).is_none_or(is_better) {
                functions
                    .insert(symbol.address(), (symbol.address() + symbol.size(), name.to_owned()));
            }
        }
        let section = elf.section_by_name(".eh_frame");
        let segments =
            elf.segments().map(|it| [it.file_range().0, it.file_range().1, it.address()]);
        Some(Self {
            segments: segments.collect(),
            functions,
            tables: section.as_ref().and_then(|it| it.data().ok()).unwrap_or_default().to_vec(),
            bases: BaseAddresses::default().set_eh_frame(section.map_or(0, |it| it.address())),
        })
    }

    fn address(&self, offset: u64) -> Option<u64> {
        let within = |&[start, size, address]: &[u64; 3]| {
            (start..start + size).contains(&offset).then(|| address + offset - start)
        };
        self.segments.iter().find_map(within)
    }

    fn function(&self, address: u64) -> Option<String> {
        let (_, (_, name)) =
            self.functions.range(..=address).next_back().filter(|(_, it)| address < it.0)?;
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let as_cpp = || cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok();
        let as_rust = rustc_demangle::try_demangle(name).ok().map(|name| format!("{name:#}"));
        let plain = || name.split('@').next().unwrap_or(name).to_owned();
        Some(as_rust.or_else(|| name.starts_with("_Z").then(as_cpp)?).unwrap_or_else(plain))
    }

    /// The caller's registers, and whether a signal and not a call led here.
    fn unwind(
        &self,
        address: u64,
        registers: &Registers,
        memory: Memory,
    ) -> Option<(Registers, bool)> {
        let tables = EhFrame::new(&self.tables, LittleEndian);
        let entry = tables.fde_for_address(&self.bases, address, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&tables, &self.bases, &mut context, address).ok()?;
        let evaluate = |expression, start| {
            evaluate(&tables, expression, entry.cie().encoding(), start, registers, memory)
        };
        let base = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                registers.get(usize::from(register.0))?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = *registers;
        (caller[SP], caller[IP]) = (base, 0);
        for (register, rule) in row.registers() {
            let value = match *rule {
                RegisterRule::Offset(offset) => {
                    memory.read(base.wrapping_add_signed(offset)).ok()?
                }
                RegisterRule::Expression(place) => {
                    memory.read(evaluate(place, Some(base))?).ok()?
                }
                RegisterRule::Register(other) => *registers.get(usize::from(other.0))?,
                _ => continue,
            };
            caller.get_mut(usize::from(register.0)).map(|place| *place = value)?;
        }
        Some((caller, entry.is_signal_trampoline()))
    }
}

fn evaluate(
    tables: &Tables,
    expression: UnwindExpression<usize>,
    encoding: gimli::Encoding,
    start: Option<u64>,
    registers: &Registers,
    memory: Memory,
) -> Option<u64> {
    let mut evaluation = expression.get(tables).ok()?.evaluation(encoding);
    evaluation.set_max_iterations(100);
    start.inspect(|&start| evaluation.set_initial_value(start));
    let mut progress = evaluation.evaluate();
    loop {
        progress = match progress.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, .. } => {
                evaluation.resume_with_memory(Value::Generic(memory.read(address).ok()?))
            }
            EvaluationResult::RequiresRegister { register, .. } => evaluation
                .resume_with_register(Value::Generic(*registers.get(usize::from(register.0))?)),
            _ => return None,
        };
    }
    match evaluation.result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
