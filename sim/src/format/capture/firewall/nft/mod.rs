//! A table of nftables: its sets, maps and chains.

pub(super) mod json;
mod matches;
mod rule;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};

use self::matches::Member;
use self::tokens::{Token, statements, text_of};
use super::SAVE;
use super::field::{Field, not};
use super::table::{self, Budget, Table};
use crate::format::capture::paste::Line;
use crate::format::error::Result;
use crate::model::fabric::firewall::{Action, Base, Chain, ChainId, Hook, Test};

pub(super) const FAMILIES: [&str; 6] = ["ip", "ip6", "inet", "arp", "bridge", "netdev"];
/// What a table may hold that acts only through a rule.
const OBJECTS: [&str; 9] =
    ["counter", "quota", "limit", "ct", "flowtable", "secmark", "synproxy", "meter", "comment"];
const PRIORITIES: [(&str, i32); 7] = [
    ("raw", -300),
    ("mangle", -150),
    ("dstnat", -100),
    ("filter", 0),
    ("security", 50),
    ("srcnat", 100),
    ("out", 100),
];

/// What the rules of one table may name.
#[derive(Default)]
struct Scope<'a> {
    family: &'a str,
    chains: BTreeMap<&'a str, ChainId>,
    /// Maps too.
    sets: BTreeMap<&'a str, Vec<Member<'a>>>,
    /// The sets to which rules add.
    growing: BTreeSet<&'a str>,
}

impl Scope<'_> {
    /// Whether its chains see frames, of which the model knows only some.
    fn is_below_ip(&self) -> bool {
        matches!(self.family, "arp" | "bridge")
    }
}

/// The table that begins in the first line, and the number of its lines.
pub(super) fn read(lines: &[Line], budget: &mut Budget) -> Result<(Table, usize)> {
    let (heading, count) = tokens::read(lines)?;
    let mut all = statements(&heading);
    let (family, name, body) = match all.next().unwrap_or_default() {
        [_, family, name, body, ..] if FAMILIES.contains(&family.word()) => {
            (family.word(), name.value(), body.block())
        }
        [_, name, body, ..] => ("ip", name.value(), body.block()),
        _ => ("", None, None),
    };
    let is_alone = heading.iter().filter(|token| token.block().is_some()).count() == 1;
    let (Some(name), Some(body), true) = (name, body, is_alone) else {
        return Err(lines[0].error("this is not how `nft` begins a table", SAVE));
    };
    let mut scope = Scope { family, ..Scope::default() };
    let mut chains = Vec::new();
    let mut flags = Vec::new();
    for statement in statements(body) {
        let named =
            statement.get(1).and_then(Token::value).zip(statement.get(2).and_then(Token::block));
        match (statement[0].word(), named) {
            ("chain", Some((name, block))) if !scope.chains.contains_key(name) => {
                budget.spend_rules(1)?;
                scope.chains.insert(name, ChainId(chains.len() as u32));
                scope.growing.extend(grown_by(block));
                chains.push((name, block));
            }
            ("set" | "map", Some((name, block))) => drop(scope.sets.insert(name, members(block))),
            ("flags", _) => flags.extend(statement[1..].iter().filter_map(Token::value)),
            (word, _) if OBJECTS.contains(&word) => {}
            _ => return Err(statement[0].line.error("this is no part of a table of `nft`", SAVE)),
        }
    }
    let mut table = Table { name: format!("{family} {name}"), chains: vec![], listed: vec![] };
    // The JSON of release 1.0.6 garbles `dormant`.
    let may_sleep = flags.iter().any(|flag| !["owner", "persist"].contains(flag));
    for (name, block) in chains {
        let name = format!("{} {name}", table.name);
        let (mut chain, listed) = chain(name, block, may_sleep, &scope, budget)?;
        chain.base = chain.base.filter(|_| !flags.contains(&"dormant"));
        table.chains.push(chain);
        table.listed.push(listed);
    }
    Ok((table, count))
}

fn members<'a>(set: &[Token<'a>]) -> Vec<Member<'a>> {
    let elements = statements(set).filter(|statement| statement[0].word() == "elements");
    elements.flatten().filter_map(Token::block).flat_map(matches::members).collect()
}

fn grown_by<'a>(chain: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    let additions =
        chain.windows(2).filter(|pair| ["add", "update", "delete"].contains(&pair[0].word()));
    additions.filter_map(|pair| pair[1].word().strip_prefix('@'))
}

/// Also tells how many rules were listed.
fn chain(
    name: String,
    block: &[Token],
    may_sleep: bool,
    scope: &Scope,
    budget: &mut Budget,
) -> Result<(Chain, usize)> {
    let mut chain = Chain { name, base: None, rules: Vec::new() };
    let mut drops = false;
    let mut listed = 0;
    for statement in statements(block) {
        let unknown = || statement[0].line.error("this is not how `nft` hooks a chain", SAVE);
        match (statement[0].word(), statement.get(1).map_or("", Token::word)) {
            ("type", _) => {
                let (base, devices) = base(statement, scope.family).ok_or_else(unknown)?;
                let is_unsure = may_sleep || scope.is_below_ip();
                let passes_by =
                    devices.map(not).into_iter().chain(is_unsure.then_some(Test::NotUnderstood));
                let text = text_of(statement);
                chain
                    .rules
                    .splice(..0, passes_by.map(|it| table::rule(vec![it], Action::Accept, &text)));
                chain.base = Some(base);
            }
            ("policy", policy @ ("accept" | "drop")) => drops = policy == "drop",
            ("policy", _) => return Err(unknown()),
            ("comment", _) | ("flags", "offload") => {}
            _ => {
                listed += 1;
                chain.rules.extend(rule::read(statement, scope, budget)?);
            }
        }
    }
    chain.base = chain.base.map(|base| Base { drops, ..base });
    Ok((chain, listed))
}

/// Reads `type filter hook input priority filter + 10`. The test is for a chain's own devices.
fn base(statement: &[Token], family: &str) -> Option<(Base, Option<Test>)> {
    let after =
        |word| statement.iter().position(|it| it.word() == word).map(|at| &statement[at + 1..]);
    let words: Vec<&str> =
        after("priority")?.iter().map(Token::word).take_while(|&it| it != "#").collect();
    let number = |word: &str| {
        PRIORITIES.iter().find(|known| known.0 == word).map(|known| known.1).or(word.parse().ok())
    };
    let priority = match *words {
        [one] => number(one)?,
        [name, "+", more] => number(name)?.checked_add(number(more)?)?,
        [name, "-", less] => number(name)?.checked_sub(number(less)?)?,
        _ => return None,
    };
    let listed = match after("device") {
        Some(rest) => rest.get(..1)?,
        None => after("devices").and_then(|rest| rest.get(1)?.block()).unwrap_or_default(),
    };
    let names: Vec<&str> = listed.iter().filter_map(Token::value).collect();
    let (hook, priority, devices) = match after("hook")?.first()?.word() {
        "ingress" => (Hook::Prerouting, i32::MIN, Some(Field::InInterface.is_one_of(&names))),
        "egress" => (Hook::Postrouting, i32::MAX, Some(Field::OutInterface.is_one_of(&names))),
        name => (table::hook(name)?, priority, None),
    };
    let ipv6 = match family {
        "ip" | "arp" => Some(false),
        "ip6" => Some(true),
        _ => None,
    };
    let nat = statement[1].word() == "nat";
    Some((Base { hook, priority, ipv6, nat, drops: false }, devices))
}
