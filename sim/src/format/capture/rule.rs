//! The output of `ip rule`, as text or JSON.

use std::ops::RangeInclusive;

use serde_json::{Map, Value};
use wireup_protocol::host::{Rule, RuleAction};

use super::paste::{Line, Words, is_any};
use super::{Content, Reading, route};
use crate::format::error::{Result, at_most};
use crate::format::routes::destination;

const MAX_RULES: u64 = 1 << 16;

pub(super) fn is_rule(words: &Words) -> bool {
    let priority = words.0[0].strip_suffix(':').and_then(|number| number.parse::<u32>().ok());
    priority.is_some()
        && (words.is(1, &["from"]) || (words.is(1, &["not"]) && words.is(2, &["from"])))
}

/// Reads every rule into `reading`, and returns the other lines.
pub(super) fn take<'a>(
    lines: &[Line<'a>],
    content: Content,
    reading: &mut Reading,
) -> Result<Vec<Line<'a>>> {
    let mut others = Vec::new();
    let mut texts = Vec::new();
    for line in lines {
        let words = line.words();
        if is_rule(&words) {
            texts.push(words.0.join(" "));
        } else if words.has("from") && words.has("lookup") && !words.has("add") {
            return Err(
                line.error("this rule is damaged", "save the output of `ip rule` unchanged")
            );
        } else {
            others.push(*line);
        }
    }
    add(&texts, content, reading)?;
    Ok(others)
}

/// The line that `ip rule` prints for an item of `ip -j rule`.
pub(super) fn as_text(item: &Map<String, Value>) -> String {
    let text =
        |key: &str| item.get(key).map(|it| it.as_str().map_or(it.to_string(), str::to_owned));
    let mut line = format!("{}:", text("priority").unwrap_or_default());
    for key in item.keys() {
        let own = text(key).unwrap_or_default();
        let with = |other: &str, between: &str| {
            text(other).map_or(own.clone(), |other| format!("{own}{between}{other}"))
        };
        let words = match &**key {
            "priority" | "srclen" | "dstlen" | "fwmask" | "sport_end" | "dport_end" | "uid_end" => {
                continue;
            }
            "src" => format!("from {}", with("srclen", "/")),
            "dst" => format!("to {}", with("dstlen", "/")),
            "fwmark" => format!("fwmark {}", with("fwmask", "/")),
            "sport_start" => format!("sport {}", with("sport_end", "-")),
            "dport_start" => format!("dport {}", with("dport_end", "-")),
            "uid_start" => format!("uidrange {}", with("uid_end", "-")),
            "table" => format!("lookup {own}"),
            "suppress_prefixlen" => format!("suppress_prefixlength {own}"),
            "action" => own,
            "iif_detached" | "oif_detached" => "[detached]".to_owned(),
            _ if item[key].is_null() => key.clone(),
            _ => format!("{key} {own}"),
        };
        line = format!("{line} {words}");
    }
    line
}

/// Adds the rules of one or more listings. The two families are listed apart and may look alike,
/// so a listing that shows no address is IPv6's only if IPv4's has come.
pub(super) fn add(texts: &[String], content: Content, reading: &mut Reading) -> Result<()> {
    at_most((reading.rules.len() + texts.len()) as u64, MAX_RULES, "routing rules on one host")?;
    let mut rules = Vec::new();
    for text in texts {
        match parse(text) {
            Some(rule) => rules.push(rule),
            None => reading.odd_rules.push(text.chars().take(120).collect()),
        }
    }
    for listing in rules.chunk_by_mut(|a, b| a.priority <= b.priority) {
        let shown = listing.iter().find_map(|rule| rule.from.or(rule.to));
        let ipv6 = shown.map_or_else(
            || content == Content::Rules { ipv6: true } || !reading.rules.is_empty(),
            |net| net.addr().is_ipv6(),
        );
        listing.iter_mut().for_each(|rule| rule.ipv6 = ipv6);
        reading.rules.extend_from_slice(listing);
    }
    Ok(())
}

/// None if a word is not understood.
fn parse(text: &str) -> Option<Rule> {
    let mut words = text.split(' ');
    let mut rule =
        Rule::new(words.next()?.strip_suffix(':')?.parse().ok()?, false, RuleAction::Nop);
    let mut action = None;
    let mut suppress_prefix_length = None;
    let net = |word: &str| {
        if is_any(word, &["all"]) { Some(None) } else { destination(word, false).ok().map(Some) }
    };
    while let Some(key) = words.next() {
        match &*key.to_ascii_lowercase() {
            "not" => rule.not = true,
            "from" => rule.from = net(words.next()?)?,
            "to" => rule.to = net(words.next()?)?,
            "iif" => rule.iif = Some(words.next()?.to_owned()),
            "ipproto" => rule.protocol = Some(protocol(words.next()?)?),
            "sport" => rule.source_ports = Some(ports(words.next()?)?),
            "dport" => rule.destination_ports = Some(ports(words.next()?)?),
            // A mark of 0 under its mask is what every packet of the job has.
            "fwmark" => {
                let mark = words.next()?.split('/').next()?;
                rule.tagged_only |=
                    !mark.trim_start_matches("0x").bytes().all(|digit| digit == b'0');
            }
            "oif" | "tos" | "dsfield" | "dscp" | "tun_id" | "flowlabel" => {
                words.next()?;
                rule.tagged_only = true;
            }
            "l3mdev" => rule.tagged_only = true,
            "lookup" | "table" => match words.next()? {
                "[l3mdev-table]" => rule.tagged_only = true,
                table => action = Some(RuleAction::lookup(route::table(table))),
            },
            "suppress_prefixlength" => suppress_prefix_length = Some(words.next()?.parse().ok()?),
            "goto" => action = Some(RuleAction::Goto(words.next()?.parse().ok()?)),
            "nop" => action = Some(RuleAction::Nop),
            "unreachable" => action = Some(RuleAction::Unreachable),
            "blackhole" => action = Some(RuleAction::Blackhole),
            "prohibit" => action = Some(RuleAction::Prohibit),
            "proto" | "protocol" | "realms" => _ = words.next()?,
            "[detached]" | "[unresolved]" | "unresolved" => {}
            _ => return None,
        }
    }
    rule.action = match action {
        Some(RuleAction::Lookup { table, .. }) => {
            RuleAction::Lookup { table, suppress_prefix_length }
        }
        Some(action) => action,
        None => rule.tagged_only.then_some(RuleAction::Nop)?,
    };
    Some(rule)
}

fn protocol(word: &str) -> Option<u8> {
    let named = [("icmp", 1), ("tcp", 6), ("udp", 17), ("ipv6-icmp", 58), ("sctp", 132)];
    let named = named.into_iter().find(|(name, _)| word.eq_ignore_ascii_case(name));
    named.map(|(_, number)| number).or_else(|| word.trim_start_matches("ipproto-").parse().ok())
}

fn ports(word: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    Some(first.parse().ok()?..=last.parse().ok()?)
}
