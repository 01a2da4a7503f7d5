//! What every table of the kernel is handed: the clock, the fabric, the choices and the processes.

use std::collections::BTreeSet;

use super::processes::Processes;
use super::{Choices, Finding, Flow, Misuse, Notice, ProcessId, Timeline};
use crate::model::fabric::{Fabric, Mishaps, Path, Topology};

#[derive(Clone)]
pub(crate) struct Context<'a> {
    pub(crate) timeline: Timeline,
    pub(crate) fabric: Fabric<'a>,
    pub(crate) choices: Choices,
    pub(crate) processes: Processes,
    notices: Vec<Notice>,
    /// Until something has gone wrong, there is no need to say that it has come right.
    has_found_any: bool,
    struck: BTreeSet<usize>,
}

impl<'a> Context<'a> {
    pub(super) fn new(topology: &'a Topology, choices: Choices, processes: usize) -> Self {
        Self {
            timeline: choices.timeline(),
            fabric: choices.fabric(topology),
            choices,
            processes: Processes::with_room(processes),
            notices: Vec::new(),
            has_found_any: false,
            struck: BTreeSet::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    /// What the kernel has seen since the last call, in order.
    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Takes a descriptor, if the host's limit allows another.
    #[inline]
    pub(super) fn open_file(&mut self, process: ProcessId) -> bool {
        self.processes.open_file(process, self.fabric.topology)
    }

    /// `flow` is none where nobody will ask what became of it.
    pub(super) fn found(&mut self, flow: Option<Flow>, finding: Finding) {
        if let Some(fault) = finding.fault() {
            self.strike(fault);
        }
        self.has_found_any = true;
        self.notices.extend(flow.map(|flow| Notice::Found(flow, finding)));
    }

    #[inline]
    pub(super) fn cleared(&mut self, flow: impl FnOnce() -> Option<Flow>) {
        if self.has_found_any {
            self.notices.extend(flow().map(Notice::Cleared));
        }
    }

    pub(super) fn failed(&mut self, flow: Option<Flow>) {
        if self.has_found_any {
            self.notices.extend(flow.map(Notice::Failed));
        }
    }

    pub(super) fn misused(&mut self, process: ProcessId, misuse: Misuse) {
        self.notices.push(Notice::Misused(process, misuse));
    }

    pub(super) fn strike(&mut self, fault: usize) {
        if self.struck.insert(fault) {
            self.notices.push(Notice::Struck(fault));
        }
    }

    /// Credits the faults on a path with what befell a packet, and returns one that may have lost it.
    /// The path is worked out only when that can tell something new.
    #[inline(always)]
    pub(super) fn befell(
        &mut self,
        mishaps: Mishaps,
        path: impl FnOnce(&Self) -> Option<Path>,
    ) -> Option<usize> {
        if mishaps == Mishaps::default() {
            return None;
        }
        if !mishaps.lost && self.fabric.faults().all(|fault| self.struck.contains(&fault)) {
            return None;
        }
        let path = path(self)?;
        self.fabric.impairers(&path, mishaps).into_iter().for_each(|fault| self.strike(fault));
        self.fabric.impairers(&path, Mishaps::LOST).first().copied()
    }
}
