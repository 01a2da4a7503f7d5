//! A host's `firewall`, as it is written and as the model holds it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use wireup_protocol::host::IpNet;
use wireup_protocol::text::suggest;

use super::error::{Result, ScenarioError, Under, at_most, fail};
use super::schema::{Named, OneOrMany};
use super::spec::{is_default, one_or_many};
use super::{any_case, writer};
use crate::model::fabric::Protocol;
use crate::model::fabric::firewall::{
    Action, Base, Chain, ChainId, Firewall, Hook, Rejection, Rule, Test,
};

const MAX_RULES: u64 = 100_000;

/// A chain of a firewall.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChainSpec {
    /// What a `jump` or `goto` calls it.
    name: Option<String>,
    /// Without one, the chain is only jumped to.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<Hook>>")]
    hook: Option<Hook>,
    /// The chains of a hook are run from the lowest, and all must accept.
    #[serde(default, skip_serializing_if = "is_default")]
    priority: i32,
    /// With true it sees only IPv6, and with false only IPv4.
    ipv6: Option<bool>,
    /// Whether it sees only the first packet of each TCP connection, and may translate it.
    #[serde(default, skip_serializing_if = "is_default")]
    nat: bool,
    /// For a packet that no rule decides; `accept` by default.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "any_case::one")]
    #[schemars(with = "Named<Policy>")]
    policy: Policy,
    /// They are tried in order.
    #[serde(default, skip_serializing_if = "is_default")]
    rules: Vec<FilterSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum Policy {
    #[default]
    Accept,
    Drop,
}

/// Tests that must all hold and, unless it is within `not` or `any`, what is then done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FilterSpec {
    /// Whether the packet is IPv6.
    ipv6: Option<bool>,
    /// The packet's protocol.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<Protocol>>")]
    protocol: Option<Protocol>,
    /// Sources: addresses, subnets, or ranges such as `10.0.0.1-10.0.0.9`.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    from: Vec<Addresses>,
    /// Destinations, written likewise.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    to: Vec<Addresses>,
    /// Source ports and ranges.
    #[serde(default, skip_serializing_if = "is_default")]
    sport: Vec<Ports>,
    /// Destination ports and ranges.
    #[serde(default, skip_serializing_if = "is_default")]
    dport: Vec<Ports>,
    /// Incoming interfaces. A last `*` stands for any ending.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    iif: Vec<String>,
    /// Outgoing interfaces, written likewise.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    oif: Vec<String>,
    /// One of these must be true of the packet.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "any_case::one_or_many")]
    #[schemars(with = "OneOrMany<Named<Fact>>")]
    is: Vec<Fact>,
    /// None of these may hold.
    #[serde(default, skip_serializing_if = "is_default")]
    not: Vec<FilterSpec>,
    /// One of these must hold.
    any: Option<Vec<FilterSpec>>,
    /// All of these must hold.
    #[serde(default, skip_serializing_if = "is_default")]
    all: Vec<FilterSpec>,
    /// What is done. `reject` says that the port is unreachable.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<ActionName>>")]
    action: Option<ActionName>,
    /// In place of `action`: a chain to run and come back from. Chains may go 16 deep.
    jump: Option<String>,
    /// In place of `action`: a chain to go on in.
    goto: Option<String>,
    /// Rewrites the source to this address.
    snat: Option<IpAddr>,
    /// What messages call the rule.
    text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum Fact {
    New,
    Established,
    Related,
    ToThisHost,
    OnReversePath,
    NotUnderstood,
}

const FACTS: [(Fact, Test); 6] = [
    (Fact::New, Test::New),
    (Fact::Established, Test::Established),
    (Fact::Related, Test::Related),
    (Fact::ToThisHost, Test::LocalDestination),
    (Fact::OnReversePath, Test::ReversePath),
    (Fact::NotUnderstood, Test::NotUnderstood),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum ActionName {
    Accept,
    Drop,
    Reject,
    Reset,
    HostUnreachable,
    NetUnreachable,
    AdminProhibited,
    Return,
    Masquerade,
    NotUnderstood,
}

const ACTIONS: [(ActionName, Action); 10] = [
    (ActionName::Accept, Action::Accept),
    (ActionName::Drop, Action::Drop),
    (ActionName::Reject, Action::Reject(Rejection::PortUnreachable)),
    (ActionName::Reset, Action::Reject(Rejection::TcpReset)),
    (ActionName::HostUnreachable, Action::Reject(Rejection::HostUnreachable)),
    (ActionName::NetUnreachable, Action::Reject(Rejection::NetUnreachable)),
    (ActionName::AdminProhibited, Action::Reject(Rejection::AdminProhibited)),
    (ActionName::Return, Action::Return),
    (ActionName::Masquerade, Action::SourceNat(None)),
    (ActionName::NotUnderstood, Action::NotUnderstood),
];

/// `22` or `"50000-50099"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "toml::Value")]
pub(crate) struct Ports(pub(crate) RangeInclusive<u16>);

impl TryFrom<toml::Value> for Ports {
    type Error = String;

    fn try_from(value: toml::Value) -> std::result::Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        range(&text).map(Self).ok_or(format!("`{text}` is not a port, or a range as in \"80-89\""))
    }
}

impl From<Ports> for toml::Value {
    fn from(Ports(ports): Ports) -> Self {
        match ports.into_inner() {
            (first, last) if first == last => u32::from(first).into(),
            (first, last) => format!("{first}-{last}").into(),
        }
    }
}

impl JsonSchema for Ports {
    fn schema_name() -> Cow<'static, str> {
        "Ports".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["integer", "string"] })
    }
}

/// An address, a subnet, or `"10.0.0.1-10.0.0.9"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Addresses(RangeInclusive<IpAddr>);

impl TryFrom<String> for Addresses {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let subnet = text.trim().parse::<IpNet>().ok().map(Test::range);
        let is_one_family =
            |it: &RangeInclusive<IpAddr>| it.start().is_ipv4() == it.end().is_ipv4();
        let addresses = subnet.or_else(|| range(&text)).filter(is_one_family);
        addresses.map(Self).ok_or(format!("`{text}` is not an address, a subnet or a range"))
    }
}

impl From<Addresses> for String {
    fn from(Addresses(addresses): Addresses) -> Self {
        let mut subnets =
            (0..=128).filter_map(|length| IpNet::new(*addresses.start(), length).ok());
        match subnets.find(|&net| Test::range(net) == addresses) {
            Some(net) => net.to_string(),
            None => format!("{}-{}", addresses.start(), addresses.end()),
        }
    }
}

fn range<T: std::str::FromStr + PartialOrd>(text: &str) -> Option<RangeInclusive<T>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
}

pub(super) fn compile(specs: &[ChainSpec]) -> Result<Firewall> {
    at_most(specs.iter().map(|spec| spec.rules.len() as u64).sum(), MAX_RULES, "firewall rules")?;
    let mut ids = BTreeMap::new();
    for (id, spec) in (0..).map(ChainId).zip(specs) {
        if let Some(name) = spec.name.as_deref().filter(|&name| ids.insert(name, id).is_some()) {
            return fail(format!("there are two chains named `{name}`"), "rename one").under(id.0);
        }
    }
    let chains = specs.iter().enumerate().map(|(index, spec)| chain(spec, &ids).under(index));
    Firewall::new(chains.collect::<Result<_>>()?).map_err(|id| {
        let problem = "the jumps from this chain loop, or go more than 16 deep";
        ScenarioError::new(problem, "Linux would refuse them too").under(id.0)
    })
}

fn chain(spec: &ChainSpec, ids: &BTreeMap<&str, ChainId>) -> Result<Chain> {
    let name = spec.name.clone().or(spec.hook.map(|hook| format!("{hook:?}").to_lowercase()));
    let Some(name) = name else {
        return fail("no packet can reach this chain", "give it a `hook`, or a `name` to jump to");
    };
    let rule = |(index, rule)| FilterSpec::rule(rule, ids).under(index).under("rules");
    let &ChainSpec { priority, ipv6, nat, policy, .. } = spec;
    Ok(Chain {
        name,
        base: spec.hook.map(|hook| Base {
            hook,
            priority,
            ipv6,
            nat,
            drops: policy == Policy::Drop,
        }),
        rules: spec.rules.iter().enumerate().map(rule).collect::<Result<_>>()?,
    })
}

impl FilterSpec {
    fn rule(&self, ids: &BTreeMap<&str, ChainId>) -> Result<Rule> {
        let called = |name: &str| {
            ids.get(name).copied().ok_or_else(|| {
                ScenarioError::new(format!("there is no chain `{name}`"), suggest(name, ids.keys()))
            })
        };
        let action = match (self.action, &self.jump, &self.goto, self.snat) {
            (Some(name), None, None, None) => {
                ACTIONS.iter().find(|known| known.0 == name).expect("each name is listed").1
            }
            (None, Some(chain), None, None) => Action::Jump(called(chain).under("jump")?),
            (None, None, Some(chain), None) => Action::Goto(called(chain).under("goto")?),
            (None, None, None, Some(source)) => Action::SourceNat(Some(source)),
            _ => {
                let help = "give it one of `action`, `jump`, `goto` and `snat`";
                return fail("a rule does one thing", help);
            }
        };
        let text = self.text.clone().unwrap_or_else(|| writer::inline(self));
        Ok(Rule { tests: self.tests()?, action, text: text.into() })
    }

    fn tests(&self) -> Result<Vec<Test>> {
        let inner = |key: &str, specs: &[Self]| {
            let test = |spec: &Self| {
                if spec.action.is_some()
                    || spec.jump.is_some()
                    || spec.goto.is_some()
                    || spec.snat.is_some()
                {
                    return fail(format!("`{key}` holds only tests"), "move the action out of it");
                }
                Ok(Test::All(spec.tests()?.into()))
            };
            specs.iter().map(test).collect::<Result<Vec<_>>>().under(key)
        };
        let addresses = |list: &[Addresses]| list.iter().map(|it| it.0.clone()).collect();
        let ports = |list: &[Ports]| list.iter().map(|it| it.0.clone()).collect();
        let facts = FACTS.into_iter().filter(|(fact, _)| self.is.contains(fact));
        let lists = [
            (self.from.len(), Test::Source(addresses(&self.from))),
            (self.to.len(), Test::Destination(addresses(&self.to))),
            (self.sport.len(), Test::SourcePort(ports(&self.sport))),
            (self.dport.len(), Test::DestinationPort(ports(&self.dport))),
            (self.iif.len(), Test::InInterface(self.iif[..].into())),
            (self.oif.len(), Test::OutInterface(self.oif[..].into())),
            (self.is.len(), Test::Any(facts.map(|(_, test)| test).collect())),
        ];
        let mut tests = Vec::from_iter(self.protocol.map(Test::Protocol));
        tests.extend(
            self.ipv6.map(|ipv6| if ipv6 { Test::Ipv6 } else { Test::Not(Test::Ipv6.into()) }),
        );
        tests.extend(lists.into_iter().filter(|(len, _)| *len > 0).map(|(_, test)| test));
        tests.extend(inner("not", &self.not)?.into_iter().map(|test| Test::Not(test.into())));
        tests.extend(inner("all", &self.all)?);
        if let Some(any) = &self.any {
            tests.push(Test::Any(inner("any", any)?.into()));
        }
        Ok(tests)
    }
}

/// What [`compile`] turns into the same firewall.
pub(super) fn describe(firewall: &Firewall) -> Vec<ChainSpec> {
    let mut taken = BTreeSet::new();
    let unique = |(at, chain): (usize, &Chain)| match taken.insert(chain.name.clone()) {
        true => chain.name.clone(),
        false => format!("{} ({at})", chain.name),
    };
    let names: Vec<String> = firewall.chains().iter().enumerate().map(unique).collect();
    let rule = |rule: &Rule| {
        let mut spec = FilterSpec::of_all(&rule.tests);
        spec.text = Some(rule.text.to_string());
        match rule.action {
            Action::Jump(to) => spec.jump = Some(names[to.0 as usize].clone()),
            Action::Goto(to) => spec.goto = Some(names[to.0 as usize].clone()),
            Action::SourceNat(Some(source)) => spec.snat = Some(source),
            action => spec.action = ACTIONS.iter().find(|it| it.1 == action).map(|it| it.0),
        }
        spec
    };
    let chain = |(chain, name): (&Chain, &String)| ChainSpec {
        name: Some(name.clone()),
        hook: chain.base.map(|base| base.hook),
        priority: chain.base.map_or(0, |base| base.priority),
        ipv6: chain.base.and_then(|base| base.ipv6),
        nat: chain.base.is_some_and(|base| base.nat),
        policy: if chain.base.is_some_and(|base| base.drops) {
            Policy::Drop
        } else {
            Policy::Accept
        },
        rules: chain.rules.iter().map(rule).collect(),
    };
    firewall.chains().iter().zip(&names).map(chain).collect()
}

impl FilterSpec {
    fn of_all(tests: &[Test]) -> Self {
        match tests {
            [test] => Self::of(test),
            tests => Self { all: tests.iter().map(Self::of).collect(), ..Self::default() },
        }
    }

    fn of(test: &Test) -> Self {
        let mut spec = Self::default();
        match test {
            Test::All(tests) => return Self::of_all(tests),
            Test::Not(test) => spec.not = vec![Self::of(test)],
            Test::Any(tests) => spec.any = Some(tests.iter().map(Self::of).collect()),
            Test::Ipv6 => spec.ipv6 = Some(true),
            Test::Protocol(protocol) => spec.protocol = Some(*protocol),
            Test::Source(list) => spec.from = list.iter().cloned().map(Addresses).collect(),
            Test::Destination(list) => spec.to = list.iter().cloned().map(Addresses).collect(),
            Test::SourcePort(list) => spec.sport = list.iter().cloned().map(Ports).collect(),
            Test::DestinationPort(list) => spec.dport = list.iter().cloned().map(Ports).collect(),
            Test::InInterface(names) => spec.iif = names.to_vec(),
            Test::OutInterface(names) => spec.oif = names.to_vec(),
            fact => {
                spec.is = vec![FACTS.iter().find(|it| it.1 == *fact).expect("a listed fact").0];
            }
        }
        // An empty set holds for no packet, but a key that is left out holds for all.
        if spec == Self::default() {
            spec.any = Some(Vec::new());
        }
        spec
    }
}
