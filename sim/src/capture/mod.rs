//! Saved output of `ip`, `ifconfig` and `wireup collect`, turned into what a scenario would say inline.

mod addr;
mod collected;
mod files;
mod ifconfig;
mod json;
mod link;
mod paste;
mod route;
#[cfg(test)]
mod tests;

use std::path::Path;

pub(crate) use self::collected::Extras;
pub(crate) use self::files::{Captured, gather};
use self::link::Link;
pub(crate) use self::link::Source;
use self::paste::{Line, Section};
use crate::scenario::error::{Result, Under, at_most, fail};
use crate::scenario::file::read_text;
use crate::scenario::hosts::{address, destination};
use crate::scenario::spec::{HostSpec, RouteSpec};

const MAX_LINES: u64 = 1 << 22;

/// What one file says about one host.
#[derive(Debug, Default)]
struct Capture {
    /// The host's name, where the text gives it.
    name: Option<String>,
    /// Whether the name is only the number of a task of `srun -l`.
    is_task: bool,
    links: Vec<Link>,
    routes: Vec<RouteSpec>,
    /// Whether it has a routing table, which may be empty.
    has_routes: bool,
    extras: Option<Extras>,
    /// Its first line, which tells what went wrong where there is nothing else.
    first_line: String,
}

impl Capture {
    fn is_empty(&self) -> bool {
        self.links.is_empty() && !self.has_routes
    }
}

/// Replaces a host's `ip_addr` and `ip_route` with the interfaces and routes in those files.
pub(crate) fn import(host: &mut HostSpec, folder: &Path) -> Result<()> {
    let mut links = Vec::new();
    if let Some(name) = host.ip_addr.take() {
        if !host.interfaces.is_empty() {
            return fail("the host has both `ip_addr` and `interfaces`", "keep one of them")
                .under("ip_addr");
        }
        links = read_one(&folder.join(name), Content::Addresses).under("ip_addr")?.links;
    }
    let (mut routes, has_routes) = (Vec::new(), !host.ip_route.is_empty());
    for (index, name) in std::mem::take(&mut host.ip_route).iter().enumerate() {
        let capture =
            read_one(&folder.join(name), Content::Routes).under(index).under("ip_route")?;
        routes.extend(capture.routes);
    }
    host.interfaces.extend(link::interfaces(&links, &routes).under("ip_addr")?);
    if has_routes {
        add_routes(host, routes);
    }
    Ok(())
}

fn add_routes(host: &mut HostSpec, mut routes: Vec<RouteSpec>) {
    if host.implied_routes.replace(false) != Some(false) {
        routes.extend(implied_for_missing_family(host, &routes));
    }
    host.routes.splice(..0, routes);
}

/// What a file is meant to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Addresses,
    Routes,
    Ipv6Routes,
    Any,
}

fn read_one(path: &Path, content: Content) -> Result<Capture> {
    let mut captures = read(path, content)?;
    captures.retain(|capture| !capture.is_empty());
    match <[Capture; 1]>::try_from(captures) {
        Ok([capture]) => Ok(capture),
        Err(captures) => fail(
            format!("{} holds the output of {} hosts", path.display(), captures.len()),
            "give each host a file of its own, or give this one to `wireup explain`",
        ),
    }
}

/// One capture for each host in the file. At least one of them is not empty.
fn read(path: &Path, content: Content) -> Result<Vec<Capture>> {
    let text = read_text(path)?;
    // An empty table is no output from `ip route`, but `[]` from `ip -j route`.
    if text.trim().is_empty()
        && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"))
    {
        let help =
            "the command that was to fill it failed; if `ip` lacks -j, save its text instead";
        return fail(format!("{} is empty", path.display()), help);
    }
    parse(&text, content).map_err(|error| error.in_file(Some(path), ""))
}

fn parse(text: &str, content: Content) -> Result<Vec<Capture>> {
    let text = paste::plain(text);
    at_most(text.lines().count() as u64, MAX_LINES, "lines")?;
    let is_table = matches!(content, Content::Routes | Content::Ipv6Routes);
    if is_table && text.trim().is_empty() {
        return Ok(vec![Capture { has_routes: true, ..Capture::default() }]);
    }
    let captures: Vec<Capture> = paste::sections(&text)?
        .into_iter()
        .map(|section| parse_section(section, content))
        .collect::<Result<_>>()?;
    if is_table && captures.iter().all(|capture| !capture.has_routes) {
        return fail("it lists no route", "save the output of `ip -j route` or `ip route`");
    }
    let lacks = |capture: &Capture| {
        capture.is_empty() || (content == Content::Addresses && capture.links.is_empty())
    };
    if captures.iter().all(lacks) {
        let help = "save the output of `ip -j addr`, `ip addr`, `ip -br addr` or `ifconfig -a`";
        return fail("it lists no interface", help);
    }
    Ok(captures)
}

fn parse_section(section: Section, content: Content) -> Result<Capture> {
    let Section { name, is_task, lines } = section;
    let first_line = lines.first().map(Line::shown).unwrap_or_default();
    let mut capture = Capture { name, is_task, first_line, ..Capture::default() };
    let lines = json::take(&lines, content, &mut capture)?;
    capture.links.extend(addr::parse(&lines)?);
    let routes = route::parse(&lines, content)?;
    capture.has_routes |= !routes.is_empty();
    capture.routes.extend(routes);
    link::check(&capture.links)?;
    Ok(capture)
}

/// A captured table is the whole truth for its family. A family that was not captured still has
/// its on-link routes.
fn implied_for_missing_family(host: &HostSpec, captured: &[RouteSpec]) -> Vec<RouteSpec> {
    let is_captured = |ipv4: bool| {
        captured
            .iter()
            .any(|route| destination(&route.to, false).is_ok_and(|to| to.addr().is_ipv4() == ipv4))
    };
    let mut routes = Vec::new();
    for interface in &host.interfaces {
        for net in interface
            .addrs
            .iter()
            .filter_map(|text| address(text, 0).ok())
            .map(|address| address.net)
        {
            if !net.addr().is_loopback() && !is_captured(net.addr().is_ipv4()) {
                routes.push(RouteSpec {
                    to: net.trunc().to_string(),
                    dev: Some(interface.name.clone()),
                    ..RouteSpec::default()
                });
            }
        }
    }
    routes
}
