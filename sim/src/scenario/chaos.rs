//! `[chaos]`: from a seed to an explicit list of faults, all healed in time.

use std::net::Ipv4Addr;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::error::{Result, Under, fail};
use super::spec::{
    AnchorSpec, ChaosSpec, FaultName, FaultSpec, FirewallAction, Milestone, StrangerSends,
};
use super::units::Span;
use crate::clock::{Micros, SECOND};
use crate::dice::{self, Purpose};
use crate::fabric::{Machine, Topology};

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

pub(super) fn check(spec: &ChaosSpec, topology: &Topology) -> Result<()> {
    if spec.until.is_some_and(|until| until.micros() < SHORTEST_UNTIL) {
        return fail("chaos has no time to act", "give it longer, as in until = \"5s\"")
            .under("until");
    }
    if spec.faults.as_ref().is_some_and(Vec::is_empty) {
        return fail("chaos has no kind of fault to draw", "list some, or leave `faults` out")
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

fn has_nic(machine: &Machine) -> bool {
    machine.host.interfaces.iter().any(|interface| interface.name != "lo")
}

/// Each kind is on for about half of the seeds, since a fault that is always there hides the bugs
/// that need its absence.
pub(super) fn draw(spec: &ChaosSpec, topology: &Topology, seed: u64) -> Vec<FaultSpec> {
    let mut kinds = spec.faults.clone().unwrap_or_else(|| DEFAULT_KINDS.into());
    kinds.retain(|&kind| is_possible(kind, topology));
    kinds.sort_unstable();
    kinds.dedup();
    let until = spec.until.map_or(DEFAULT_UNTIL, Span::micros);
    let mut drawer = Drawer { rng: dice::stream(seed, Purpose::Chaos), topology, until };
    let certain = drawer.pick(&kinds);
    let mut faults = Vec::new();
    for kind in kinds {
        if kind == certain || drawer.coin() {
            let count = if kind == FaultName::LateStart {
                1
            } else {
                drawer.rng.random_range(1..=MOST_OF_A_KIND)
            };
            faults.extend((0..count).map(|_| drawer.fault(kind)));
        }
    }
    faults
}

struct Drawer<'a> {
    rng: ChaCha8Rng,
    topology: &'a Topology,
    until: Micros,
}

impl Drawer<'_> {
    /// A fault starts in the first half of the faulty phase and lasts at most the other half.
    fn fault(&mut self, kind: FaultName) -> FaultSpec {
        let rank = self.rank();
        let after = (kind != FaultName::LateStart && self.coin()).then(|| self.anchor(rank));
        let at = match after {
            Some(_) if self.coin() => 0,
            Some(_) => self.time((self.until / 4).min(10 * self.usual_trip())),
            None if kind == FaultName::LateStart || self.rng.random_ratio(1, 8) => 0,
            None => self.time(self.until / 2),
        };
        // Half are long, since only those outlast a protocol's time-outs.
        let length = if self.coin() {
            self.time(self.until / 2)
        } else {
            round(self.rng.random_range(1..=self.until / 2))
        };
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

    /// The windows in which handshakes go wrong are microseconds wide, so few timed faults hit them.
    fn anchor(&mut self, rank: u32) -> AnchorSpec {
        use Milestone::{Accept, Connect, Deliver, Dial, Link};
        let size = self.topology.rank_hosts.len() as u64;
        let rank = self.rng.random_ratio(3, 4).then_some(rank);
        let events = 2 * if rank.is_some() { size } else { (size * size).min(1 << 20) };
        let nth = self.log_uniform(events) as u32;
        let by = Some(Span::from_micros(self.until / 4));
        AnchorSpec {
            event: self.pick(&[Dial, Connect, Accept, Link, Deliver]),
            nth: (nth > 1).then_some(nth),
            rank,
            by,
        }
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
        (self.topology.latency + self.topology.jitter).max(1)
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
            crate::scenario::faults::compile(&faults, &scenario.topology, &scenario.names).unwrap();
            mixes.insert(faults.iter().map(|fault| fault.kind).collect::<BTreeSet<_>>());
            for fault in faults {
                let micros = |span: Option<super::Span>| span.map_or(0, super::Span::micros);
                let own_end =
                    micros(fault.until).max(micros(fault.at) + micros(fault.restart_after));
                assert!(
                    micros(fault.after.and_then(|after| after.by)) + own_end <= 1_000_000,
                    "{fault:?}"
                );
                anchored.insert(fault.after.is_some());
            }
        }
        assert!(mixes.len() > 400 && anchored.len() == 2);
        assert_eq!(mixes.iter().flatten().collect::<BTreeSet<_>>().len(), 13);
    }
}
