//! The matches of an nftables rule: a key such as `tcp dport`, an operator, and values or a set.

use super::Scope;
use super::tokens::Token;
use crate::format::capture::firewall::field::{Bits, Field, any, family, icmp, never, not, ports};
use crate::format::capture::firewall::table::Budget;
use crate::format::error::Result;
use crate::model::fabric::Protocol;
use crate::model::fabric::firewall::Test;

/// Keys that may be written without their `meta`.
const META: [&str; 15] = [
    "iif", "oif", "iifname", "oifname", "iiftype", "oiftype", "iifgroup", "oifgroup", "mark",
    "skuid", "skgid", "pkttype", "cpu", "cgroup", "nftrace",
];
/// Headers that no packet of the model has.
const ABSENT: [&str; 14] = [
    "ah", "esp", "comp", "sctp", "dccp", "udplite", "igmp", "gre", "hbh", "frag", "dst", "mh",
    "srh", "rt",
];
/// What a rule may set without changing where a packet gets to.
const HARMLESS: [(&str, &str); 7] = [
    ("ip", "dscp"),
    ("ip6", "dscp"),
    ("tcp", "option"),
    ("meta", "priority"),
    ("meta", "nftrace"),
    ("meta", "secmark"),
    ("ct", "helper"),
];

/// What is left of a statement.
pub(super) struct Cursor<'t, 'a>(pub(super) &'t [Token<'a>]);

impl<'t, 'a> Cursor<'t, 'a> {
    pub(super) fn peek(&self) -> &'a str {
        self.0.first().map_or("", Token::word)
    }

    pub(super) fn token(&mut self) -> Option<&'t Token<'a>> {
        self.0.split_off_first()
    }

    /// A word, with or without quotes.
    pub(super) fn value(&mut self) -> Option<&'a str> {
        self.token()?.value()
    }

    /// Takes the next word if it is one of these.
    pub(super) fn take(&mut self, words: &[&str]) -> Option<&'a str> {
        words.contains(&self.peek()).then(|| self.value()).flatten()
    }

    /// Values with commas between them.
    pub(super) fn list(&mut self) -> Option<Vec<&'a str>> {
        let mut values = vec![self.value()?];
        while self.0.first().is_some_and(Token::is_comma) {
            self.token();
            values.push(self.value()?);
        }
        Some(values)
    }
}

/// An element of a set or of a map.
#[derive(Clone)]
pub(super) struct Member<'a> {
    /// One for each part of a concatenation. None at all if it is not understood.
    pub(super) values: Vec<&'a str>,
    /// What a map gives for it.
    pub(super) result: Vec<&'a str>,
}

impl Member<'_> {
    /// Whether it stands for all that the others do not.
    pub(super) fn is_catch_all(&self) -> bool {
        self.values == ["*"]
    }
}

pub(super) fn members<'a>(block: &[Token<'a>]) -> Vec<Member<'a>> {
    let member = |tokens: &[Token<'a>]| {
        let words: Vec<&str> = tokens.iter().filter_map(Token::value).collect();
        let mut halves = words.splitn(2, |&word| word == ":");
        let key = halves.next().filter(|key| !key.is_empty())?;
        let is_note = |word| ["timeout", "expires", "comment", "counter", "#"].contains(word);
        let key = &key[..key.iter().skip(1).position(is_note).map_or(key.len(), |at| at + 1)];
        let is_plain = key.iter().skip(1).step_by(2).all(|&word| word == ".");
        let values = key.iter().step_by(2).copied().filter(|_| is_plain).collect();
        Some(Member { values, result: halves.next().unwrap_or_default().to_vec() })
    };
    block.split(Token::is_comma).filter_map(member).collect()
}

/// What a match looks at.
#[derive(Default)]
pub(super) struct Key {
    /// Several for a concatenation.
    fields: Vec<Field>,
    /// A packet without the key's headers fits under no operator.
    pub(super) needs: Vec<Test>,
    pub(super) is_harmless_to_set: bool,
}

impl Key {
    /// None if no key stands here.
    pub(super) fn read(at: &mut Cursor, scope: &Scope) -> Option<Self> {
        let mut key = Self::default();
        loop {
            let (header, name) = match at.value()? {
                name if META.contains(&name) => ("meta", name),
                header => (header, at.value()?),
            };
            let (needs, field) = field(header, name, at)?;
            let is_port_of_bridge =
                matches!(field, Field::InInterface | Field::OutInterface) && scope.is_below_ip();
            key.fields.push(if is_port_of_bridge { Field::Unknown } else { field });
            key.needs.extend(needs);
            key.is_harmless_to_set = HARMLESS.contains(&(header, name));
            if at.take(&["."]).is_none() {
                return Some(key);
            }
        }
    }

    pub(super) fn is_in(&self, members: &[Member]) -> Test {
        if members.iter().any(Member::is_catch_all) {
            return Test::All([].into());
        }
        let (known, odd): (Vec<_>, Vec<_>) =
            members.iter().map(|it| &it.values).partition(|it| it.len() == self.fields.len());
        let mut tests = match *self.fields {
            [field] => vec![field.is_one_of(&known.iter().map(|it| it[0]).collect::<Vec<_>>())],
            _ => {
                let part = |(field, value): (&Field, &&str)| field.is_one_of(&[value]);
                let all = |values: &&Vec<&str>| {
                    Test::All(self.fields.iter().zip(*values).map(part).collect())
                };
                known.iter().map(all).collect()
            }
        };
        tests.extend(odd.first().map(|_| Test::NotUnderstood));
        any(tests)
    }

    /// Reads the rest of a match. None if its end cannot be found.
    pub(super) fn compare<'a>(
        &self,
        at: &mut Cursor<'_, 'a>,
        scope: &Scope<'a>,
        budget: &mut Budget,
    ) -> Option<Result<Test>> {
        let mut mask = if at.take(&["&", "and"]).is_some() { Some(at.list()?) } else { None };
        let mut operator = at.take(&["==", "!=", "!", "<", "<=", ">", ">="]);
        let is_set = at.0.first()?.block().is_some() || at.peek().starts_with('@');
        let test = if is_set {
            let (members, is_unknown) = scope.members_at(at)?;
            if let Err(error) = budget.spend_members(members.len()) {
                return Some(Err(error));
            }
            if is_unknown || mask.is_some() { Test::NotUnderstood } else { self.is_in(&members) }
        } else if let [Field::Bits(bits)] = *self.fields {
            let values = at.list()?;
            if at.take(&["/"]).is_some() {
                mask = Some(at.list()?);
            }
            return Some(Ok(masked(bits, mask, operator, values).unwrap_or(Test::NotUnderstood)));
        } else {
            let mut values = vec![at.value()?];
            while at.take(&["."]).is_some() {
                values.push(at.value()?);
            }
            let bound = operator.take_if(|it| it.starts_with(['<', '>']));
            match (bound, mask) {
                (None, None) => self.is_in(&[Member { values, result: Vec::new() }]),
                (Some(bound), None) => {
                    self.bounded(bound, values[0]).unwrap_or(Test::NotUnderstood)
                }
                (_, Some(_)) => Test::NotUnderstood,
            }
        };
        Some(Ok(match operator {
            None | Some("==") => test,
            Some("!=") => not(test),
            Some(_) => Test::NotUnderstood,
        }))
    }

    fn bounded(&self, operator: &str, value: &str) -> Option<Test> {
        let [field @ (Field::SourcePort | Field::DestinationPort)] = *self.fields else {
            return None;
        };
        let port = *ports(value)?.start();
        let up_to = || field.is_one_of(&[&format!("0-{port}")]);
        let from = || field.is_one_of(&[&format!("{port}-65535")]);
        Some(match operator {
            "<=" => up_to(),
            ">" => not(up_to()),
            ">=" => from(),
            _ => not(from()),
        })
    }
}

fn masked(
    bits: Bits,
    mask: Option<Vec<&str>>,
    operator: Option<&str>,
    values: Vec<&str>,
) -> Option<Test> {
    let value = bits.value(values)?;
    // With neither a mask nor an operator, any one of the flags is enough.
    let asks_for_any = mask.is_none() && bits != Bits::Mark;
    let mask = mask.map_or(Some(u64::MAX), |words| bits.value(words))?;
    Some(match operator {
        None if asks_for_any => bits.test(|own| own & value != 0),
        None | Some("==") => bits.test(|own| own & mask == value),
        Some("!=") => bits.test(|own| own & mask != value),
        Some("!") => bits.test(|own| own & mask & value == 0),
        Some(_) => return None,
    })
}

/// The header that a key needs, and its field. It takes what follows `name` in a longer key.
fn field(header: &str, name: &str, at: &mut Cursor) -> Option<(Option<Test>, Field)> {
    let needs = match header {
        "ip" | "ip6" => Some(family(header == "ip6")),
        "tcp" => Some(Test::Protocol(Protocol::Tcp)),
        "udp" => Some(Test::Protocol(Protocol::Udp)),
        "icmp" | "icmpv6" => Some(icmp(header == "icmpv6")),
        "rt" if ["mtu", "classid", "ipsec"].contains(&name) => None,
        "rt" if ["ip", "ip6", "nexthop"].contains(&name) => return None,
        "meta" | "ct" | "fib" | "th" | "ether" | "vlan" | "arp" => None,
        _ if ABSENT.contains(&header) => Some(never()),
        _ => return None,
    };
    let field = match (header, name) {
        ("ip" | "ip6", "saddr") => Field::Source,
        ("ip" | "ip6", "daddr") => Field::Destination,
        ("tcp" | "udp" | "th", "sport") => Field::SourcePort,
        ("tcp" | "udp" | "th", "dport") => Field::DestinationPort,
        ("ip", "protocol") | ("ip6", "nexthdr") | ("meta", "l4proto") => Field::Protocol,
        ("meta", "nfproto" | "protocol") | ("ether", "type") => Field::Family,
        ("meta", "iif" | "iifname") => Field::InInterface,
        ("meta", "oif" | "oifname") => Field::OutInterface,
        ("meta", "pkttype") => Field::PacketType,
        ("meta" | "ct", "mark") => Field::Bits(Bits::Mark),
        ("ct", "state") => Field::Bits(Bits::State),
        ("ct", "status") => Field::Bits(Bits::Status),
        ("tcp", "flags") => Field::Bits(Bits::TcpFlags),
        ("icmp" | "icmpv6", "type") => Field::IcmpType { ipv6: header == "icmpv6" },
        ("fib", _) => lookup(name, at)?,
        ("ct", "original" | "reply") => {
            at.take(&["ip", "ip6"]);
            at.value().map(|_| Field::Unknown)?
        }
        ("ct", "count") => {
            at.take(&["over"]);
            Field::Unknown
        }
        ("tcp" | "ip", "option") => {
            at.value()?;
            at.take(&["size", "kind", "length", "count"]);
            Field::Unknown
        }
        _ => Field::Unknown,
    };
    Some((needs, field))
}

/// The rest of a key such as `fib saddr . iif oif`.
fn lookup(first: &str, at: &mut Cursor) -> Option<Field> {
    let mut by = vec![first];
    while at.take(&["."]).is_some() {
        by.push(at.value()?);
    }
    by.retain(|&part| part != "mark");
    Some(match (&*by, at.value()?) {
        (["daddr"], "type") => Field::DestinationType,
        (["saddr", "iif"], "oif" | "check") => Field::ReversePath,
        _ => Field::Unknown,
    })
}

impl<'a> Scope<'a> {
    /// The members of the set that stands or is named here, or else none and that they are unknown.
    pub(super) fn members_at(&self, at: &mut Cursor<'_, 'a>) -> Option<(Vec<Member<'a>>, bool)> {
        let token = at.token()?;
        if let Some(block) = token.block() {
            return Some((members(block), false));
        }
        let name = token.word().strip_prefix('@')?;
        let listed = self.sets.get(name).filter(|_| !self.growing.contains(name));
        Some((listed.cloned().unwrap_or_default(), listed.is_none()))
    }
}
