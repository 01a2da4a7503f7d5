//! The faults that a search may add to a scenario's own.

use std::time::Duration;

use wireup_protocol::text::suggest;

use super::Bounds;
use super::coverage::strikes_by_chance;
use crate::Scenario;
use crate::engine::Allowance;
use crate::format::error::{Result, fail};
use crate::format::schedule::mishaps;
use crate::format::spec::{AnchorSpec, FaultSpec};
use crate::format::units::Span;
use crate::model::Model;
use crate::model::faults::{Fault, FaultName, Milestone, StrangerSends};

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
    let wanted = KINDS.into_iter().filter(|kind| kinds.contains(kind));
    let on_call: Vec<_> = wanted.flat_map(|kind| every(kind, scenario)).collect();
    let searched = scenario.edited(|spec| {
        spec.chaos = None;
        spec.schedule = None;
        spec.faults.extend(on_call);
    })?;
    Ok((searched, allowance(&scenario.model, bounds, &kinds)))
}

/// A counterexample that is checked again is allowed at least what its own schedule does.
fn allowance(model: &Model, bounds: &Bounds, kinds: &[FaultName]) -> Allowance {
    let own = mishaps(&model.schedule.clone().unwrap_or_default());
    let count = |is_it: &dyn Fn(&Fault) -> bool| {
        model.faults.iter().filter(|fault| is_it(fault)).count() as u32
    };
    let by_chance = |kind| count(&|fault| fault.name == kind && strikes_by_chance(fault));
    let on_call = count(&|fault| fault.after.is_some_and(|after| after.event == Milestone::Step));
    Allowance {
        faults: bounds.faults.max(on_call + own.losses + own.duplicates),
        faults_lose: kinds.contains(&FaultName::Loss) || own.losses > 0,
        faults_duplicate: kinds.contains(&FaultName::Duplicate) || own.duplicates > 0,
        losses: by_chance(FaultName::Loss),
        duplicates: by_chance(FaultName::Duplicate),
        splits: bounds.splits.max(own.splits),
        joins: bounds.joins,
        timeouts: bounds.timeouts.max(own.timeouts),
    }
}

fn every(kind: FaultName, scenario: &Scenario) -> Vec<FaultSpec> {
    let after = Some(AnchorSpec { event: Milestone::Step, ..AnchorSpec::default() });
    let bare = || FaultSpec { kind, after: after.clone(), ..FaultSpec::default() };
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
            let hosts = scenario.model.topology.machines.iter().map(|machine| &machine.host);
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
