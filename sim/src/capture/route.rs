//! The output of `ip -j route` and of `ip route`, for either family.

use std::net::IpAddr;

use serde::Deserialize;

use super::{json, value_of};
use crate::scenario::error::{Result, ScenarioError, fail};
use crate::scenario::hosts::destination;
use crate::scenario::spec::RouteSpec;

const REFUSING: [&str; 4] = ["unreachable", "blackhole", "prohibit", "throw"];
const NOT_ROUTES: [&str; 4] = ["local", "broadcast", "multicast", "anycast"];

/// A route under the names of `ip -j route`. The text form is read into the same.
#[derive(Default, Deserialize)]
struct Entry {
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

pub(super) fn parse(text: &str) -> Result<Vec<RouteSpec>> {
    let entries = json(text, "ip -j route").unwrap_or_else(|| parse_text(text))?;
    let in_main_table = |entry: &Entry| {
        entry.table.as_deref().is_none_or(|table| table == "main")
            && !NOT_ROUTES.contains(&entry.kind.as_deref().unwrap_or_default())
    };
    entries.into_iter().filter(in_main_table).map(Entry::into_spec).collect()
}

fn parse_text(text: &str) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let word = |key| value_of(&words, key).map(str::to_owned);
        let bad = |value: &str| {
            ScenarioError::new(
                format!("cannot read `{value}`"),
                "save the output of `ip route` unchanged",
            )
            .on_line(number, text)
        };
        let address = |key| {
            value_of(&words, key).map(|value| value.parse().map_err(|_| bad(value))).transpose()
        };
        let (kind, dst) = match *words {
            ["nexthop", ..] => {
                let hop = NextHop { gateway: address("via")?, dev: word("dev") };
                entries.last_mut().ok_or_else(|| bad("nexthop"))?.nexthops.push(hop);
                continue;
            }
            [kind, dst, ..] if REFUSING.contains(&kind) || NOT_ROUTES.contains(&kind) => {
                (Some(kind.to_owned()), dst)
            }
            [dst, ..] if destination(dst, false).is_ok() => (None, dst),
            [dst, "dev" | "via", ..] => return Err(bad(dst)),
            _ => continue,
        };
        entries.push(Entry {
            kind,
            dst: dst.to_owned(),
            gateway: address("via")?,
            dev: word("dev"),
            prefsrc: address("src")?,
            metric: value_of(&words, "metric")
                .map(|value| value.parse().map_err(|_| bad(value)))
                .transpose()?,
            table: word("table"),
            pref: word("pref"),
            nexthops: Vec::new(),
        });
    }
    if entries.is_empty() && !text.trim().is_empty() {
        return fail("it lists no route", "save the output of `ip -j route` or `ip route`");
    }
    Ok(entries)
}

impl Entry {
    fn into_spec(self) -> Result<RouteSpec> {
        // Of several equal ways, the model takes the first.
        let NextHop { gateway: via, dev } = self
            .nexthops
            .into_iter()
            .next()
            .unwrap_or(NextHop { gateway: self.gateway, dev: self.dev });
        let ipv6 = self.pref.is_some() || via.is_some_and(|via| via.is_ipv6());
        Ok(RouteSpec {
            to: destination(&self.dst, ipv6)?.to_string(),
            via,
            dev,
            src: self.prefsrc,
            metric: self.metric.unwrap_or(0),
            unreachable: REFUSING.contains(&self.kind.as_deref().unwrap_or_default()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_routes() {
        let json = r#"[{"dst":"default","nexthops":[{"gateway":"10.0.0.254","dev":"eth0"},{"gateway":"10.0.0.253","dev":"eth0"}]},
            {"dst":"10.0.0.0/24","dev":"eth0","prefsrc":"10.0.0.1","metric":100},
            {"type":"blackhole","dst":"10.9.0.0/16"},
            {"type":"local","dst":"10.0.0.1","dev":"eth0","table":"local"},
            {"dst":"default","dev":"eth0","metric":1024,"pref":"medium"}]"#;
        let text = "$ ip route\ndefault\n\tnexthop via 10.0.0.254 dev eth0 weight 1\n\tnexthop via 10.0.0.253 dev eth0 weight 1\n\
            10.0.0.0/24 dev eth0 proto kernel scope link src 10.0.0.1 metric 100\nblackhole 10.9.0.0/16\n\
            local 10.0.0.1 dev eth0 table local\ndefault dev eth0 metric 1024 pref medium\n";
        let routes = parse(json).unwrap();
        assert_eq!(routes, parse(text).unwrap());
        assert_eq!(
            routes.iter().map(|route| &*route.to).collect::<Vec<_>>(),
            ["0.0.0.0/0", "10.0.0.0/24", "10.9.0.0/16", "::/0"]
        );
        assert_eq!(routes[0].via, "10.0.0.254".parse().ok());
        assert!(routes[2].unreachable && routes[1].metric == 100);
    }

    #[test]
    fn an_empty_table_is_fine_and_damage_is_not() {
        assert_eq!((parse("[]\n"), parse("")), (Ok(vec![]), Ok(vec![])));
        assert_eq!(parse("default dev eth0\n10.0.0/24 dev eth0").unwrap_err().line(), Some(2));
        assert!(parse("[{\"ifname\":\"lo\"}]").is_err());
    }
}
