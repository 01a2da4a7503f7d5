//! From the `[workload]` and `[expect]` tables to what the protocol crate takes.

use std::num::NonZeroUsize;
use std::time::Duration;

use wireup_protocol::Rank;
use wireup_protocol::job::{Expect, Order, Pattern, Workload};

use super::error::{Result, Under, at_most, fail};
use super::spec::{ExpectSpec, FaultSpec, PatternName, PhaseSpec, WorkloadSpec};
use crate::model::faults::FaultName;

const MAX_PHASES: u64 = 100;
const MAX_PAIRS: u64 = 1 << 25;
const TURMOIL_RANKS: u32 = 10_000;
const TURMOIL_PAIRS: u64 = 100_000;
const QUICK_DIALLERS: u64 = 1_100;
const DEFAULT_DEGREE: u32 = 6;

pub(super) fn rank(number: u32, size: u32) -> Result<Rank> {
    if number >= size {
        return fail(
            format!("there is no rank {number}"),
            format!("the job's ranks are 0 to {}", size - 1),
        );
    }
    Ok(Rank(number))
}

pub(crate) fn workload(spec: &WorkloadSpec, size: u32) -> Result<Workload> {
    let workload = if spec.phases.is_empty() {
        Workload::new(size, pattern(spec, size)?, spec.order, messages(spec)?)
    } else if spec.order == Order::InTurn {
        return fail("phases cannot go in turn", "leave `order` out").under("order");
    } else {
        let mut rounds = 0;
        let phase = |(index, (idle, phase)): (usize, (Duration, WorkloadSpec))| {
            let mut read = || {
                let messages = messages(&phase)?;
                rounds += messages.len() as u64;
                at_most(rounds, Workload::MAX_ROUNDS as u64, "rounds")?;
                Ok((idle, pattern(&phase, size)?, messages))
            };
            read().under(index).under("phases")
        };
        let phases: Result<Vec<_>> = phases(spec)?.enumerate().map(phase).collect();
        Workload::in_phases(size, phases?)
    };
    let workload = workload.in_batches_of(spec.batch.unwrap_or(NonZeroUsize::MAX));
    Ok(if spec.disconnect { workload.disconnecting() } else { workload })
}

/// Each phase as a table of its own, after its idle time. Without phases the table is the only one.
pub(super) fn phases(
    spec: &WorkloadSpec,
) -> Result<impl Iterator<Item = (Duration, WorkloadSpec)>> {
    at_most(spec.phases.len() as u64, MAX_PHASES, "phases").under("phases")?;
    let only = spec.phases.is_empty().then(PhaseSpec::default);
    Ok(spec.phases.iter().cloned().chain(only).map(move |phase| {
        let inherited = phase.pattern.is_none().then_some(spec);
        let table = WorkloadSpec {
            pattern: phase.pattern.or(spec.pattern),
            degree: phase.degree.or_else(|| inherited?.degree),
            pairs: phase.pairs.or_else(|| inherited?.pairs.clone()),
            messages: phase.messages.or_else(|| spec.messages.clone()),
            order: spec.order,
            ..WorkloadSpec::default()
        };
        (phase.idle.unwrap_or_default().0, table)
    }))
}

fn pattern(spec: &WorkloadSpec, size: u32) -> Result<Pattern> {
    let name = spec.pattern.unwrap_or(PatternName::AllToAll);
    for (key, given, owner, owner_name) in [
        ("pairs", spec.pairs.is_some(), PatternName::Pairs, "pairs"),
        ("degree", spec.degree.is_some(), PatternName::Neighbours, "neighbours"),
    ] {
        if given && name != owner {
            return fail(
                format!("`{key}` has no effect with this pattern"),
                format!("set pattern = \"{owner_name}\""),
            )
            .under(key);
        }
    }
    let pattern = match name {
        PatternName::AllToAll => Pattern::AllToAll,
        PatternName::Ring => Pattern::Ring,
        PatternName::Incast => Pattern::Incast,
        PatternName::Neighbours => Pattern::Neighbours(spec.degree.unwrap_or(DEFAULT_DEGREE)),
        PatternName::Pairs => Pattern::Pairs(pairs(spec, size).under("pairs")?),
    };
    count_pairs(spec, size.into()).map(|_| pattern)
}

fn messages(spec: &WorkloadSpec) -> Result<Vec<usize>> {
    let messages = spec
        .messages
        .as_ref()
        .map_or(vec![8], |sizes| sizes.iter().map(|size| size.0 as usize).collect());
    at_most(messages.len() as u64, Workload::MAX_ROUNDS as u64, "rounds").under("messages")?;
    Ok(messages)
}

/// How many pairs of sender and receiver there are at most, unless that is too many.
pub(super) fn count_pairs(spec: &WorkloadSpec, size: u64) -> Result<u64> {
    let count = match spec.pattern.unwrap_or(PatternName::AllToAll) {
        PatternName::AllToAll => size * (size - 1),
        PatternName::Ring | PatternName::Incast => size,
        PatternName::Neighbours => {
            size * u64::from(spec.degree.unwrap_or(DEFAULT_DEGREE)).min(size - 1)
        }
        PatternName::Pairs => spec.pairs.as_ref().map_or(0, Vec::len) as u64,
    };
    at_most(count, MAX_PAIRS, "pairs of sender and receiver").under("pattern").map(|()| count)
}

fn pairs(spec: &WorkloadSpec, size: u32) -> Result<Vec<(Rank, Rank)>> {
    let Some(pairs) = &spec.pairs else {
        return fail("the pattern `pairs` needs a list of pairs", "add pairs = [[0, 1]]");
    };
    let pair = |(index, pair): (usize, &Vec<u32>)| match **pair {
        [from, to] => Ok((rank(from, size).under(index)?, rank(to, size).under(index)?)),
        _ => fail("a pair is two ranks", "write [from, to]").under(index),
    };
    pairs.iter().enumerate().map(pair).collect()
}

/// The turmoil engine visits every socket of every rank at each instant, and a rank accepts one
/// connection an instant. So its time can grow with the square of the diallers.
pub(super) fn is_slow_on_turmoil(workload: &Workload, faults: &[FaultSpec]) -> bool {
    let strangers = faults.iter().filter(|fault| fault.kind == FaultName::Stranger);
    let strangers: u64 = strangers.map(|fault| u64::from(fault.count.unwrap_or(1))).sum();
    u64::from(workload.size()) + strangers > QUICK_DIALLERS || must_fit_turmoil(workload).is_err()
}

pub(crate) fn must_fit_turmoil(workload: &Workload) -> Result<()> {
    let size = workload.size();
    if size <= TURMOIL_RANKS
        && (u64::from(size).pow(2) <= TURMOIL_PAIRS || workload.pair_count() <= TURMOIL_PAIRS)
    {
        return Ok(());
    }
    fail(
        format!(
            "the job is too large for the turmoil engine, which takes up to {TURMOIL_RANKS} ranks and {TURMOIL_PAIRS} pairs of sender and receiver"
        ),
        "use --engine fast, or write engine = \"fast\"",
    )
}

pub(crate) fn expect(spec: &ExpectSpec) -> Expect {
    let mut expect = Expect::default();
    if !spec.outcome.is_empty() {
        expect.outcomes.clone_from(&spec.outcome);
    }
    expect.links = spec.links;
    expect.sometimes = spec.sometimes;
    expect.violations = spec.violations.as_ref().map(|names| names.iter().cloned().collect());
    expect.marks = spec.marks.iter().cloned().collect();
    expect.budget.clone_from(&spec.budget.0);
    expect
}
