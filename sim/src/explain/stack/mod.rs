//! Explaining software that each host sets for itself, through its environment.
//!
//! `seats` gives the hosts their variables and names. `trace` follows every dial of the stack's
//! layout through the fabric, which finds the hosts that matter and the words for what is wrong.
//! `run` then simulates those hosts, and that gives the verdict. `fix` tries the stack's edits.

mod fix;
mod run;
mod seats;
mod trace;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use wireup_protocol::advisor::{Stack, Version};
use wireup_protocol::job::{Outcome, RunResult};

use self::run::Run;
use self::seats::Seats;
use self::trace::{Trace, Trouble};
use super::bench::connected;
use super::blame::account;
use super::ground::Ground;
use super::input::Input;
use super::limits::{Habits, exhausted};
use super::notes::Notes;
use super::verdict::{STALL, apply_doubts, as_doubt, kind};
use super::{FailureKind, Onset, Question, Setting, Stage, Verdict, assumed};
use crate::format::environment;
use crate::format::error::Result;
use crate::format::spec::ExpectSpec;
use crate::format::units::Span;
use crate::model::fabric::Topology;
use crate::{Protocols, Scenario};

/// It outlasts four SYNs in a row, and falls short of the shortest default time-out of a stack.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(540);
/// So many troubles are enough to name the interfaces at fault.
const MOST_TROUBLES: usize = 200;

/// The networks of a verdict's run, as given and with its fix.
type Networks = (Arc<Topology>, Option<Arc<Topology>>);

/// A job of one stack on the cluster.
pub(super) struct Job {
    pub(super) stack: &'static dyn Stack,
    seats: Seats,
    networks: RefCell<BTreeMap<&'static str, Networks>>,
}

impl Job {
    pub(super) fn new(
        stack: &'static dyn Stack,
        question: &Question,
        input: &Input,
        ground: &Ground,
        notes: &mut Notes,
    ) -> Result<Self> {
        assumed::of_releases(stack, &input.captured, notes);
        let mut seats = Seats::new(stack, question, input, ground.cluster, notes)?;
        let unapplied = input.unapplied.iter().find(|line| line.software == stack.software());
        seats.doubts.extend(unapplied.map(|line| line.doubt("--env", stack.prefix())));
        if input.is_advisors_command() && !question.profiles.is_empty() {
            notes.assume(
                "The launcher starts the ranks; leave --profile out to have that looked at too.",
            );
        }
        Ok(Self { stack, seats, networks: RefCell::default() })
    }

    pub(super) fn settings(&self) -> &[Setting] {
        &self.seats.settings
    }

    /// Those of a version that has been judged.
    pub(super) fn networks_of(&self, version: Version) -> Networks {
        self.networks.borrow()[version.profile].clone()
    }

    pub(super) fn judge(&self, ground: &Ground, version: Version, notes: &mut Notes) -> Verdict {
        let traced = |seats: &Seats| Trace::new(ground, self.stack, version, seats, MOST_TROUBLES);
        // A job of one host may be on any of them.
        let alone = (!ground.cluster.job.spans_hosts).then(|| {
            let each = (0..self.seats.hosts.len()).map(|at| self.seats.only(at));
            each.into_iter()
                .find(|it| !traced(it).troubles.is_empty())
                .unwrap_or_else(|| self.seats.only(0))
        });
        let seats = alone.as_ref().unwrap_or(&self.seats);
        let trace = traced(seats);
        trace.layout.findings.iter().for_each(|finding| notes.take(version, finding));
        let run = Run::new(ground, version, seats, &trace);
        let mut verdict = self.verdict(ground, version, seats, &trace, &run);

        let mut doubts = notes.doubts.clone();
        doubts.extend(seats.doubts.iter().cloned().chain(trace.doubts(notes)));
        let mut fixed = None;
        let is_mendable = !verdict.connects() || seats.guess.is_some() || trace.doubt.is_some();
        if let Some(fix) =
            is_mendable.then(|| fix::find(ground, self.stack, version, seats, &trace)).flatten()
        {
            (verdict.fix, verdict.remedy, fixed) =
                (Some(fix.values), Some(fix.remedy), Some(fix.network));
        }
        self.networks.borrow_mut().insert(version.profile, (run.network, fixed));
        doubts.extend(seats.guess.clone().filter(|_| seats.needs_own_name(self.stack)));
        doubts.extend(trace.layout.findings.iter().filter_map(as_doubt));
        let habits = Habits { version, shares_memory: false, backlog: u32::MAX..=u32::MAX };
        doubts.extend(exhausted(ground.cluster, &habits, &verdict, notes));
        apply_doubts(&mut verdict, doubts, false, notes);
        if verdict.fix.is_none()
            && !verdict.connects()
            && verdict.settled_by.is_none()
            && !ground.cluster.knows_routes
        {
            notes.caveat("Routes are missing from the captures, and could change this. Save each host's `ip route` too.");
        }
        verdict
    }

    fn verdict(
        &self,
        ground: &Ground,
        version: Version,
        seats: &Seats,
        trace: &Trace,
        run: &Run,
    ) -> Verdict {
        let result = &run.result;
        let trouble = run.trouble_met(trace);
        let pair = trouble.map_or([0, seats.hosts.len().min(2) - 1], |it| it.hosts);
        let between =
            [pair[0].min(pair[1]), pair[0].max(pair[1])].map(|at| seats.hosts[at].name.clone());
        let mut verdict = Verdict::new(self.stack.software(), version.label, between);
        let chosen = seats.hosts.iter().zip(&trace.layout.seats).map(|(host, seat)| {
            let first = seat.as_ref().ok().and_then(|seat| seat.addresses.first());
            (
                host.name.clone(),
                first.map(|&(interface, _)| host.interfaces[interface].name.clone()),
            )
        });
        verdict.chosen = chosen.collect();
        verdict.pairs = trace.picks(ground, seats, pair);
        verdict.links.clone_from(&result.links);

        let elapsed = Duration::from_nanos(result.elapsed_ns);
        let (stage, cause) = match (trouble, connected(result)) {
            (None, true) => return self.as_written(ground, version, seats, verdict),
            (Some(Trouble { stage, cause, .. }), _) => (*stage, cause.clone()),
            (None, false) => (Stage::Init, account(&run.network, result).cause),
        };
        let guilty =
            trace.troubles.iter().filter_map(|it| it.guilty).map(|nic| ground.topology.name(nic));
        verdict.guilty = guilty.collect::<BTreeSet<_>>().into_iter().collect();
        (verdict.stage, verdict.cause) = (Some(stage), Some(cause));
        verdict.when = (stage == Stage::Messages).then_some(Onset::LargeMessages);
        verdict.stall_seconds =
            (result.outcome != Outcome::Hang && elapsed > STALL).then_some(elapsed.as_secs());
        verdict.recovers = connected(result) && elapsed > STALL;
        verdict.by_chance = run.has_connected && !verdict.recovers;
        if connected(result) {
            // The run has missed a dial that can fail.
            let is_silent = trouble.is_some_and(|it| it.is_silent);
            verdict.kind = Some(if is_silent { FailureKind::Stall } else { FailureKind::Abort });
            verdict.outcome = Outcome::Error;
        } else {
            (verdict.kind, verdict.outcome) = (Some(kind(result)), result.outcome);
        }
        Verdict { reverse_outcome: verdict.outcome, ..verdict }
    }

    /// A scenario may still fail under its own workload, faults and limits.
    fn as_written(
        &self,
        ground: &Ground,
        version: Version,
        seats: &Seats,
        sound: Verdict,
    ) -> Verdict {
        let fails = |result: &RunResult| !connected(result);
        let Some(result) = run::as_written(ground, version, seats).filter(fails) else {
            return sound;
        };
        let cause = account(&ground.topology, &result).cause;
        let failure =
            Verdict::of_failure(&sound, kind(&result), Stage::Messages, result.outcome, cause);
        Verdict { when: Some(Onset::Scenario), chosen: sound.chosen, ..failure }
    }

    /// The cluster as a scenario to save.
    pub(super) fn scenario(&self, ground: &Ground, version: Version) -> Result<Scenario> {
        let common = self.seats.common_variables();
        let mut spec = match &ground.cluster.written {
            Some((_, scenario)) => scenario.to_spec(),
            None => {
                let all: Vec<usize> = (0..self.seats.hosts.len()).collect();
                let mut spec = ground.cluster.described(&self.seats.network(
                    &ground.topology,
                    &all,
                    |_| 1,
                    true,
                ));
                spec.time_limit = Some(Span(TIME_LIMIT));
                spec
            }
        };
        spec.hosts
            .iter_mut()
            .for_each(|host| host.env.retain(|name, _| !common.contains_key(name)));
        spec.env.extend(environment::describe(&common));
        if !self
            .stack
            .versions()
            .iter()
            .any(|it| spec.protocol.profile.as_deref() == Some(it.profile))
        {
            spec.protocol.settings.clear();
        }
        spec.protocol.name = version.protocol.to_owned();
        spec.protocol.profile = Some(version.profile.to_owned());
        spec.expect = ExpectSpec::default();
        Scenario::compile(spec, &Protocols::new())
    }
}
