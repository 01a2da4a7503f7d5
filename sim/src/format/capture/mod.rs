//! Saved output of `ip`, `ifconfig` and `wireup collect`, read into one typed capture for each host.
//!
//! `files` finds the files and whose they are, `paste` parts a text into hosts, the readers turn
//! each host's lines into a [`Reading`], and `host` adds a host's readings up.

mod addr;
mod beside;
mod files;
mod firewall;
mod host;
mod ifconfig;
mod json;
mod link;
mod paste;
mod route;
mod rule;
#[cfg(test)]
mod tests;

use std::path::Path;

use wireup_protocol::host::capture::Capture;
use wireup_protocol::host::{Route, Rule};

pub(crate) use self::beside::read_hosts;
pub(crate) use self::files::{Gathered, gather};
pub(crate) use self::host::{Captured, Gap};
use self::link::Link;
pub(crate) use self::link::Source;
pub(crate) use self::paste::plain;
use self::paste::{Line, Section};
use super::describe;
use super::error::{Result, Under, at_most, fail};
use super::file::read_text;
use super::hosts::address;
use super::routes::RuleSpec;
use super::spec::HostSpec;

const MAX_LINES: u64 = 1 << 22;

/// What one file says about one host.
#[derive(Debug, Default)]
struct Reading {
    /// The host's name, where the text gives it.
    name: Option<String>,
    /// Whether it is the output of a task of `srun -l`.
    is_task: bool,
    /// Whether the name is only that task's number.
    is_unnamed: bool,
    collected: Option<Capture>,
    links: Vec<Link>,
    routing: route::Listing,
    rules: Vec<Rule>,
    /// The lines of rules that were not understood.
    odd_rules: Vec<String>,
    firewall: firewall::Listing,
    /// Its first line, which tells what went wrong where there is nothing else.
    first_line: String,
}

impl Reading {
    fn has_interfaces(&self) -> bool {
        self.collected.is_some() || !self.links.is_empty()
    }

    fn has_routes(&self) -> bool {
        self.collected.is_some() || self.routing.is_present
    }

    fn is_empty(&self) -> bool {
        !self.has_interfaces()
            && !self.has_routes()
            && self.routing.next_hops.is_empty()
            && self.rules.is_empty()
            && self.odd_rules.is_empty()
            && !self.firewall.is_present()
    }
}

/// What a file is meant to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Addresses,
    Routes { ipv6: bool },
    Rules { ipv6: bool },
    Firewall { ipv6: bool },
    Any,
}

/// Replaces a host's `ip_addr`, `ip_route` and `ruleset` with what is in those files.
pub(crate) fn import(host: &mut HostSpec, folder: &Path) -> Result<()> {
    import_firewall(host, folder).under("ruleset")?;
    let mut readings = Vec::new();
    if let Some(name) = host.ip_addr.take() {
        if !host.interfaces.is_empty() {
            return fail("the host has both `ip_addr` and `interfaces`", "keep one of them")
                .under("ip_addr");
        }
        readings.push(read_one(&folder.join(name), Content::Addresses).under("ip_addr")?);
    }
    let interfaces = readings.pop();
    for (index, name) in std::mem::take(&mut host.ip_route).iter().enumerate() {
        let reading = read_one(&folder.join(name), Content::Routes { ipv6: false });
        readings.push(reading.under(index).under("ip_route")?);
    }
    let has_routes = !readings.is_empty();
    let routing = host::Routing::of(&mut readings.iter_mut()).under("ip_route")?;
    if let Some(id) = routing.unresolved.first().map(|(id, _)| id) {
        let problem = format!("a route names only the next hop {id}");
        return fail(problem, "add a file with the output of `ip nexthop`").under("ip_route");
    }
    if let Some(reading) = interfaces {
        let (links, source) = host::links(&reading, &routing.routes).under("ip_addr")?;
        for (interface, host_only) in host::interfaces(&links, source) {
            host.interfaces.push(describe::interface(&interface, host_only));
        }
    }
    if !routing.rules.is_empty() {
        host.rules.extend(routing.rules.iter().map(RuleSpec::from));
        host.implied_rules = Some(false);
    }
    if has_routes {
        let mut routes = routing.routes;
        if host.implied_routes.replace(false) != Some(false) {
            let nets = host.interfaces.iter().flat_map(|interface| {
                let nets = interface.addrs.iter().filter_map(|text| address(text, 0).ok());
                nets.map(|address| (&*interface.name, address.net))
            });
            host::imply_missing_family(&mut routes, nets);
        }
        host.routes.splice(..0, routes.into_iter().map(Route::into));
    }
    Ok(())
}

fn import_firewall(host: &mut HostSpec, folder: &Path) -> Result<()> {
    let mut listing = firewall::Listing::default();
    for (index, name) in std::mem::take(&mut host.ruleset).iter().enumerate() {
        let content = Content::Firewall { ipv6: name.contains("ip6tables") };
        listing.append(read_one(&folder.join(name), content).under(index)?.firewall);
    }
    host.firewall.extend(listing.finish()?.iter().flat_map(super::firewall::describe));
    Ok(())
}

fn read_one(path: &Path, content: Content) -> Result<Reading> {
    let mut readings = read(path, &read_text(path)?, content)?;
    readings.retain(|reading| !reading.is_empty());
    match <[Reading; 1]>::try_from(readings) {
        Ok([reading]) => Ok(reading),
        Err(readings) => fail(
            format!("{} holds the output of {} hosts", path.display(), readings.len()),
            "give each host a file of its own, or give this one to `wireup explain`",
        ),
    }
}

/// One reading for each host in the file.
fn read(path: &Path, text: &str, content: Content) -> Result<Vec<Reading>> {
    // An empty table is no output from `ip route`, but `[]` from `ip -j route`.
    if text.trim().is_empty()
        && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"))
    {
        let help =
            "the command that was to fill it failed; if `ip` lacks -j, save its text instead";
        return fail(format!("{} is empty", path.display()), help);
    }
    parse(text, content).map_err(|error| error.in_file(Some(path), ""))
}

fn parse(text: &str, content: Content) -> Result<Vec<Reading>> {
    at_most(text.lines().count() as u64, MAX_LINES, "lines")?;
    let text = paste::plain(text);
    let mut readings: Vec<Reading> = paste::sections(&text)?
        .into_iter()
        .map(|section| parse_section(section, content))
        .collect::<Result<_>>()?;
    match content {
        Content::Routes { .. } if text.trim().is_empty() => readings[0].routing.is_present = true,
        Content::Firewall { .. } if text.trim().is_empty() => readings[0].firewall.note_empty(),
        _ => {}
    }
    let (has_it, problem, help): (fn(&Reading) -> bool, _, _) = match content {
        Content::Routes { .. } => (
            |it| !it.is_empty() && (it.has_routes() || !it.has_interfaces()),
            "it lists no route",
            "save the output of `ip route show table all`",
        ),
        Content::Rules { .. } => (
            |it| !it.rules.is_empty() || !it.odd_rules.is_empty() || it.firewall.is_present(),
            "it lists no routing rule",
            "save the output of `ip rule`",
        ),
        Content::Firewall { .. } => (
            |it| it.firewall.is_present(),
            "it holds no firewall",
            "save the output of `nft list ruleset` or `iptables-save`, run as root",
        ),
        Content::Addresses | Content::Any => (
            if content == Content::Any { |it| !it.is_empty() } else { Reading::has_interfaces },
            "it lists no interface",
            "save the output of `ip -j addr`, `ip addr`, `ip -br addr` or `ifconfig -a`",
        ),
    };
    if readings.iter().any(has_it) { Ok(readings) } else { fail(problem, help) }
}

fn parse_section(section: Section, content: Content) -> Result<Reading> {
    let Section { name, is_task, is_unnamed, lines } = section;
    let first_line = lines.first().map(Line::shown).unwrap_or_default();
    let mut reading = Reading { name, is_task, is_unnamed, first_line, ..Reading::default() };
    reading.firewall.is_of_ip6tables = content == Content::Firewall { ipv6: true };
    // Each of the first three takes its lines away, since they look like others.
    let lines = firewall::take(&lines, &mut reading.firewall)?;
    let lines = json::take(&lines, content, &mut reading)?;
    let lines = rule::take(&lines, content, &mut reading)?;
    reading.links.extend(addr::parse(&lines)?);
    route::parse(&lines, content, &mut reading.routing)?;
    link::check(&reading.links)?;
    Ok(reading)
}
