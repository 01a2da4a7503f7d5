//! What the network did to each pair's traffic, kept to explain a failure or a hang.

use std::collections::BTreeMap;

use wireup_protocol::Rank;

use super::process_of;
use crate::kernel::{Finding, Flow, ProcessId};

#[derive(Clone, Copy)]
struct Note {
    flow: Flow,
    finding: Finding,
    /// Whether it made a connection fail, which lasts when the cause has passed.
    was_fatal: bool,
}

#[derive(Clone, Default)]
pub(super) struct Notes {
    /// By pair, lower first: the latest finding for each flow, in the order of their first findings.
    by_pair: BTreeMap<(ProcessId, ProcessId), Vec<Note>>,
    /// The ranks that a stranger has sent half a hello, each with the stranger's fault.
    half_greeted: BTreeMap<Rank, usize>,
}

fn pair(a: ProcessId, b: ProcessId) -> (ProcessId, ProcessId) {
    (a.min(b), a.max(b))
}

impl Notes {
    pub(super) fn set(&mut self, flow: Flow, finding: Finding) {
        let notes = self.by_pair.entry(pair(flow.dialler, flow.peer)).or_default();
        let note = Note { flow, finding, was_fatal: false };
        match notes.iter_mut().find(|known| known.flow == flow) {
            Some(old) => *old = note,
            None => notes.push(note),
        }
    }

    pub(super) fn clear(&mut self, flow: Flow) {
        if let Some(notes) = self.by_pair.get_mut(&pair(flow.dialler, flow.peer)) {
            notes.retain(|note| note.flow != flow);
        }
    }

    pub(super) fn make_fatal(&mut self, flow: Flow) {
        let notes = self.by_pair.get_mut(&pair(flow.dialler, flow.peer)).into_iter().flatten();
        notes.filter(|note| note.flow == flow).for_each(|note| note.was_fatal = true);
    }

    pub(super) fn half_a_hello(&mut self, rank: Rank, fault: usize) {
        self.half_greeted.insert(rank, fault);
    }

    /// What only held packets up for a time explains no hang once that time is over.
    pub(super) fn forget_what_has_ended(
        &mut self,
        is_over: impl Fn(usize) -> bool,
        has_power: impl Fn(ProcessId) -> bool,
    ) {
        let has_passed = |finding: Finding| match finding {
            Finding::PoweredOff(process) => has_power(process),
            // A connection keeps the source that it was given.
            Finding::Translated(..) => false,
            _ => finding.fault().is_some_and(&is_over),
        };
        for notes in self.by_pair.values_mut() {
            notes.retain(|note| note.was_fatal || !has_passed(note.finding));
        }
        self.half_greeted.retain(|_, fault| !is_over(*fault));
    }

    /// The fault of a stranger that has sent this rank half a hello.
    pub(super) fn half_hello_to(&self, rank: Rank) -> Option<usize> {
        self.half_greeted.get(&rank).copied()
    }

    pub(super) fn all(&self) -> Vec<(Flow, Finding)> {
        self.by_pair.values().flatten().map(|note| (note.flow, note.finding)).collect()
    }

    /// What befell the traffic between two ranks, the first one's own dials first.
    pub(super) fn between(&self, rank: Rank, peer: Rank) -> Vec<(Flow, Finding)> {
        let notes =
            self.by_pair.get(&pair(process_of(rank), process_of(peer))).into_iter().flatten();
        let mut found: Vec<_> = notes.map(|note| (note.flow, note.finding)).collect();
        found.sort_by_key(|(flow, _)| flow.dialler != process_of(rank));
        found
    }
}
