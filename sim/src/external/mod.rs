//! A node that is a child process, and speaks the node interface as lines of JSON.

mod child;
mod finding;
mod memo;
mod program;
mod wire;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use wireup_protocol::job::{RunResult, Violation};
use wireup_protocol::{Boot, Input, Node, Out};

use self::child::Child;
pub(crate) use self::finding::PREFIX;
use self::finding::{Finding, NONDETERMINISTIC};
use self::memo::Memo;
pub(crate) use self::memo::Remembered;
use self::program::Program;
pub(crate) use self::program::Programs;
use self::wire::{Answer, Event, Setup};
use crate::watchdog::lock;

/// A node may print this much, and [`PRINTED_PER_BYTE_READ`] times what it is sent.
const PRINTED_AT_FIRST: usize = 16 << 20;
const PRINTED_PER_BYTE_READ: usize = 32;
const WHERE_TO_LOOK: &str =
    "look for a clock, a random number, a hash order, or state that outlives `start`";
/// A sweep gives twins to one seed in this many.
const SAMPLED: u64 = 16;

/// A program, and what it is told at each start.
#[derive(Clone, Debug)]
pub(crate) struct Exec {
    program: Arc<Program>,
    setup: Arc<Setup>,
    determinism_check: DeterminismCheck,
    /// What a search has learnt of it.
    memo: Option<Arc<Mutex<Memo>>>,
}

/// Which runs give each rank a twin: a second process that gets the same lines, and must give the
/// same answers.
#[derive(Clone, Copy, Debug, PartialEq)]
enum DeterminismCheck {
    Always,
    /// A sample of the seeds, and those that fail.
    Sometimes,
    Never,
}

impl Exec {
    pub(crate) fn without_twins(&self) -> Self {
        Self { determinism_check: DeterminismCheck::Never, ..self.clone() }
    }

    /// With one process for each rank, which is asked for its state.
    pub(crate) fn telling_states(&self) -> Self {
        let setup = Setup { tell_state: true, ..Setup::clone(&self.setup) };
        Self { setup: Arc::new(setup), ..self.without_twins() }
    }

    pub(crate) fn is_reusable(&self) -> bool {
        self.program.is_reusable()
    }

    /// Readies it for a search, whose nodes are [`Remembered`].
    pub(crate) fn start_remembering(&mut self) {
        self.memo = Some(Arc::new(Mutex::new(Memo::new(&self.telling_states()))));
    }

    /// Tests the program's names once more, and says whether any merged two states.
    pub(crate) fn test_names(&self) -> bool {
        self.memo.as_ref().is_some_and(|memo| lock(memo).follow_all())
    }

    /// Why the search's answers cannot be trusted, if so.
    pub(crate) fn doubt(&self) -> Option<Violation> {
        lock(self.memo.as_ref()?).doubt.as_ref().map(Finding::to_violation)
    }

    /// Twins double the cost of a run, which a sweep need not pay for every seed.
    pub(crate) fn sample_twins(&mut self) {
        self.determinism_check = DeterminismCheck::Sometimes;
    }

    /// Whether a seed is to be run without twins first.
    pub(crate) fn trusts(&self, seed: u64) -> bool {
        self.determinism_check == DeterminismCheck::Sometimes && !seed.is_multiple_of(SAMPLED)
    }

    pub(crate) fn marks(&self) -> Vec<String> {
        self.program.marks()
    }

    pub(crate) fn files(&self) -> Vec<PathBuf> {
        self.program.files()
    }
}

pub(crate) fn blames_program(result: &RunResult) -> bool {
    result.violations.iter().any(|violation| violation.name.starts_with(PREFIX))
}

/// Of two runs of a seed, the one to report: `first` failed without twins, and `second` had them.
pub(crate) fn reconcile(mut first: RunResult, second: RunResult) -> RunResult {
    if blames_program(&second)
        || second.unfinished().is_some()
        || first.trace_hash == second.trace_hash
    {
        return second;
    }
    let detail = "the program acted otherwise when the seed was run again";
    first.violations.insert(0, Violation::new(NONDETERMINISTIC, detail));
    first
}

/// A finding, after the index of the child that it is about.
type Blame = (usize, Finding);

pub(crate) struct External {
    program: Arc<Program>,
    /// The process and its twin, if any. There is none after a finding.
    children: Vec<Child>,
    step: u64,
    /// How many more bytes it may print.
    allowance: usize,
    state: Option<serde_json::Value>,
}

impl Node for External {
    type Config = Exec;
    type Timer = String;

    fn start(exec: &Exec, boot: &Boot, out: &mut Out<String>) -> Self {
        let copies = if exec.determinism_check == DeterminismCheck::Never { 1 } else { 2 };
        let children: Result<_, Finding> = (0..copies).map(|_| exec.program.take()).collect();
        let mut node = Self {
            program: Arc::clone(&exec.program),
            children: children.map_err(|finding| finding.report(out)).unwrap_or_default(),
            step: 0,
            allowance: PRINTED_AT_FIRST,
            state: None,
        };
        node.tell(&Event::Start { boot, setup: &exec.setup }, out);
        node
    }

    fn handle(&mut self, input: Input<String>, out: &mut Out<String>) {
        self.tell(&Event::Input(&input), out);
    }

    fn state(&self) -> Option<String> {
        let state = self.state.as_ref()?;
        Some(state.as_str().map_or_else(|| format!("{state:#}"), str::to_owned))
    }

    fn links_per_rail(exec: &Exec) -> Option<u32> {
        exec.program.links_per_rail()
    }
}

impl External {
    fn tell(&mut self, event: &Event, out: &mut Out<String>) {
        if self.children.is_empty() {
            return;
        }
        let line = event.line(self.step);
        self.allowance = self.allowance.saturating_add(line.len() * PRINTED_PER_BYTE_READ);
        match self.ask_all(&line) {
            Ok(mut answer) => {
                out.outputs().append(&mut answer.outputs);
                self.state = answer.state;
            }
            Err((culprit, finding)) => {
                let finding = finding.when(&event.when()).with("given", &line);
                finding.with_last_words(self.children.swap_remove(culprit)).report(out);
                self.release();
            }
        }
        self.step += 1;
    }

    fn release(&mut self) {
        self.children.drain(..).for_each(|child| self.program.give_back(child));
    }

    fn ask_all(&mut self, line: &[u8]) -> Result<Answer, Blame> {
        let (answer, parsed) = self.ask(0, line)?;
        if self.children.len() > 1 {
            let (other, other_parsed) = self.ask(1, line)?;
            if other_parsed.outputs != parsed.outputs {
                let finding = Finding::new(NONDETERMINISTIC, "gave two answers")
                    .with("one process", &answer)
                    .with("another", other)
                    .with("help", WHERE_TO_LOOK);
                return Err((0, finding));
            }
        }
        self.allowance = self.allowance.saturating_sub(answer.len());
        Ok(parsed)
    }

    fn ask(&mut self, child: usize, line: &[u8]) -> Result<(Vec<u8>, Answer), Blame> {
        let patience = self.program.patience();
        // A twin says the same again.
        let exchange = if child == 0 { Child::exchange_aloud } else { Child::exchange };
        let answer = exchange(&mut self.children[child], line, self.allowance, patience)
            .map_err(|silence| (child, Finding::of_silence(silence, patience)))?;
        let parsed = wire::answer(&answer, self.step).map_err(|finding| (child, finding))?;
        Ok((answer, parsed))
    }
}

impl Drop for External {
    fn drop(&mut self) {
        self.release();
    }
}
