//! A host's packet filter, in netfilter's terms: chains of rules, hung on hooks.
//!
//! It holds what nftables and iptables can both express. A rule that is not understood is kept,
//! and makes the fate of the packets that could reach it doubtful.

mod rule;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub(crate) use self::rule::{Action, Passing, Rejection, Rule, Test};

/// As deep as nftables lets jumps go.
const MAX_DEPTH: u8 = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Firewall {
    chains: Vec<Chain>,
    /// The base chains, by rising priority.
    hooked: Vec<(ChainId, Base)>,
}

/// A chain's place in the list given to [`Firewall::new`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ChainId(pub(crate) u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Chain {
    /// For messages, such as `inet filter input`.
    pub(crate) name: String,
    /// None for a chain that is only jumped to.
    pub(crate) base: Option<Base>,
    pub(crate) rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Base {
    pub(crate) hook: Hook,
    pub(crate) priority: i32,
    /// The one address family that it sees, if it does not see both.
    pub(crate) ipv6: Option<bool>,
    /// A NAT chain sees only the first packet of a connection.
    pub(crate) nat: bool,
    /// Its policy, for a packet that no rule decides.
    pub(crate) drops: bool,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
}

/// A rule of a firewall, or a base chain's policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RuleId {
    pub(crate) chain: ChainId,
    /// None for the policy.
    pub(crate) rule: Option<u32>,
}

/// The rule that stops a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stop {
    pub(crate) by: RuleId,
    /// None for a drop.
    pub(crate) rejection: Option<Rejection>,
}

/// A packet that may pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pass {
    /// A rule that is not understood, and on which it rests whether the packet does.
    pub(crate) doubt: Option<RuleId>,
    /// Whether such a rule may have changed it, so that no later rule is certain to stop it.
    pub(crate) is_changed: bool,
    /// Set if its source is rewritten. The inner none is a masquerade.
    pub(crate) source_nat: Option<Option<IpAddr>>,
}

/// Every way in which a chain may end for one packet. Only doubt makes it more than one.
#[derive(Clone, Copy, Default)]
struct Endings {
    accepts: bool,
    returns: bool,
    stop: Option<Stop>,
    /// Whether an action that is not understood may be taken.
    anything: bool,
    source_nat: Option<Option<IpAddr>>,
    /// The first rule that was met and not understood.
    doubt: Option<RuleId>,
}

impl Firewall {
    /// Fails with a chain whose jumps loop or go too deep, which netfilter refuses too.
    pub(crate) fn new(chains: Vec<Chain>) -> Result<Self, ChainId> {
        let ids = || (0..).map(ChainId).zip(&chains);
        let mut depths = vec![0; chains.len()];
        for depth in 1..=MAX_DEPTH + 1 {
            let goes_deeper = |chain: &Chain| {
                chain.rules.iter().any(|rule| match rule.action {
                    Action::Jump(to) | Action::Goto(to) => depths[to.0 as usize] == depth - 1,
                    _ => false,
                })
            };
            let deeper: Vec<_> = ids().filter(|(_, chain)| goes_deeper(chain)).collect();
            for (id, _) in deeper {
                if depth > MAX_DEPTH {
                    return Err(id);
                }
                depths[id.0 as usize] = depth;
            }
        }
        let mut hooked: Vec<_> = ids().filter_map(|(id, chain)| Some((id, chain.base?))).collect();
        hooked.sort_by_key(|(_, base)| base.priority);
        Ok(Self { chains, hooked })
    }

    /// The same with a first rule on input that accepts what fits some tests.
    pub(crate) fn letting_in(&self, tests: Vec<Test>) -> Self {
        let rule = Rule { tests, action: Action::Accept, text: "".into() };
        let mut opened = self.clone();
        for (id, _) in self.hooked.iter().filter(|(_, base)| base.hook == Hook::Input && !base.nat)
        {
            opened.chains[id.0 as usize].rules.insert(0, rule.clone());
        }
        opened
    }

    /// Whether no packet ever meets it.
    pub(crate) fn is_empty(&self) -> bool {
        self.hooked.is_empty()
    }

    pub(crate) fn chains(&self) -> &[Chain] {
        &self.chains
    }

    pub(crate) fn chain(&self, id: ChainId) -> &Chain {
        &self.chains[id.0 as usize]
    }

    /// Such as "rule `tcp dport 22 drop` of chain input".
    pub(crate) fn describe(&self, id: RuleId) -> String {
        let chain = self.chain(id.chain);
        match id.rule {
            Some(at) => format!("rule `{}` of chain {}", chain.rules[at as usize].text, chain.name),
            None => format!("the policy of chain {}", chain.name),
        }
    }

    /// Runs a packet through the filter chains of a hook, or through its NAT chains. It is
    /// stopped only if that is certain.
    pub(crate) fn judge(&self, hook: Hook, nat: bool, at: &Passing) -> Result<Pass, Stop> {
        let mut pass = Pass::default();
        let mut known = Vec::new();
        for &(chain, base) in &self.hooked {
            if (base.hook, base.nat) != (hook, nat) || base.ipv6 == Some(at.packet.to.is_ipv4()) {
                continue;
            }
            known.resize(self.chains.len(), None);
            let endings = self.run(chain, at, &mut known);
            let policy = Stop { by: RuleId { chain, rule: None }, rejection: None };
            let stop = endings.stop.or((endings.returns && base.drops).then_some(policy));
            let may_pass = endings.accepts || (endings.returns && !base.drops) || endings.anything;
            if let Some(stop) = stop.filter(|_| !may_pass && !pass.is_changed) {
                return Err(stop);
            }
            if stop.is_some() || endings.anything || endings.source_nat.is_some() {
                pass.doubt = pass.doubt.or(endings.doubt);
            }
            pass.is_changed |= endings.anything;
            pass.source_nat = pass.source_nat.or(endings.source_nat);
        }
        Ok(pass)
    }

    /// `known` holds the chains already run, so that the time is linear however rules jump.
    fn run(&self, chain: ChainId, at: &Passing, known: &mut [Option<Endings>]) -> Endings {
        if let Some(endings) = known[chain.0 as usize] {
            return endings;
        }
        let mut endings = Endings::default();
        let mut falls_off = true;
        for (index, rule) in (0..).zip(&self.chain(chain).rules) {
            let applies = rule.applies(at);
            if applies == Some(false) {
                continue;
            }
            let id = RuleId { chain, rule: Some(index) };
            let mut taken = Endings::default();
            let mut goes_on = false;
            match rule.action {
                Action::Accept => taken.accepts = true,
                Action::Drop => taken.stop = Some(Stop { by: id, rejection: None }),
                Action::Reject(with) => taken.stop = Some(Stop { by: id, rejection: Some(with) }),
                Action::Return => taken.returns = true,
                Action::Goto(to) => taken = self.run(to, at, known),
                Action::Jump(to) => {
                    taken = self.run(to, at, known);
                    goes_on = std::mem::take(&mut taken.returns);
                }
                Action::SourceNat(to) => {
                    taken.accepts = true;
                    taken.source_nat = Some(to);
                }
                Action::NotUnderstood => {
                    taken.anything = true;
                    taken.doubt = Some(id);
                }
            }
            if applies.is_none() && taken.has_any() {
                taken.doubt = Some(id);
            }
            endings.add(taken);
            if applies.is_some() && !goes_on {
                falls_off = false;
                break;
            }
        }
        endings.returns |= falls_off;
        known[chain.0 as usize] = Some(endings);
        endings
    }
}

impl Endings {
    fn has_any(&self) -> bool {
        self.accepts || self.returns || self.stop.is_some() || self.anything
    }

    fn add(&mut self, other: Self) {
        self.accepts |= other.accepts;
        self.returns |= other.returns;
        self.anything |= other.anything;
        self.stop = self.stop.or(other.stop);
        self.source_nat = self.source_nat.or(other.source_nat);
        self.doubt = self.doubt.or(other.doubt);
    }
}
