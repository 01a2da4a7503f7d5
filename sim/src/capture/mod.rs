//! Saved output of `ip addr` and `ip route`, turned into what a scenario would say inline.

mod addr;
mod route;

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::scenario::error::{Result, ScenarioError, Under, fail};
use crate::scenario::file::read_text;
use crate::scenario::hosts::{address, destination};
use crate::scenario::spec::{HostSpec, RouteSpec};

/// Replaces a host's `ip_addr` and `ip_route` with the interfaces and routes in those files.
pub(crate) fn import(host: &mut HostSpec, folder: &Path) -> Result<()> {
    if let Some(name) = host.ip_addr.take() {
        if !host.interfaces.is_empty() {
            return fail("the host has both `ip_addr` and `interfaces`", "keep one of them")
                .under("ip_addr");
        }
        host.interfaces = read(&folder.join(name), addr::parse).under("ip_addr")?;
    }
    if host.ip_route.is_empty() {
        return Ok(());
    }
    let mut routes = Vec::new();
    for (index, name) in std::mem::take(&mut host.ip_route).iter().enumerate() {
        routes.extend(read(&folder.join(name), route::parse).under(index).under("ip_route")?);
    }
    if host.implied_routes.replace(false) != Some(false) {
        routes.extend(implied_for_missing_family(host, &routes));
    }
    host.routes.splice(..0, routes);
    Ok(())
}

fn read<T>(path: &Path, parse: fn(&str) -> Result<T>) -> Result<T> {
    let text = plain(&read_text(path)?);
    // An empty table is no output from `ip route`, but `[]` from `ip -j route`.
    if text.trim().is_empty() && path.extension().is_some_and(|extension| extension == "json") {
        let help =
            "the command that was to fill it failed; if `ip` lacks -j, save its text instead";
        return fail(format!("{} is empty", path.display()), help);
    }
    parse(&text).map_err(|error| error.in_file(Some(path), &text))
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

/// The text without a terminal's colour codes.
fn plain(text: &str) -> String {
    let mut pieces = text.split('\u{1b}');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |plain, piece| {
        plain + piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest)
    })
}

/// The JSON list in `text`, if that is what it holds. A prompt or a title may stand around it.
fn json<T: DeserializeOwned>(text: &str, command: &str) -> Option<Result<Vec<T>>> {
    let opens_list = |(at, _): &(usize, &str)| {
        let before = text[..*at].rsplit('\n').next().unwrap_or_default();
        before.trim().is_empty() && text[at + 1..].trim_start().starts_with(['{', ']'])
    };
    let (start, _) = text.match_indices('[').find(opens_list)?;
    let parsed = serde_json::Deserializer::from_str(&text[start..]).into_iter().next()?;
    Some(parsed.map_err(|error| {
        let line = text[..start].matches('\n').count() + error.line();
        ScenarioError::new(
            format!("this is not the output of `{command}`: {error}"),
            format!("save it again with `{command} > FILE`"),
        )
        .on_line(line, text)
    }))
}

/// The word after `key`.
fn value_of<'a>(words: &[&'a str], key: &str) -> Option<&'a str> {
    words.windows(2).find(|pair| pair[0] == key).map(|pair| pair[1])
}
