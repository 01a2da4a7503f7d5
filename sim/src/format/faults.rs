//! From `[[faults]]` to faults with their hosts, interfaces and ranks looked up.

use std::collections::BTreeSet;

use wireup_protocol::job::Worker;
use wireup_protocol::text::list;
use wireup_protocol::{Carrier, Rank};

use super::error::{Result, ScenarioError, Under, at_most, fail};
use super::job::rank;
use super::names::Names;
use super::spec::FaultSpec;
use super::units::Span;
use crate::model::fabric::firewall::{Action, Rejection, Rule, Test};
use crate::model::fabric::{HostId, Protocol, Topology};
use crate::model::faults::{
    Anchor, Condition, Effect, Fault, FaultName, FirewallAction, Impairment, Milestone, Nics,
    StrangerSends,
};
use crate::model::time::Micros;

const MAX_FAULTS: u64 = 10_000;
const MAX_STRANGERS: u64 = 10_000;

pub(crate) fn compile(
    specs: &[FaultSpec],
    topology: &Topology,
    names: &Names,
) -> Result<Vec<Fault>> {
    at_most(specs.len() as u64, MAX_FAULTS, "faults")?;
    let restarts = specs.iter().filter(|spec| spec.restart_after.is_some()).count();
    at_most(restarts as u64, Worker::MAX_RESTARTS.into(), "restarts")?;
    let compile = |(index, spec)| Compiler { spec, topology, names }.fault().under(index);
    specs.iter().enumerate().map(compile).collect()
}

impl FaultSpec {
    /// One that waits for a step of a schedule is the schedule's to call.
    pub(crate) fn is_required(&self) -> bool {
        self.optional != Some(true)
            && self.after.as_ref().is_none_or(|after| after.event != Milestone::Step)
    }
}

/// Refuses a fault that acts only on what the protocol never sends.
pub(crate) fn must_reach(specs: &[FaultSpec], protocol: &str, carriers: &[Carrier]) -> Result<()> {
    let is_idle = |spec: &FaultSpec| spec.is_required() && !spec.kind.acts_on_any(carriers);
    let Some(index) = specs.iter().position(is_idle) else { return Ok(()) };
    let kind = specs[index].kind;
    fail(
        format!("a {kind} fault cannot act on {protocol}, which uses only {}", list(carriers)),
        "leave it out, or write optional = true",
    )
    .under("kind")
    .under(index)
}

struct Compiler<'a> {
    spec: &'a FaultSpec,
    topology: &'a Topology,
    names: &'a Names,
}

impl Compiler<'_> {
    fn fault(&self) -> Result<Fault> {
        let spec = self.spec;
        self.check_keys()?;
        let (at, until) = (spec.at.unwrap_or_default().micros(), spec.until.map(Span::micros));
        if until.is_some_and(|until| until <= at) {
            return fail(
                "the fault ends before it starts",
                "`until` is a time, like `at`, and not a length of time",
            )
            .under("until");
        }
        Ok(Fault {
            name: spec.kind,
            effect: self.effect()?,
            after: self.anchor().under("after")?,
            mark: spec.after.as_ref().and_then(|after| after.mark.clone()),
            at,
            until,
            required: spec.is_required(),
            process: spec.process.clone(),
        })
    }

    fn anchor(&self) -> Result<Option<Anchor>> {
        let Some(after) = &self.spec.after else { return Ok(None) };
        if self.spec.kind == FaultName::LateStart {
            return fail("a late start cannot follow an event", "leave `after` out");
        } else if after.mark.is_some() != (after.event == Milestone::Mark) {
            let help = "write, for example, { event = \"dial\" } or { mark = \"evict\" }";
            return fail("`after` takes either an event or a mark", help);
        } else if after.nth == Some(0) {
            return fail("events are counted from 1", "use nth = 1 for the first").under("nth");
        }
        Ok(Some(Anchor {
            event: after.event,
            nth: after.nth.unwrap_or(1),
            rank: after.rank.map(|number| rank(number, self.size())).transpose().under("rank")?,
            by: after.by.map_or(Micros::MAX, Span::micros),
        }))
    }

    fn check_keys(&self) -> Result<()> {
        let FaultSpec { kind, on, rank, ranks, between, one_way, action, rate, by, source, .. } =
            self.spec;
        let FaultSpec { restart_after, silent, sends, count, until, .. } = self.spec;
        macro_rules! given {
            ($($key:ident),*) => { [$((stringify!($key), $key.is_some())),*] };
        }
        let given = given![
            on,
            rank,
            ranks,
            between,
            one_way,
            action,
            rate,
            by,
            source,
            restart_after,
            silent,
            sends,
            count,
            until
        ];
        match given.iter().find(|(key, given)| *given && !kind.keys().contains(key)) {
            Some((key, _)) => fail(
                format!("a {kind} fault has no key `{key}`"),
                format!("it takes after, at, optional, {}", list(kind.keys())),
            )
            .under(key),
            None => Ok(()),
        }
    }

    fn effect(&self) -> Result<Effect> {
        let spec = self.spec;
        let by = || self.need(spec.by, "by", "\"10ms\"").map(Span::micros);
        let impair = |impairment| {
            Ok::<_, ScenarioError>(Condition::Impair(
                spec.on.as_ref().map(|_| self.on()).transpose()?,
                impairment,
            ))
        };
        Ok(Effect::Network(match spec.kind {
            FaultName::LinkDown => Condition::LinkDown(self.on()?),
            FaultName::Firewall => {
                let action = match spec.action.unwrap_or(FirewallAction::Drop) {
                    FirewallAction::Drop => Action::Drop,
                    FirewallAction::Reject => Action::Reject(Rejection::TcpReset),
                };
                let tests = vec![Test::Protocol(Protocol::Tcp), Test::New];
                Condition::Firewall(self.on()?, Rule { tests, action, text: "".into() })
            }
            FaultName::Nat => {
                Condition::Nat(self.on()?, self.need(spec.source, "source", "\"192.0.2.1\"")?)
            }
            FaultName::Partition => {
                Condition::Partition { groups: self.groups()?, one_way: spec.one_way == Some(true) }
            }
            FaultName::Loss => impair(Impairment::Loss(self.rate()?))?,
            FaultName::Duplicate => impair(Impairment::Duplicate(self.rate()?))?,
            FaultName::Reorder => impair(Impairment::Reorder(self.rate()?))?,
            FaultName::Delay => impair(Impairment::Delay(by()?))?,
            FaultName::Reset => return Ok(Effect::Reset(self.ranks()?)),
            FaultName::LateStart => return Ok(Effect::LateStart { rank: self.rank()?, by: by()? }),
            FaultName::SlowStore => return Ok(Effect::SlowStore(by()?)),
            FaultName::StoreDown => return Ok(Effect::StoreDown),
            FaultName::Pause => return Ok(Effect::Pause(self.rank()?)),
            FaultName::Crash => {
                let restart_after = spec.restart_after.map(Span::micros);
                return Ok(Effect::Crash {
                    rank: self.rank()?,
                    restart_after,
                    silent: spec.silent == Some(true),
                });
            }
            FaultName::Stranger => {
                let (sends, count) =
                    (spec.sends.unwrap_or(StrangerSends::Nothing), spec.count.unwrap_or(1));
                at_most(count.into(), MAX_STRANGERS, "strangers").under("count")?;
                return Ok(Effect::Stranger { rank: self.rank()?, sends, count });
            }
        }))
    }

    fn need<T>(&self, value: Option<T>, key: &str, example: &str) -> Result<T> {
        value.ok_or_else(|| {
            ScenarioError::new(
                format!("a {} fault needs `{key}`", self.spec.kind),
                format!("add, for example, {key} = {example}"),
            )
        })
    }

    fn size(&self) -> u32 {
        self.topology.rank_hosts.len() as u32
    }

    fn on(&self) -> Result<Nics> {
        let pattern = self.need(self.spec.on.as_ref(), "on", "\"node1/eth0\"")?;
        self.names.nics(pattern, &self.topology.machines).map(Nics).under("on")
    }

    fn rank(&self) -> Result<Rank> {
        rank(self.need(self.spec.rank, "rank", "1")?, self.size()).under("rank")
    }

    fn ranks(&self) -> Result<Vec<Rank>> {
        let numbers = self.need(
            self.spec.ranks.as_ref().filter(|ranks| !ranks.is_empty()),
            "ranks",
            "[0, 1]",
        )?;
        numbers.iter().map(|&number| rank(number, self.size()).under("ranks")).collect()
    }

    fn rate(&self) -> Result<f32> {
        let rate = self.need(self.spec.rate, "rate", "0.1")?;
        if !(0.0..=1.0).contains(&rate) {
            return fail(
                format!("{rate} is not a rate"),
                "use a share from 0 to 1, such as 0.1 for 10%",
            )
            .under("rate");
        }
        Ok(rate as f32)
    }

    fn groups(&self) -> Result<Vec<Vec<HostId>>> {
        let example = "[[\"node0\"], [\"node1\", \"node2\"]]";
        let written = self.need(self.spec.between.as_ref(), "between", example)?;
        let (mut groups, mut placed) = (Vec::<Vec<HostId>>::new(), BTreeSet::new());
        for patterns in written {
            let hosts: Result<Vec<_>> =
                patterns.iter().map(|pattern| self.names.hosts(pattern)).collect();
            let mut group = hosts.under("between")?.concat();
            group.sort_unstable();
            if let Some(&twice) = group.iter().find(|&host| placed.contains(host)) {
                let name = &self.topology.machine(twice).host.name;
                return fail(
                    format!("{name} is on two sides of the partition"),
                    "name each host once",
                )
                .under("between");
            }
            placed.extend(group.iter().copied());
            groups.push(group);
        }
        if groups.len() < 2 || groups.iter().any(Vec::is_empty) {
            return fail(
                "a partition needs two groups of hosts or more",
                format!("write between = {example}"),
            )
            .under("between");
        }
        Ok(groups)
    }
}
