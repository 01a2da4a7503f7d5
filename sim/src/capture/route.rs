//! The output of `ip -j route` and `ip route`, for either family, and of `route -n`.

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use serde::Deserialize;
use wireup_protocol::host::IpNet;

use super::Content;
use super::paste::{Line, Words, is_any};
use crate::scenario::error::{Result, ScenarioError};
use crate::scenario::hosts::destination;
use crate::scenario::spec::RouteSpec;

const REFUSING: [&str; 4] = ["unreachable", "blackhole", "prohibit", "throw"];
const NOT_ROUTES: [&str; 4] = ["local", "broadcast", "multicast", "anycast"];

/// A route under the names of `ip -j route`. The text forms are read into the same.
#[derive(Default, Deserialize)]
pub(super) struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    dst: String,
    gateway: Option<IpAddr>,
    dev: Option<String>,
    prefsrc: Option<IpAddr>,
    metric: Option<u32>,
    table: Option<String>,
    /// Only IPv6 routes have a preference.
    pref: Option<String>,
    #[serde(default)]
    nexthops: Vec<NextHop>,
}

#[derive(Deserialize)]
struct NextHop {
    gateway: Option<IpAddr>,
    dev: Option<String>,
}

fn is_destination(word: &str) -> bool {
    is_any(word, &["default"]) || word.parse::<IpNet>().is_ok() || word.parse::<IpAddr>().is_ok()
}

/// `route -n` and `netstat -rn` have eight columns, of which the third is a netmask.
fn is_row(words: &Words) -> bool {
    words.0.len() == 8
        && words.0[2].parse::<Ipv4Addr>().is_ok()
        && words.0[3].starts_with(['U', 'u', '!'])
}

pub(super) fn is_route(words: &Words) -> bool {
    // `ip neigh` looks much the same.
    let leads_somewhere = (words.has("dev") || words.has("via")) && !words.has("lladdr");
    is_row(words) || (leads_somewhere && is_destination(words.0[0]))
}

pub(super) fn parse(lines: &[Line], content: Content) -> Result<Vec<RouteSpec>> {
    let mut entries: Vec<Entry> = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        let words = line.words();
        let word = |key| words.after(key).map(str::to_owned);
        let has_hops = || lines.get(at + 1).is_some_and(|next| next.words().is(0, &["nexthop"]));
        let (kind, dst) = match *words.0 {
            _ if is_row(&words) => {
                entries.push(row(&words.0, line)?);
                continue;
            }
            _ if words.is(0, &["nexthop"]) => {
                let hop = NextHop { gateway: gateway(&words, line)?, dev: word("dev") };
                entries.last_mut().ok_or_else(|| bad("nexthop", line))?.nexthops.push(hop);
                continue;
            }
            [kind, dst, ..]
                if (is_any(kind, &REFUSING) || is_any(kind, &NOT_ROUTES))
                    && is_destination(dst) =>
            {
                (Some(kind.to_owned()), dst)
            }
            [dst, ..] if is_route(&words) || (is_destination(dst) && has_hops()) => (None, dst),
            [dst, ..]
                if words.is(1, &["dev", "via"])
                    && dst.contains(['.', ':'])
                    && !words.has("lladdr") =>
            {
                return Err(bad(dst, line));
            }
            [dst, ..]
                if content != Content::Addresses
                    && content != Content::Any
                    && dst.parse::<IpNet>().is_ok() =>
            {
                return Err(bad(line.text, line));
            }
            _ => continue,
        };
        entries.push(Entry {
            kind,
            dst: dst.to_owned(),
            gateway: gateway(&words, line)?,
            dev: word("dev"),
            prefsrc: words.after("src").map(|word| value(word, line)).transpose()?,
            metric: words.after("metric").map(|word| value(word, line)).transpose()?,
            table: word("table"),
            pref: word("pref"),
            nexthops: Vec::new(),
        });
    }
    entries.into_iter().filter_map(|entry| entry.into_spec(content).transpose()).collect()
}

fn bad(word: &str, line: &Line) -> ScenarioError {
    let word: String = word.chars().take(60).collect();
    line.error(
        format!("cannot read `{word}`"),
        "save the output of `ip route` or `route -n` unchanged",
    )
}

fn value<T: FromStr>(word: &str, line: &Line) -> Result<T> {
    word.parse().map_err(|_| bad(word, line))
}

/// A gateway of the other family is written `via inet6 fe80::1`.
fn gateway(words: &Words, line: &Line) -> Result<Option<IpAddr>> {
    let word = words
        .after("via")
        .map(|word| words.after(word).filter(|_| is_any(word, &["inet6"])).unwrap_or(word));
    word.map(|word| value(word, line)).transpose()
}

fn row(columns: &[&str], line: &Line) -> Result<Entry> {
    let address = |word: &str| match word {
        "default" | "*" | "-" => Ok(IpAddr::from(Ipv4Addr::UNSPECIFIED)),
        word => value(word, line),
    };
    let to = IpNet::with_netmask(address(columns[0])?, value(columns[2], line)?);
    let refuses = columns[3].contains('!');
    Ok(Entry {
        kind: refuses.then(|| REFUSING[0].to_owned()),
        dst: to.map_err(|_| bad(columns[2], line))?.to_string(),
        gateway: Some(address(columns[1])?).filter(|gateway| !gateway.is_unspecified()),
        dev: (!refuses).then(|| columns[7].to_owned()),
        metric: columns[4].parse().ok(),
        ..Entry::default()
    })
}

impl Entry {
    /// None unless it is a route of the main table.
    pub(super) fn into_spec(self, content: Content) -> Result<Option<RouteSpec>> {
        let kind = self.kind.as_deref().unwrap_or_default();
        if self.table.is_some_and(|table| !is_any(&table, &["main"])) || is_any(kind, &NOT_ROUTES) {
            return Ok(None);
        }
        // Of several equal ways, the model takes the first.
        let NextHop { gateway: via, dev } = self
            .nexthops
            .into_iter()
            .next()
            .unwrap_or(NextHop { gateway: self.gateway, dev: self.dev });
        let ipv6 = content == Content::Ipv6Routes
            || self.pref.is_some()
            || via.is_some_and(|via| via.is_ipv6());
        Ok(Some(RouteSpec {
            to: destination(&self.dst.to_lowercase(), ipv6)?.to_string(),
            via,
            dev,
            src: self.prefsrc,
            metric: self.metric.unwrap_or(0),
            unreachable: is_any(kind, &REFUSING),
        }))
    }
}
