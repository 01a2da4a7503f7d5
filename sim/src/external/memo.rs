//! A program as a node that a search can copy and compare.
//!
//! A state of the program is a number here. Each answer is asked for once and remembered, and a
//! process is brought to a state by giving it again the inputs that led there. States to which the
//! program gives one name are one state, and that claim is tested: every input is also given after
//! each other way into the state, and must get the same answer and the same next name.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use wireup_protocol::job::Violation;
use wireup_protocol::{Boot, Input, Node, Out, Output};
use xxhash_rust::xxh3::xxh3_128;

use super::child::Child;
use super::finding::{Finding, NONDETERMINISTIC, WRONG_STATE};
use super::program::Program;
use super::wire::{self, Event, Setup};
use super::{Exec, PRINTED_AT_FIRST, PRINTED_PER_BYTE_READ, WHERE_TO_LOOK};
use crate::watchdog::lock;

/// How far a new way into a state is followed along answers that are known already.
const FOLLOWED: usize = 32;
/// A state that has fewer other ways takes those that differ only earlier on.
const CARRIED_ON: usize = 3;
/// How many of a way's last inputs a finding shows.
const SHOWN: usize = 4;

type StateId = usize;
type MoveId = usize;
type WayId = usize;

#[derive(Clone)]
pub(crate) struct Remembered {
    memo: Arc<Mutex<Memo>>,
    /// None once the program has failed.
    state: Option<StateId>,
}

impl Hash for Remembered {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.state.hash(hasher);
    }
}

impl Node for Remembered {
    type Config = Exec;
    type Timer = String;

    fn start(exec: &Exec, boot: &Boot, out: &mut Out<String>) -> Self {
        let memo = exec.memo.clone().expect("a search readies its program");
        let state = lock(&memo).start(boot, out);
        Self { memo, state }
    }

    fn handle(&mut self, input: Input<String>, out: &mut Out<String>) {
        self.state = self.state.and_then(|state| lock(&self.memo).handle(state, input, out));
    }

    fn links_per_rail(exec: &Exec) -> Option<u32> {
        exec.program.links_per_rail()
    }
}

#[derive(Debug)]
enum Given {
    Start(Boot),
    Input(Input<String>),
}

/// What the program was given in one state, and what came of it.
#[derive(Debug)]
struct Move {
    given: Given,
    outputs: Vec<Output<String>>,
    /// A digest of the name that it gave the next state.
    name: Option<u128>,
    /// None if it crashed or printed junk, which `outputs` then reports.
    to: Option<StateId>,
}

/// Moves from a start, as a process has really made them.
#[derive(Clone, Copy, Debug)]
struct Way {
    before: Option<WayId>,
    last: MoveId,
}

#[derive(Debug)]
struct State {
    /// The move that started this incarnation. Names mean something only within one.
    start: MoveId,
    first_way: WayId,
    /// Ways that end in another move, or that differ earlier on.
    other_ways: Vec<WayId>,
    moves: Vec<MoveId>,
}

#[derive(Debug)]
pub(super) struct Memo {
    program: Arc<Program>,
    setup: Arc<Setup>,
    states: Vec<State>,
    moves: Vec<Move>,
    ways: Vec<Way>,
    /// By rank and incarnation.
    starts: FxHashMap<(u32, u32), MoveId>,
    known: FxHashMap<(StateId, Input<String>), MoveId>,
    named: FxHashMap<(MoveId, u128), StateId>,
    /// A process, and the way that it has come.
    child: Option<(Child, Option<WayId>)>,
    /// What makes the remembered answers worthless.
    pub(super) doubt: Option<Finding>,
}

/// The line that was printed, its outputs, and its state's name.
type Said = (Vec<u8>, Vec<Output<String>>, Option<u128>);

impl Memo {
    pub(super) fn new(exec: &Exec) -> Self {
        Self {
            program: Arc::clone(&exec.program),
            setup: Arc::clone(&exec.setup),
            states: Vec::new(),
            moves: Vec::new(),
            ways: Vec::new(),
            starts: FxHashMap::default(),
            known: FxHashMap::default(),
            named: FxHashMap::default(),
            child: None,
            doubt: None,
        }
    }

    fn start(&mut self, boot: &Boot, out: &mut Out<String>) -> Option<StateId> {
        let key = (boot.rank.0, boot.incarnation);
        let known = self.starts.get(&key).copied();
        let id = known.unwrap_or_else(|| self.learn(None, Given::Start(boot.clone())));
        self.starts.insert(key, id);
        self.repeat(id, out)
    }

    fn handle(
        &mut self,
        from: StateId,
        input: Input<String>,
        out: &mut Out<String>,
    ) -> Option<StateId> {
        let key = (from, input);
        let id = self.known.get(&key).copied().unwrap_or_else(|| {
            let id = self.learn(Some(from), Given::Input(key.1.clone()));
            self.known.insert(key, id);
            id
        });
        self.repeat(id, out)
    }

    /// A doubt fails the job, and so ends the search.
    fn repeat(&self, id: MoveId, out: &mut Out<String>) -> Option<StateId> {
        if let Some(doubt) = &self.doubt {
            doubt.report(out);
            return None;
        }
        out.outputs().extend_from_slice(&self.moves[id].outputs);
        self.moves[id].to
    }

    fn learn(&mut self, from: Option<StateId>, given: Given) -> MoveId {
        let id = self.moves.len();
        self.moves.push(Move { given, outputs: Vec::new(), name: None, to: None });
        if self.doubt.is_none() {
            self.doubt = self.ask_and_test(from, id).err();
        }
        id
    }

    fn ask_and_test(&mut self, from: Option<StateId>, id: MoveId) -> Result<(), Finding> {
        let way = self.extend(from.map(|from| self.states[from].first_way), id);
        let (_, outputs, name) = match self.go(way)? {
            Ok(said) => said,
            Err(finding) => {
                let mut out = Out::default();
                finding.report(&mut out);
                self.moves[id].outputs = std::mem::take(out.outputs());
                return Ok(());
            }
        };
        let start = from.map_or(id, |from| self.states[from].start);
        let new = self.states.len();
        let to = name.map_or(new, |name| *self.named.entry((start, name)).or_insert(new));
        if to == new {
            self.states.push(State {
                start,
                first_way: way,
                other_ways: Vec::new(),
                moves: Vec::new(),
            });
        }
        let learnt = &mut self.moves[id];
        (learnt.outputs, learnt.name, learnt.to) = (outputs, name, Some(to));
        if to != new {
            self.add_way(to, way)?;
        }
        let Some(from) = from else { return Ok(()) };
        self.states[from].moves.push(id);
        for other in self.states[from].other_ways.clone() {
            let tested = self.test(other, id)?;
            // What a name leaves out may show only several inputs later.
            if self.states[to].other_ways.len() < CARRIED_ON {
                self.add_way(to, tested)?;
            }
        }
        Ok(())
    }

    /// For when the search is over, and each other way can be followed to an end of the job. Says
    /// whether there is any.
    pub(super) fn follow_all(&mut self) -> bool {
        for state in 0..self.states.len() {
            let State { other_ways, moves, .. } = &self.states[state];
            let each_move = |&way| moves.iter().map(move |&next| (way, next));
            for (way, next) in other_ways.iter().flat_map(each_move).collect::<Vec<_>>() {
                if self.doubt.is_none() {
                    self.doubt = self.follow(way, next).err();
                }
            }
        }
        self.states.iter().any(|state| !state.other_ways.is_empty())
    }

    fn add_way(&mut self, state: StateId, way: WayId) -> Result<(), Finding> {
        self.states[state].other_ways.push(way);
        self.states[state].moves.clone().into_iter().try_for_each(|next| self.follow(way, next))
    }

    fn follow(&mut self, mut way: WayId, first: MoveId) -> Result<(), Finding> {
        let mut next = first;
        for _ in 0..FOLLOWED {
            way = self.test(way, next)?;
            let onward = self.moves[next].to.map_or(&[][..], |to| &self.states[to].moves);
            if onward.is_empty() {
                break;
            }
            next = onward[way % onward.len()];
        }
        Ok(())
    }

    /// Makes a known move after a way that is said to lead to its state.
    fn test(&mut self, before: WayId, id: MoveId) -> Result<WayId, Finding> {
        let way = self.extend(Some(before), id);
        let said = self.go(way)?;
        let Move { outputs, name, .. } = &self.moves[id];
        if said.as_ref().is_ok_and(|said| (&said.1, &said.2) == (outputs, name)) {
            return Ok(way);
        }
        let state = self.moves[self.ways[before].last].to.expect("the way leads on");
        // The name is to blame only if the first way still gives its answer.
        let again = self.extend(Some(self.states[state].first_way), id);
        let said_again = self.go(again)?;
        let Move { outputs, name, .. } = &self.moves[id];
        match said_again {
            Ok(said) if (&said.1, &said.2) != (outputs, name) => {
                return Err(self.two_answers(id, self.moves_of(again).len() - 1, said.0));
            }
            _ => {}
        }
        let mut finding = Finding::new(WRONG_STATE, "gave one `state` to two that act differently");
        for (label, way) in [("one way there", self.states[state].first_way), ("the other", before)]
        {
            let moves = self.moves_of(way);
            for (step, &id) in moves.iter().enumerate().skip(moves.len().saturating_sub(SHOWN)) {
                finding = finding.with(label, self.event(id).line(step as u64));
            }
        }
        let other = said.map_or_else(|finding| finding.to_violation().detail.into(), |said| said.0);
        Err(finding
            .with("then given", self.event(id).line(self.moves_of(before).len() as u64))
            .with("one's outputs", serde_json::to_vec(outputs).unwrap_or_default())
            .with("the other's answer", other)
            .with("help", "`state` must hold all that a later answer or `state` depends on"))
    }

    fn two_answers(&self, id: MoveId, step: usize, printed: Vec<u8>) -> Finding {
        Finding::new(NONDETERMINISTIC, "gave two answers, or two `state`s")
            .with("given", self.event(id).line(step as u64))
            .with("first outputs", serde_json::to_vec(&self.moves[id].outputs).unwrap_or_default())
            .with("then", printed)
            .with("help", WHERE_TO_LOOK)
    }

    fn extend(&mut self, before: Option<WayId>, last: MoveId) -> WayId {
        self.ways.push(Way { before, last });
        self.ways.len() - 1
    }

    fn moves_of(&self, way: WayId) -> Vec<MoveId> {
        let back = std::iter::successors(Some(way), |&way| self.ways[way].before);
        let mut moves: Vec<MoveId> = back.map(|way| self.ways[way].last).collect();
        moves.reverse();
        moves
    }

    fn event(&self, id: MoveId) -> Event<'_> {
        match &self.moves[id].given {
            Given::Start(boot) => Event::Start { boot, setup: &self.setup },
            Given::Input(input) => Event::Input(input),
        }
    }

    /// Takes a process along a way, and returns its last answer or how it failed to give that.
    /// All earlier answers must be as remembered.
    fn go(&mut self, way: WayId) -> Result<Result<Said, Finding>, Finding> {
        let (mut child, at) = match self.child.take() {
            Some(child) => child,
            None => match self.program.take() {
                Ok(child) => (child, None),
                Err(finding) => return unless_unfinished(finding),
            },
        };
        let moves = self.moves_of(way);
        let last = moves.len() - 1;
        let first = if at.is_some() && at == self.ways[way].before { last } else { 0 };
        let line = |step: usize| self.event(moves[step]).line(step as u64);
        // All at once, since waiting for each answer takes longer than making it.
        let mut unsent: Vec<u8> = (first..=last).flat_map(line).collect();
        let longest = PRINTED_AT_FIRST + unsent.len() * PRINTED_PER_BYTE_READ;
        let patience = self.program.patience();
        child.forget_last_words();
        for (step, &id) in moves.iter().enumerate().skip(first) {
            let printed = child.exchange(&std::mem::take(&mut unsent), longest, patience);
            let said = printed.map_err(|silence| Finding::of_silence(silence, patience)).and_then(
                |printed| {
                    let answer = wire::answer(&printed, step as u64)?;
                    let name = answer.state.map(|state| xxh3_128(state.to_string().as_bytes()));
                    Ok((printed, answer.outputs, name))
                },
            );
            let known = &self.moves[id];
            match said {
                Ok(said) if step == last => {
                    self.child = Some((child, Some(way)));
                    return Ok(Ok(said));
                }
                Ok((_, outputs, name)) if (&outputs, &name) == (&known.outputs, &known.name) => {}
                Ok((printed, ..)) => return Err(self.two_answers(id, step, printed)),
                Err(finding) => {
                    let finding = finding.when(&self.event(id).when());
                    let finding = finding.with("given", line(step)).with_last_words(child);
                    return if step == last { unless_unfinished(finding) } else { Err(finding) };
                }
            }
        }
        unreachable!("the last step returns")
    }
}

/// A program that is only slow has not failed, and nothing is known of what it would have said.
fn unless_unfinished(finding: Finding) -> Result<Result<Said, Finding>, Finding> {
    if finding.to_violation().name == Violation::UNFINISHED {
        Err(finding)
    } else {
        Ok(Err(finding))
    }
}
