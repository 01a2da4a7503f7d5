//! `[chaos]`: from a seed to an explicit list of faults, all healed in time.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use rand::RngExt;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use wireup_protocol::Carrier;
use wireup_protocol::job::Violation;
use wireup_protocol::text::list;

use super::error::{Result, Under, fail};
use super::spec::{AnchorSpec, ChaosSpec, FaultSpec};
use super::units::Span;
use crate::dice::{self, Purpose};
use crate::model::fabric::{Machine, Topology};
use crate::model::faults::{FaultName, FirewallAction, Milestone, StrangerSends};
use crate::model::time::{Micros, SECOND};

const DEFAULT_UNTIL: Micros = 5 * SECOND;
const SHORTEST_UNTIL: Micros = 8;
const MOST_OF_A_KIND: u32 = 3;
const DEFAULT_KINDS: [FaultName; 6] = [
    FaultName::Loss,
    FaultName::Partition,
    FaultName::LinkDown,
    FaultName::Pause,
    FaultName::Crash,
    FaultName::Stranger,
];

/// What the job does without chaos. A fault at any other time would find nothing to strike.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) lifetime: Micros,
    /// How often each event happens, and when it last does.
    pub(crate) milestones: BTreeMap<Milestone, (u64, Micros)>,
    /// Why the job could not be run to its end, if it could not. The rest then means nothing.
    pub(crate) unfinished: Option<Violation>,
}

pub(super) fn check(spec: &ChaosSpec, topology: &Topology, carriers: &[Carrier]) -> Result<()> {
    if spec.until.is_some_and(|until| until.micros() < SHORTEST_UNTIL) {
        return fail("chaos has no time to act", "give it longer, as in until = \"5s\"")
            .under("until");
    }
    if spec.faults.as_ref().is_some_and(Vec::is_empty) {
        return fail("chaos has no kind of fault to draw", "list some, or leave `faults` out")
            .under("faults");
    }
    if spec
        .faults
        .as_ref()
        .is_some_and(|kinds| !kinds.iter().any(|kind| kind.acts_on_any(carriers)))
    {
        return fail(
            format!("none of these faults can act on a protocol that uses only {}", list(carriers)),
            "list others, or leave `faults` out",
        )
        .under("faults");
    }
    match spec.faults.iter().flatten().find(|&&kind| !is_possible(kind, topology)) {
        Some(kind) => fail(
            format!("a {kind} fault has nothing to act on here"),
            "add a host or an interface, or leave it out",
        )
        .under("faults"),
        None => Ok(()),
    }
}

fn is_possible(kind: FaultName, topology: &Topology) -> bool {
    match kind {
        FaultName::Partition => topology.machines.len() > 1,
        FaultName::LinkDown | FaultName::Firewall | FaultName::Nat => {
            topology.machines.iter().any(has_nic)
        }
        _ => true,
    }
}

fn meets_only_dials(kind: FaultName) -> bool {
    matches!(kind, FaultName::Firewall | FaultName::Nat)
}

fn has_nic(machine: &Machine) -> bool {
    machine.host.interfaces.iter().any(|interface| interface.name != "lo")
}

/// Each kind is on for about half of the seeds, since a fault that is always there hides the bugs
/// that need its absence.
pub(crate) fn draw(
    spec: &ChaosSpec,
    topology: &Topology,
    carriers: &[Carrier],
    target: &Target,
    seed: u64,
) -> Vec<FaultSpec> {
    let mut kinds = spec.faults.clone().unwrap_or_else(|| DEFAULT_KINDS.into());
    kinds.retain(|&kind| is_possible(kind, topology) && kind.acts_on_any(carriers));
    kinds.sort_unstable();
    kinds.dedup();
    let until = spec.until.map_or(DEFAULT_UNTIL, Span::micros);
    let rng = dice::stream(seed, Purpose::Chaos);
    let mut drawer = Drawer { rng, topology, target, until, recoveries: Vec::new() };
    // Only a later fault can aim at the recovery from an earlier one, so every kind may come first.
    kinds.shuffle(&mut drawer.rng);
    let mut faults = Vec::new();
    for (nth, kind) in kinds.into_iter().enumerate() {
        if nth == 0 || drawer.coin() {
            let most = if kind == FaultName::LateStart { 1 } else { MOST_OF_A_KIND };
            let count = drawer.rng.random_range(1..=most);
            faults.extend((0..count).map(|_| drawer.fault(kind)));
        }
    }
    faults
}

struct Drawer<'a> {
    rng: ChaCha8Rng,
    topology: &'a Topology,
    target: &'a Target,
    until: Micros,
    /// When each fault drawn so far ends, and the job comes to life again.
    recoveries: Vec<Micros>,
}

impl Drawer<'_> {
    /// A fault starts in the first half of the faulty phase and lasts at most the other half.
    fn fault(&mut self, kind: FaultName) -> FaultSpec {
        let rank = self.rank();
        // Without an earlier fault, most jobs make all their dials in one instant.
        let is_first = self.recoveries.is_empty();
        let may_follow = kind != FaultName::LateStart
            && !(is_first && (meets_only_dials(kind) || kind.acts_on_the_store()));
        let after = if may_follow && self.coin() { self.anchor(kind, rank) } else { None };
        let at = match after {
            Some(_) if self.coin() => 0,
            Some(_) => self.time((self.until / 4).min(2 * self.usual_trip())),
            // Most jobs are done with the store before their first dial.
            None if kind == FaultName::LateStart || (is_first && kind.acts_on_the_store()) => 0,
            None => self.start(kind),
        };
        // Half are long, since only those outlast a protocol's time-outs.
        let length = if self.coin() {
            self.time(self.until / 2)
        } else {
            round(self.rng.random_range(1..=self.until / 2))
        };
        // The first outlasts a trip, so that it meets a packet.
        let length =
            if is_first { length.max(self.usual_trip()).min(self.until / 2) } else { length };
        self.recoveries.push(at + length);
        let base = FaultSpec {
            kind,
            after,
            at: (at > 0).then_some(Span::from_micros(at)),
            ..FaultSpec::default()
        };
        let lasting = FaultSpec {
            until: Some(Span::from_micros(round(at + length).max(at + 1))),
            ..base.clone()
        };
        let length = Some(Span::from_micros(length));
        match kind {
            FaultName::LinkDown => FaultSpec { on: self.nic(rank), ..lasting },
            FaultName::Firewall => FaultSpec {
                on: self.nic(rank),
                action: Some(self.pick(&[FirewallAction::Drop, FirewallAction::Reject])),
                ..lasting
            },
            FaultName::Nat => FaultSpec {
                on: self.nic(rank),
                source: Some(Ipv4Addr::new(198, 51, 100, 99).into()),
                ..lasting
            },
            FaultName::Partition => FaultSpec {
                between: Some(self.sides(rank)),
                one_way: self.coin().then_some(true),
                ..lasting
            },
            FaultName::Loss | FaultName::Duplicate | FaultName::Reorder => FaultSpec {
                rate: Some(self.pick(&[0.01, 0.1, 0.3, 0.6])),
                on: self.maybe_nic(rank),
                ..lasting
            },
            FaultName::Delay => FaultSpec {
                by: Some(Span::from_micros(self.time(self.until / 8))),
                on: self.maybe_nic(rank),
                ..lasting
            },
            FaultName::Reset => {
                let other = self.rank();
                FaultSpec {
                    ranks: Some(if other == rank { vec![rank] } else { vec![rank, other] }),
                    ..base
                }
            }
            FaultName::LateStart => FaultSpec {
                rank: Some(rank),
                by: Some(Span::from_micros(self.time(self.until / 4))),
                ..base
            },
            FaultName::SlowStore => {
                FaultSpec { by: Some(Span::from_micros(self.time(self.until / 8))), ..lasting }
            }
            FaultName::StoreDown => lasting,
            FaultName::Pause => FaultSpec { rank: Some(rank), ..lasting },
            FaultName::Crash => FaultSpec {
                rank: Some(rank),
                restart_after: length,
                silent: self.coin().then_some(true),
                ..base
            },
            FaultName::Stranger => {
                use StrangerSends::{Close, Junk, Nothing, OtherJob, Partial};
                let sends = Some(self.pick(&[Nothing, Close, Partial, Junk, OtherJob]));
                FaultSpec {
                    rank: Some(rank),
                    sends,
                    count: self.pick(&[None, None, None, Some(3), Some(100)]),
                    ..lasting
                }
            }
        }
    }

    /// Mostly within the job's own lifetime, and else while it recovers from an earlier fault.
    fn start(&mut self, kind: FaultName) -> Micros {
        let last = |event| self.target.milestones.get(&event).map_or(0, |&(_, last)| last);
        let window =
            if meets_only_dials(kind) { last(Milestone::Dial) } else { self.target.lifetime };
        let at = match self.rng.random_range(0..8) {
            0 => 0,
            1 | 2 if !self.recoveries.is_empty() => {
                let earlier = self.below(self.recoveries.len());
                let end = self.recoveries[earlier];
                self.rng.random_range(end / 2..=end + window)
            }
            // A job that waits for a timer does most of its work long before it ends.
            3 | 4 if window > 0 => self.log_uniform(window),
            _ => self.rng.random_range(0..=window),
        };
        round(at.min(self.until / 2))
    }

    /// The windows in which handshakes go wrong are microseconds wide, so few timed faults hit them.
    fn anchor(&mut self, kind: FaultName, rank: u32) -> Option<AnchorSpec> {
        let mut events: Vec<(Milestone, u64)> =
            self.target.milestones.iter().map(|(&event, &(count, _))| (event, count)).collect();
        events.retain(|&(event, _)| event == Milestone::Dial || !meets_only_dials(kind));
        let (event, count) = (!events.is_empty()).then(|| self.pick(&events))?;
        let rank = self.rng.random_ratio(3, 4).then_some(rank);
        let share = if rank.is_some() { self.topology.rank_hosts.len() as u64 } else { 1 };
        // Recovering from other faults makes more events than the job has by itself.
        let most = count.div_ceil(share) << u32::from(!self.recoveries.is_empty());
        let nth = self.log_uniform(most.min(1 << 20)) as u32;
        let by = Some(Span::from_micros(self.until / 4));
        Some(AnchorSpec { event, mark: None, nth: (nth > 1).then_some(nth), rank, by })
    }

    /// Mostly an interface of the rank's own host, so that the fault and its anchor meet.
    fn nic(&mut self, rank: u32) -> Option<String> {
        let machines = &self.topology.machines;
        let own = self.topology.rank_hosts[rank as usize].index();
        let first = if self.rng.random_ratio(3, 4) { own } else { self.below(machines.len()) };
        let host = &machines[first..].iter().chain(machines).find(|machine| has_nic(machine))?.host;
        let names: Vec<&str> = host
            .interfaces
            .iter()
            .map(|interface| &*interface.name)
            .filter(|&name| name != "lo")
            .collect();
        let host = if self.rng.random_ratio(1, 4) { "*" } else { &host.name };
        Some(format!("{host}/{}", self.pick(&names)))
    }

    fn maybe_nic(&mut self, rank: u32) -> Option<String> {
        if self.coin() { self.nic(rank) } else { None }
    }

    /// The rank's host against one other, with up to six more on either side.
    fn sides(&mut self, rank: u32) -> Vec<Vec<String>> {
        let machines = &self.topology.machines;
        let own = self.topology.rank_hosts[rank as usize].index();
        let other = (own + 1 + self.below(machines.len() - 1)) % machines.len();
        let mut sides = [vec![own], vec![other]];
        for _ in 0..machines.len().min(6) {
            let host = self.below(machines.len());
            if !sides.concat().contains(&host) {
                sides[self.below(2)].push(host);
            }
        }
        sides.rotate_left(self.below(2));
        sides
            .iter()
            .map(|side| side.iter().map(|&host| machines[host].host.name.clone()).collect())
            .collect()
    }

    fn usual_trip(&self) -> Micros {
        (self.topology.network.latency + self.topology.network.jitter).max(1)
    }

    fn time(&mut self, most: Micros) -> Micros {
        round(self.log_uniform(most))
    }

    /// From 1 to `most`, with each power of two as likely as any other.
    fn log_uniform(&mut self, most: u64) -> u64 {
        let least = 1 << self.rng.random_range(0..=most.ilog2());
        self.rng.random_range(least..=most.min(2 * least - 1))
    }

    fn rank(&mut self) -> u32 {
        self.below(self.topology.rank_hosts.len()) as u32
    }

    fn coin(&mut self) -> bool {
        self.rng.random()
    }

    fn below(&mut self, count: usize) -> usize {
        self.rng.random_range(0..count as u32) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// Down to two digits, which a person can read.
pub(crate) fn round(time: Micros) -> Micros {
    let unit = 10u64.pow(time.max(1).ilog10().saturating_sub(1));
    time / unit * unit
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::Scenario;

    #[test]
    fn every_draw_is_valid_and_healed_in_time_and_the_kinds_vary() {
        let kinds = "link-down firewall partition loss duplicate reorder delay reset nat late-start pause crash stranger";
        let scenario = Scenario::builder("tcp")
            .hosts("node", 3, &[("eth0", "10.0.0.1/24")])
            .set("chaos.faults", kinds.split(' ').collect::<Vec<_>>())
            .set("chaos.until", "1s")
            .build()
            .unwrap();
        let (mut mixes, mut anchored) = (BTreeSet::new(), BTreeSet::new());
        for seed in 0..500 {
            let faults = scenario.draw_faults(seed);
            assert_eq!(scenario.model_for(seed).faults.len(), faults.len());
            mixes.insert(faults.iter().map(|fault| fault.kind).collect::<BTreeSet<_>>());
            for fault in faults {
                let micros = |span: Option<super::Span>| span.map_or(0, super::Span::micros);
                let own_end =
                    micros(fault.until).max(micros(fault.at) + micros(fault.restart_after));
                assert!(
                    micros(fault.after.as_ref().and_then(|after| after.by)) + own_end <= 1_000_000,
                    "{fault:?}"
                );
                anchored.insert(fault.after.is_some());
            }
        }
        assert!(mixes.len() > 400 && anchored.len() == 2);
        assert_eq!(mixes.iter().flatten().collect::<BTreeSet<_>>().len(), 13);
    }
}
