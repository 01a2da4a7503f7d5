//! Limits on a file as a whole, and on products of figures that are each within their own.
//! `docs/reference/limits.md` states them. Each is checked before the work that it bounds.

use std::path::Path;

use toml_parser::Source;
use toml_parser::lexer::TokenKind;
use wireup_protocol::job::Order;

use super::error::{Result, Under, at_most, line_at};
use super::hosts::Totals;
use super::job::{count_pairs, phases};
use super::names::Names;
use super::spec::{HostSpec, Spec};
use crate::model::Schedule;
use crate::model::fabric::Machine;
use crate::model::faults::FaultName;

const MAX_TOKENS: u64 = 1 << 23;
const MAX_DEPTH: u64 = 64;
const MAX_ROUTE_FILES: u64 = 16;
const MAX_CAPTURE_BYTES: u64 = 1 << 30;
const MAX_CONNECTIONS: u64 = 1 << 28;
const MAX_MESSAGES: u64 = 1 << 32;
const MAX_BYTES_AT_ONCE: u64 = 1 << 36;
const MAX_BYTES: u64 = 1 << 42;
const MAX_STRANGERS: u64 = 100_000;
const MAX_STEPS: u64 = 1 << 20;
const MAX_MATCHES: u64 = 1 << 24;

/// A parsed value takes a hundred times the room of its text, and each level takes stack. TOML's
/// reader limits brackets and dotted keys each alone, and together they still overflow the stack.
pub(super) fn of_text(text: &str) -> Result<()> {
    let mut opened_at = Vec::new();
    let mut depth = 0;
    for (tokens, token) in (1..).zip(Source::new(text).lex()) {
        match token.kind() {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                depth += 1;
                opened_at.push(depth);
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = opened_at.pop().map_or(0, |inner| inner - 1);
            }
            TokenKind::Dot => depth += 1,
            TokenKind::Comma | TokenKind::Newline => {
                depth = opened_at.last().copied().unwrap_or(0);
            }
            _ => {}
        }
        at_most(depth, MAX_DEPTH, "levels of nesting")
            .and_then(|()| at_most(tokens, MAX_TOKENS, "words, signs and spaces in the file"))
            .map_err(|error| error.on_line(line_at(text, token.span().start()), text))?;
    }
    Ok(())
}

/// TOML's reader takes numbers that its writer does not. These keys and `seed` can hold one.
pub(super) fn of_numbers(spec: &Spec) -> Result<()> {
    let batch = spec.workload.batch.map_or(0, |batch| batch.get() as u64);
    at_most(batch, i64::MAX as u64, "peers in a batch").under("batch").under("workload")?;
    let links = spec.expect.links.unwrap_or(0) as u64;
    at_most(links, i64::MAX as u64, "links").under("links").under("expect")
}

/// A file counts each time that it is named, since it is read each time.
pub(super) fn of_captures(hosts: &[HostSpec], folder: &Path) -> Result<()> {
    let mut bytes = 0u64;
    for (index, host) in hosts.iter().enumerate() {
        at_most(host.ip_route.len() as u64, MAX_ROUTE_FILES, "files of routes for one host")
            .under("ip_route")
            .under(index)?;
        at_most(host.ruleset.len() as u64, MAX_ROUTE_FILES, "files of firewall rules for one host")
            .under("ruleset")
            .under(index)?;
        for name in host.ip_addr.iter().chain(&host.ip_route).chain(&host.ruleset) {
            bytes = bytes.saturating_add(folder.join(name).metadata().map_or(0, |file| file.len()));
        }
        at_most(bytes, MAX_CAPTURE_BYTES, "bytes of captures").under(index)?;
    }
    Ok(())
}

/// These bind only a simulation, which holds the whole job in one process.
pub(super) fn of_job(spec: &Spec, links_per_rail: u32) -> Result<()> {
    let ranks = Totals::of(&spec.hosts).under("hosts")?.ranks;
    let rails =
        |host: &HostSpec| host.interfaces.iter().filter(|nic| !nic.addrs.is_empty()).count();
    let rails = spec.hosts.iter().filter(|host| host.ranks != Some(0)).map(rails).max();
    let (mut messages, mut bytes) = (0u64, 0u64);
    for (_, phase) in phases(&spec.workload).under("workload")? {
        let pairs = count_pairs(&phase, ranks).under("workload")?;
        let connections = pairs * rails.unwrap_or(0) as u64 * u64::from(links_per_rail);
        at_most(connections, MAX_CONNECTIONS, "connections (pairs times interfaces times links)")
            .under("hosts")?;

        let sizes = || phase.messages.iter().flatten().map(|size| size.0);
        let at_once = if phase.order == Order::InTurn { 1 } else { pairs };
        messages += pairs * sizes().count() as u64;
        bytes = bytes.saturating_add(pairs.saturating_mul(sizes().sum()));
        for (count, limit, what) in [
            (messages, MAX_MESSAGES, "messages (pairs times rounds)"),
            (
                at_once * sizes().max().unwrap_or(0),
                MAX_BYTES_AT_ONCE,
                "bytes at once (pairs times the largest message)",
            ),
            (bytes, MAX_BYTES, "bytes in all messages"),
        ] {
            at_most(count, limit, what).under("messages").under("workload")?;
        }
    }

    let strangers = spec.faults.iter().filter(|fault| fault.kind == FaultName::Stranger);
    let strangers = strangers.map(|fault| u64::from(fault.count.unwrap_or(1))).sum();
    at_most(strangers, MAX_STRANGERS, "strangers in all").under("faults")?;
    let Some(schedule) = &spec.schedule else { return Ok(()) };
    at_most(ranks, Schedule::MAX_RANKS, "ranks for a [schedule]").under("schedule")?;
    at_most((schedule.steps.len() + schedule.repeat.len()) as u64, MAX_STEPS, "steps")
        .under("schedule")
}

/// Each pattern becomes a list of what it matches. One that matches nothing is refused later.
pub(super) fn of_patterns(spec: &Spec, names: &Names, machines: &[Machine]) -> Result<()> {
    let in_segments = spec.network.segments.iter().flatten().flat_map(|(_, members)| members);
    let in_faults = spec
        .faults
        .iter()
        .flat_map(|fault| fault.on.iter().chain(fault.between.iter().flatten().flatten()));
    let patterns = in_segments.map(|on| ("network", on)).chain(in_faults.map(|on| ("faults", on)));
    let mut matches = 0;
    for (table, pattern) in patterns {
        let hosts = names.matching(pattern.split('/').next().unwrap_or_default());
        let interfaces = hosts.map(|host| machines[host.index()].host.interfaces.len());
        matches += interfaces.sum::<usize>() as u64;
        at_most(matches, MAX_MATCHES, "interfaces on the hosts that patterns match")
            .under(table)?;
    }
    Ok(())
}
