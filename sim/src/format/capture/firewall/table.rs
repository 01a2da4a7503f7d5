//! A table as either tool lists it, and how a host's tables become one firewall.

use std::collections::BTreeMap;

use super::untracked::{self, NOTRACK};
use crate::format::error::{Result, ScenarioError, at_most, fail};
use crate::model::fabric::firewall::{Action, Base, Chain, ChainId, Firewall, Hook, Rule, Test};

const MAX_RULES: u64 = 100_000;
const MAX_MEMBERS: u64 = 2_000_000;
const MAX_SHOWN: usize = 200;

#[derive(Debug)]
pub(super) struct Table {
    /// The family and the name, as in `inet filter`.
    pub(super) name: String,
    /// Its jumps count from its first chain.
    pub(super) chains: Vec<Chain>,
    /// How many rules were listed in each chain, even those that do nothing to a packet.
    pub(super) listed: Vec<usize>,
}

/// What has been made of a host's listings so far. A set or a map counts each time it is used.
#[derive(Debug, Default)]
pub(super) struct Budget {
    rules: u64,
    members: u64,
}

impl Budget {
    pub(super) fn spend_rules(&mut self, count: usize) -> Result<()> {
        self.rules += count as u64;
        at_most(self.rules, MAX_RULES, "firewall rules and chains")
    }

    pub(super) fn members(&self) -> usize {
        self.members as usize
    }

    pub(super) fn spend_members(&mut self, count: usize) -> Result<()> {
        self.members += count as u64;
        at_most(self.members, MAX_MEMBERS, "members of the sets that firewall rules use")
    }
}

pub(super) fn rule(tests: Vec<Test>, action: Action, text: &str) -> Rule {
    let end = text.char_indices().nth(MAX_SHOWN).map_or(text.len(), |(at, _)| at);
    Rule { tests, action, text: text[..end].into() }
}

pub(super) fn hook(name: &str) -> Option<Hook> {
    Some(match &*name.to_ascii_lowercase() {
        "prerouting" => Hook::Prerouting,
        "input" => Hook::Input,
        "forward" => Hook::Forward,
        "output" => Hook::Output,
        "postrouting" => Hook::Postrouting,
        _ => return None,
    })
}

impl Table {
    /// Stands for rules that exist and were not listed. `why` is shown as the text of its rule.
    pub(super) fn unlisted(why: &str) -> Self {
        let base = Base { hook: Hook::Input, priority: 0, ipv6: None, nat: false, drops: false };
        let rules = vec![rule(Vec::new(), Action::NotUnderstood, why)];
        let chain = Chain { name: "input".to_owned(), base: Some(base), rules };
        Self { name: String::new(), chains: vec![chain], listed: vec![1] }
    }

    /// What two listings of one table have in common, whichever tool made them.
    pub(super) fn outline(&self) -> BTreeMap<&str, (usize, bool)> {
        let outline = self.chains.iter().zip(&self.listed).map(|(chain, &listed)| {
            (&*chain.name, (listed, chain.base.is_some_and(|base| base.drops)))
        });
        outline.filter(|(_, chain)| *chain != (0, false)).collect()
    }
}

/// Keeps the first of the tables that one tool listed twice.
pub(super) fn without_repeats(tables: Vec<Table>) -> Result<BTreeMap<String, Table>> {
    let mut kept: BTreeMap<String, Table> = BTreeMap::new();
    for table in tables {
        match kept.get(&table.name) {
            Some(first) if first.outline() != table.outline() => {
                let problem = format!("two listings of the firewall table {} disagree", table.name);
                return fail(problem, "keep the newer one");
            }
            Some(_) => {}
            None => drop(kept.insert(table.name.clone(), table)),
        }
    }
    Ok(kept)
}

pub(super) fn join(tables: impl Iterator<Item = Table>) -> Result<Firewall> {
    let mut chains: Vec<Chain> = Vec::new();
    for mut table in tables {
        let first = chains.len() as u32;
        for rule in table.chains.iter_mut().flat_map(|chain| &mut chain.rules) {
            if rule.action != NOTRACK
                && let Action::Jump(ChainId(to)) | Action::Goto(ChainId(to)) = &mut rule.action
            {
                *to += first;
            }
        }
        chains.append(&mut table.chains);
    }
    untracked::apply(&mut chains);
    let names: Vec<String> = chains.iter().map(|chain| chain.name.clone()).collect();
    Firewall::new(chains).map_err(|ChainId(at)| {
        let name = &names[at as usize];
        let problem = format!("the jumps from chain {name} loop, or go more than 16 deep");
        ScenarioError::new(problem, "save the firewall again from the host")
    })
}
