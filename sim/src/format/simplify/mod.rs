//! The ways to make a scenario simpler.
//!
//! None takes away a fault's end or a restart, or shortens a deadline: almost any protocol would
//! then fail, and the bug would be lost.

mod hosts;

use wireup_protocol::Rank;
use wireup_protocol::job::Order;
use wireup_protocol::settings::{DEFAULT_DEADLINE, DEFAULT_TIME_LIMIT};

use crate::format::chaos::round;
use crate::format::spec::{AnchorSpec, FaultSpec, PatternName, Spec};
use crate::format::units::{Size, Span};
use crate::model::Model;
use crate::model::faults::Milestone;
use crate::model::time::Times;

/// A file, and what it comes to.
pub(crate) struct Original<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) model: &'a Model,
}

/// Makes its `n`th candidate, or none once it has no more. A candidate that differs from the
/// scenario is always simpler, so the search ends.
pub(crate) type Step = fn(&Original, usize) -> Option<Spec>;

pub(crate) const STEPS: [Step; 18] = [
    drop_faults,
    quicker_launcher,
    hosts::fewer_of_a_kind,
    hosts::drop_host,
    hosts::drop_rank,
    hosts::drop_interface,
    hosts::drop_detail,
    drop_messages,
    smaller_message,
    drop_setting,
    drop_mca,
    drop_own_setting,
    simpler_fault,
    drop_pairs,
    drop_steps,
    drop_variables,
    |original, n| from_own_dials(original, n, hosts::fewer_of_a_kind),
    |original, n| from_own_dials(original, n, hosts::drop_host),
];

fn edited(original: &Original, edit: impl FnOnce(&mut Spec) -> Option<()>) -> Option<Spec> {
    let mut spec = Spec::clone(original.spec);
    edit(&mut spec).map(|()| spec)
}

/// Removes the `n`th of: everything, each half, each quarter, and so on down to each item.
fn drop_part<T>(items: &mut Vec<T>, n: usize) -> Option<()> {
    let len = items.len();
    let sizes = std::iter::successors((len > 0).then_some(len), |&size| {
        (size > 1).then(|| size.div_ceil(2))
    });
    let part = sizes
        .flat_map(|size| (0..len).step_by(size).map(move |start| start..len.min(start + size)))
        .nth(n)?;
    items.drain(part);
    Some(())
}

fn drop_faults(original: &Original, n: usize) -> Option<Spec> {
    edited(original, |spec| drop_part(&mut spec.faults, n))
}

/// A fence is shorter with fewer ranks, so a fault that is timed to come just after it would miss
/// once a rank is dropped. This takes the fence's time out of the run, and out of such faults.
fn quicker_launcher(original: &Original, n: usize) -> Option<Spec> {
    let times = original.model.topology.network.times;
    let (fence, skew) = times.of_fence(original.model.size());
    let (quicker, saved) =
        *[(Times::FREE, fence + skew / 2 + times.lookup), (Times { fence: 0, ..times }, fence)]
            .get(n)?;
    edited(original, |spec| {
        let is_timed = |fault: &&mut FaultSpec| fault.after.is_none();
        if fence > 0 && spec.schedule.is_none() && spec.faults.iter_mut().any(|it| is_timed(&it)) {
            spec.times = quicker.into();
            for fault in spec.faults.iter_mut().filter(is_timed) {
                for time in [&mut fault.at, &mut fault.until].into_iter().flatten() {
                    // A fault at 0 would come before the ranks have started.
                    *time = Span::from_micros(time.micros().saturating_sub(saved).max(1));
                }
            }
        }
        Some(())
    })
}

/// The job's nth event is another one once a host has gone, but a rank's own first dial stays. This
/// has a rank's faults follow that, and takes a step that makes the job smaller.
fn from_own_dials(original: &Original, n: usize, smaller: Step) -> Option<Spec> {
    let mut spec = original.spec.clone();
    for FaultSpec { rank, after, .. } in &mut spec.faults {
        if rank.is_some() && after.as_ref().is_some_and(|it| it.event < Milestone::Step) {
            *after = Some(AnchorSpec { event: Milestone::Dial, rank: *rank, ..Default::default() });
        }
    }
    let candidate = smaller(&Original { spec: &spec, ..*original }, n)?;
    let is_new = spec != *original.spec && candidate != spec;
    Some(if is_new { candidate } else { original.spec.clone() })
}

/// A smaller job has left some of a schedule's steps with nothing to do.
fn drop_steps(original: &Original, n: usize) -> Option<Spec> {
    edited(original, |spec| drop_part(&mut spec.schedule.as_mut()?.steps, n))
}

/// The default is one small message, which reads better than none.
fn drop_messages(original: &Original, n: usize) -> Option<Spec> {
    edited(original, |spec| {
        let messages = spec.workload.messages.as_mut()?;
        drop_part(messages, n)?;
        spec.workload.messages.take_if(|messages| messages.is_empty());
        Some(())
    })
}

fn smaller_message(original: &Original, n: usize) -> Option<Spec> {
    edited(original, |spec| {
        let Size(len) = spec.workload.messages.as_mut()?.get_mut(n / 2)?;
        *len =
            (*len).min(if n.is_multiple_of(2) { 8 } else { (len.next_power_of_two() / 2).max(8) });
        Some(())
    })
}

/// Writes the pattern out as pairs where there are few, and drops some.
fn drop_pairs(original: &Original, n: usize) -> Option<Spec> {
    const MOST_WRITTEN_OUT: u32 = 4;
    edited(original, |spec| {
        let listed = |from| {
            original.model.workload.peers_of(Rank(from)).into_iter().map(move |to| vec![from, to.0])
        };
        let few = (original.model.size() <= MOST_WRITTEN_OUT)
            .then(|| (0..original.model.size()).flat_map(listed).collect());
        let mut pairs = spec.workload.pairs.take().or(few)?;
        drop_part(&mut pairs, n)?;
        spec.workload.pattern = Some(PatternName::Pairs);
        spec.workload.degree = None;
        spec.workload.pairs = Some(pairs);
        Some(())
    })
}

/// A command line's variables came from one shell. The file is to hold only those that matter.
fn drop_variables(original: &Original, n: usize) -> Option<Spec> {
    edited(original, |spec| {
        let env = &mut spec.programs.first_mut()?.env;
        // Without `PATH`, the program that is found would depend on who replays the file.
        let mut names: Vec<String> = env.keys().filter(|name| *name != "PATH").cloned().collect();
        drop_part(&mut names, n)?;
        env.retain(|name, _| name == "PATH" || names.contains(name));
        Some(())
    })
}

fn drop_mca(original: &Original, n: usize) -> Option<Spec> {
    edited(original, |spec| {
        let key = spec.protocol.mca.keys().nth(n)?.clone();
        spec.protocol.mca.remove(&key).map(drop)
    })
}

fn drop_own_setting(original: &Original, n: usize) -> Option<Spec> {
    edited(original, |spec| {
        let key = spec.protocol.settings.keys().nth(n)?.clone();
        spec.protocol.settings.remove(&key).map(drop)
    })
}

fn halve(span: &mut Option<Span>) {
    *span = span.map(|span| Span::from_micros(round(span.micros().div_ceil(2))));
}

fn drop_setting(original: &Original, n: usize) -> Option<Spec> {
    const EDITS: &[fn(&mut Spec)] = &[
        |spec| spec.workload.start_skew = None,
        |spec| halve(&mut spec.workload.start_skew),
        |spec| spec.workload.order = Order::AtOnce,
        |spec| _ = spec.workload.pattern.take_if(|pattern| *pattern == PatternName::AllToAll),
        |spec| spec.network.segments = None,
        |spec| spec.network.mtu = None,
        |spec| spec.network.rp_filter = 0,
        |spec| spec.network.latency = None,
        |spec| spec.network.jitter = None,
        |spec| spec.protocol.backlog = None,
        |spec| spec.protocol.psm.clear(),
        |spec| spec.workload.batch = None,
        |spec| _ = spec.workload.phases.pop(),
        |spec| drop(spec.workload.phases.drain(..spec.workload.phases.len().min(1))),
        |spec| spec.workload.phases.iter_mut().for_each(|phase| halve(&mut phase.idle)),
        |spec| spec.workload.disconnect = false,
        |spec| _ = spec.protocol.deadline.take_if(|deadline| deadline.0 <= DEFAULT_DEADLINE),
        |spec| _ = spec.time_limit.take_if(|limit| limit.0 <= DEFAULT_TIME_LIMIT),
    ];
    edited(original, |spec| EDITS.get(n).map(|edit| edit(spec)))
}

fn simpler_fault(original: &Original, n: usize) -> Option<Spec> {
    const EDITS: &[fn(&mut FaultSpec)] = &[
        |fault| fault.after = None,
        |fault| fault.after.iter_mut().for_each(|after| after.by = None),
        |fault| fault.after.iter_mut().for_each(|after| after.nth = None),
        |fault| {
            fault
                .after
                .iter_mut()
                .for_each(|after| after.nth = after.nth.map(|nth| (nth - 1).max(1)))
        },
        |fault| fault.after.iter_mut().for_each(|after| after.rank = None),
        |fault| fault.at = None,
        |fault| halve(&mut fault.at),
        |fault| halve(&mut fault.until),
        |fault| halve(&mut fault.restart_after),
        |fault| halve(&mut fault.by),
        |fault| fault.count = None,
        |fault| fault.count = fault.count.map(|count| count.div_ceil(2)),
        |fault| fault.silent = None,
        |fault| fault.one_way = None,
    ];
    edited(original, |spec| spec.faults.get_mut(n / EDITS.len()).map(EDITS[n % EDITS.len()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_get_smaller_down_to_single_items() {
        let without = |n| {
            let mut items = vec!['a', 'b', 'c'];
            drop_part(&mut items, n).map(|()| items.into_iter().collect::<String>())
        };
        assert_eq!((0..).map_while(without).collect::<Vec<_>>(), ["", "c", "ab", "bc", "ac", "ab"]);
    }
}
