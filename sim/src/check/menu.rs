//! The faults that a search may add to a scenario's own.

use std::time::Duration;

use wireup_protocol::text::suggest;

use super::Bounds;
use crate::Scenario;
use crate::scenario::error::{Result, fail};
use crate::scenario::spec::{AnchorSpec, FaultName, FaultSpec, Milestone, StrangerSends};
use crate::scenario::units::Span;
use crate::world::Allowance;

/// Long enough for a retransmission and for the timers of the built-in protocols to take notice.
const LASTS: Span = Span(Duration::from_millis(300));

const KINDS: [FaultName; 8] = {
    use FaultName::*;
    [Reset, Crash, Loss, Duplicate, Stranger, Pause, LinkDown, Firewall]
};

/// The scenario with a fault on call for each that may be added, and what else may happen.
pub(super) fn prepare(scenario: &Scenario, bounds: &Bounds) -> Result<(Scenario, Allowance)> {
    let mut kinds = Vec::new();
    for name in &bounds.fault_kinds {
        match KINDS.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(name.trim())) {
            Some(kind) => kinds.push(kind),
            None => {
                let known = KINDS.map(|kind| kind.to_string());
                return fail(
                    format!("check cannot add faults of kind `{name}`"),
                    suggest(name, known.iter().map(String::as_str)),
                );
            }
        }
    }
    kinds.retain(|_| bounds.faults > 0);
    let mut spec = (*scenario.spec).clone();
    (spec.chaos, spec.schedule) = (None, None);
    let by_chance = |kind| {
        spec.faults
            .iter()
            .filter(|fault| {
                fault.kind == kind && fault.rate.is_some_and(|rate| 0.0 < rate && rate < 1.0)
            })
            .count() as u32
    };
    // A counterexample's own faults are on call, and must be tried when it is checked again.
    let on_call = spec
        .faults
        .iter()
        .filter(|fault| fault.after.is_some_and(|after| after.event == Milestone::Step));
    let allowance = Allowance {
        faults: bounds.faults.max(on_call.count() as u32),
        faults_lose: kinds.contains(&FaultName::Loss),
        faults_duplicate: kinds.contains(&FaultName::Duplicate),
        losses: by_chance(FaultName::Loss),
        duplicates: by_chance(FaultName::Duplicate),
        splits: bounds.splits,
        timeouts: bounds.timeouts,
    };
    let wanted = KINDS.into_iter().filter(|kind| kinds.contains(kind));
    spec.faults.extend(wanted.flat_map(|kind| every(kind, scenario)));
    Ok((scenario.respecified(spec)?, allowance))
}

fn every(kind: FaultName, scenario: &Scenario) -> Vec<FaultSpec> {
    let after = Some(AnchorSpec { event: Milestone::Step, nth: None, rank: None, by: None });
    let bare = || FaultSpec { kind, after, ..FaultSpec::default() };
    let ranks = || 0..scenario.size();
    let at = |rank| FaultSpec { rank: Some(rank), ..bare() };
    match kind {
        FaultName::Reset => ranks()
            .flat_map(|a| (a + 1..scenario.size()).map(move |b| vec![a, b]))
            .map(|pair| FaultSpec { ranks: Some(pair), ..bare() })
            .collect(),
        FaultName::Crash => {
            let crash = |rank, silent| FaultSpec {
                restart_after: Some(Span::default()),
                silent,
                ..at(rank)
            };
            ranks().flat_map(|rank| [crash(rank, None), crash(rank, Some(true))]).collect()
        }
        FaultName::Stranger => {
            use StrangerSends::*;
            let all = |rank| {
                [Nothing, Close, Partial, Junk, OtherJob]
                    .map(|sends| FaultSpec { sends: Some(sends), ..at(rank) })
            };
            ranks().flat_map(all).collect()
        }
        FaultName::Pause => {
            ranks().map(|rank| FaultSpec { until: Some(LASTS), ..at(rank) }).collect()
        }
        FaultName::LinkDown | FaultName::Firewall => {
            let hosts = scenario.topology.machines.iter().map(|machine| &machine.host);
            let names = hosts.flat_map(|host| {
                host.interfaces
                    .iter()
                    .filter(|nic| !nic.is_loopback())
                    .map(|nic| format!("{}/{}", host.name, nic.name))
            });
            names.map(|on| FaultSpec { on: Some(on), until: Some(LASTS), ..bare() }).collect()
        }
        // These strike a packet, and need no entry.
        _ => Vec::new(),
    }
}
