//! A host's firewall in a capture: the output of `nft list ruleset`, as text or as JSON, and that
//! of `iptables-save`. `docs/reference/firewalls.md` lists what is understood.
//!
//! Nothing is passed over. A test that is not understood may hold or not, any other statement may
//! do anything, and a line that is no part of such a listing is an error.

mod field;
mod iptables;
mod nft;
mod table;
#[cfg(test)]
mod tests;
mod untracked;

use std::collections::BTreeMap;

use serde_json::Value;
use wireup_protocol::host::capture;

use self::iptables::{Saved, Sets};
use self::table::{Budget, Table};
use super::paste::{Line, Words};
use crate::format::error::Result;
use crate::model::fabric::firewall::Firewall;

const SAVE: &str = "save the output of `nft list ruleset` or `iptables-save` as it is";

/// What a host's files hold of its firewall.
#[derive(Debug, Default)]
pub(super) struct Listing {
    /// Whether it was captured, even if it has no rules.
    is_present: bool,
    /// Whether the file's name says so. The rules of `ip6tables` may look like those of `iptables`.
    pub(super) is_of_ip6tables: bool,
    has_empty_file: bool,
    has_nft: bool,
    tables: Vec<Table>,
    saved: Vec<Saved>,
    sets: Sets,
    /// The first line that tells of each kind of rules.
    hints: BTreeMap<Hint, String>,
    budget: Budget,
}

/// Rules that a line tells of, without listing them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hint {
    /// Those that only `iptables-legacy-save` shows.
    Legacy,
    /// Those that only `nft` shows.
    Nft,
    /// Those of a summary, such as `ufw status` or `iptables -L` prints, or of a command that
    /// had no right to list them.
    Summary,
}

impl Listing {
    pub(super) fn is_present(&self) -> bool {
        self.is_present
    }

    /// A host without rules prints nothing.
    pub(super) fn note_empty(&mut self) {
        self.has_empty_file = true;
        self.is_present = true;
    }

    /// Whether all that shows it is an empty file, which a command that failed leaves too.
    pub(super) fn is_only_an_empty_file(&self) -> bool {
        self.has_empty_file
            && self.tables.is_empty()
            && self.saved.is_empty()
            && self.hints.is_empty()
    }

    /// Takes the output of `nft -j list ruleset`.
    pub(super) fn add_json(&mut self, listing: &Value, line: &Line) -> Result<()> {
        let Some(tables) = nft::json::tables(listing) else {
            return Err(line.error("this is not what `nft -j list ruleset` prints", SAVE));
        };
        self.is_present = true;
        self.has_nft = true;
        for table in &tables {
            let lines: Vec<Line> = table.iter().map(|text| Line { text, ..*line }).collect();
            self.tables.push(nft::read(&lines, &mut self.budget)?.0);
        }
        Ok(())
    }

    /// Takes what `wireup collect` stored. Returns why the rules are not all known, if they are not.
    pub(super) fn add_collected(&mut self, collected: &capture::Firewall) -> Option<String> {
        // Another file of the host makes up for what could not be read.
        let mut unread = collected.unread.clone().filter(|_| !self.is_present);
        self.is_present = true;
        for listing in &collected.listings {
            let texts = [&listing.command].into_iter().chain(&listing.lines).map(|it| it.trim());
            let lines = texts.filter(|text| !text.is_empty()).map(|text| Line { number: 1, text });
            if take(&lines.collect::<Vec<_>>(), self).is_err() {
                unread = Some(format!("the output of `{}` is not understood", listing.command));
            }
        }
        unread
    }

    /// Adds another file of the same host.
    pub(super) fn append(&mut self, mut other: Self) {
        self.is_present |= other.is_present;
        self.has_empty_file |= other.has_empty_file;
        self.has_nft |= other.has_nft;
        self.tables.append(&mut other.tables);
        self.saved.append(&mut other.saved);
        self.sets.0.append(&mut other.sets.0);
        self.hints.append(&mut other.hints);
    }

    /// None if it was not captured.
    pub(super) fn finish(mut self) -> Result<Option<Firewall>> {
        let has_legacy = self.saved.iter().any(|saved| saved.is_legacy);
        self.hints.retain(|hint, _| match hint {
            Hint::Legacy => !has_legacy,
            Hint::Nft => !self.has_nft,
            Hint::Summary => self.tables.is_empty() && self.saved.is_empty(),
        });
        let mut of_nft = table::without_repeats(self.tables)?;
        let mut of_iptables = Vec::new();
        for is_legacy in [false, true] {
            let saved = self.saved.iter().filter(|saved| saved.is_legacy == is_legacy);
            let tables = saved.map(|saved| saved.compile(&self.sets, &mut self.budget));
            of_iptables
                .extend(table::without_repeats(tables.collect::<Result<_>>()?)?.into_values());
        }
        // `nft` lists the tables of iptables too, and shows less of their rules.
        for table in &of_iptables {
            if of_nft.get(&table.name).is_some_and(|same| same.outline() == table.outline()) {
                of_nft.remove(&table.name);
            }
        }
        let unlisted = self.hints.values().map(|line| Table::unlisted(line));
        let firewall = table::join(of_nft.into_values().chain(of_iptables).chain(unlisted))?;
        Ok(self.is_present.then_some(firewall))
    }
}

/// Whether a line begins a part of a firewall.
pub(super) fn opens(words: &Words) -> bool {
    is_nft_table(words)
        || iptables::opens(words)
        || iptables::opens_set(words)
        || hint(words).is_some()
}

fn is_nft_table(words: &Words) -> bool {
    let brace = if words.is(1, &nft::FAMILIES) && !words.is(2, &["{"]) { 3 } else { 2 };
    words.is(0, &["table"]) && words.is(brace, &["{"])
}

fn hint(words: &Words) -> Option<Hint> {
    match *words.0 {
        ["#", "Warning:", "iptables-legacy" | "ip6tables-legacy", "tables", ..] => {
            Some(Hint::Legacy)
        }
        ["#", "Table", .., "'nft'", "tool."] => Some(Hint::Nft),
        ["Chain", _, "(policy", ..] | ["Status:", "active"] | ["icmp-block-inversion:", _] => {
            Some(Hint::Summary)
        }
        [.., "(you", "must", "be", "root)"]
        | [.., "cache", "initialization", "failed:", "Operation", "not", "permitted"] => {
            Some(Hint::Summary)
        }
        _ => None,
    }
}

/// Whether a line outside any table is a rule, or a command that would add rules.
fn is_stray(words: &Words) -> bool {
    match *words.0 {
        ["-A" | "-I", _, option, ..] => option.starts_with(['-', '!']),
        ["add" | "insert", "rule" | "chain" | "element", _, _, ..] | ["chain", _, "{", ..] => true,
        ["include", file] => file.starts_with('"'),
        _ => false,
    }
}

/// Reads every table into `listing`, and returns the lines that are no part of one.
pub(super) fn take<'a>(lines: &[Line<'a>], listing: &mut Listing) -> Result<Vec<Line<'a>>> {
    let mut others = Vec::new();
    // The last command or heading that named a tool.
    let mut tool = if listing.is_of_ip6tables { "ip6tables" } else { "" };
    let mut rest = lines;
    while let [line, ..] = rest {
        let words = line.words();
        let mut count = 1;
        if is_nft_table(&words) {
            let (table, length) = nft::read(rest, &mut listing.budget)?;
            listing.tables.push(table);
            listing.has_nft = true;
            count = length;
        } else if iptables::opens(&words) {
            let (mut saved, length) =
                Saved::read(rest, tool.contains("ip6tables"), &mut listing.budget)?;
            saved.is_legacy = is_legacy(tool);
            listing.saved.push(saved);
            count = length;
        } else if let Some(hint) = hint(&words) {
            listing.hints.entry(hint).or_insert_with(|| line.shown());
        } else if is_stray(&words) {
            return Err(line.error("this firewall rule is in no table", SAVE));
        } else if !listing.sets.take(&words) {
            if line.text.contains("iptables") || line.text.contains("ip6tables") {
                tool = line.text;
            }
            others.push(*line);
            rest = &rest[1..];
            continue;
        }
        listing.is_present = true;
        rest = &rest[count..];
    }
    Ok(others)
}

/// The heading of `iptables-save` names the kernel's newer tables, and is silent on the older.
fn is_legacy(tool: &str) -> bool {
    tool.contains("-legacy")
        || (tool.contains("Generated by") && !tool.contains("nf_tables") && !tool.contains("-nft-"))
}
