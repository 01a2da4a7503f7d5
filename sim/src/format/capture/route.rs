//! The output of `ip route` and `ip nexthop`, as text or JSON, and of `route` and `netstat -r`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;
use wireup_protocol::host::{IpNet, NextHop, Route, RouteKind, Table};

use super::Content;
use super::paste::{Line, Words, is_any};
use crate::format::error::{Result, ScenarioError};
use crate::format::routes::destination;

/// Each type's word, with none for those that carry no packet between two hosts.
const KINDS: [(&str, Option<RouteKind>); 9] = [
    ("unicast", Some(RouteKind::Unicast)),
    ("local", Some(RouteKind::Local)),
    ("unreachable", Some(RouteKind::Unreachable)),
    ("blackhole", Some(RouteKind::Blackhole)),
    ("prohibit", Some(RouteKind::Prohibit)),
    ("throw", Some(RouteKind::Throw)),
    ("broadcast", None),
    ("multicast", None),
    ("anycast", None),
];

/// The routes in one host's output.
#[derive(Debug, Default)]
pub(super) struct Listing {
    /// Whether there is a routing table, which may be empty.
    pub(super) is_present: bool,
    /// Whether the local table was shown, as it is only with all the others.
    pub(super) has_all_tables: bool,
    /// Each with the id of its next hop, if it has nothing else.
    pub(super) routes: Vec<(Route<String>, Option<u32>)>,
    /// The output of `ip nexthop`, by id.
    pub(super) next_hops: BTreeMap<u32, Object>,
}

/// A next hop that routes refer to by its id.
#[derive(Clone, Debug)]
pub(super) enum Object {
    One(NextHop<String>),
    Group(Vec<u32>),
    Blackhole,
}

/// A route or a next hop under the names of `ip -j`. The text forms are read into the same.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    dst: String,
    from: Option<String>,
    tos: Option<String>,
    gateway: Option<IpAddr>,
    /// A gateway of the other family.
    via: Option<Via>,
    dev: Option<String>,
    prefsrc: Option<IpAddr>,
    metric: Option<u32>,
    /// The items of its `metrics`, such as `mtu`.
    metrics: Vec<BTreeMap<String, Value>>,
    table: Option<String>,
    protocol: Option<String>,
    /// Only IPv6 routes have a preference.
    pref: Option<String>,
    nhid: Option<u32>,
    nexthops: Vec<Entry>,
    id: Option<u32>,
    group: Vec<Entry>,
}

#[derive(Deserialize)]
struct Via {
    host: IpAddr,
}

fn is_destination(word: &str) -> bool {
    is_any(word, &["default"]) || word.parse::<IpNet>().is_ok() || word.parse::<IpAddr>().is_ok()
}

fn kind_named(word: &str) -> Option<Option<RouteKind>> {
    KINDS.iter().find(|(name, _)| word.eq_ignore_ascii_case(name)).map(|&(_, kind)| kind)
}

fn is_flags(word: &str) -> bool {
    word.starts_with(['U', 'u', '!']) && word.chars().all(|c| c.is_ascii_alphabetic() || c == '!')
}

/// `route` and `netstat -r` have eight columns or eleven, of which the third is a netmask.
fn is_row(words: &Words) -> bool {
    matches!(words.0.len(), 8 | 11)
        && is_flags(words.0[3])
        && words.0[2].parse::<Ipv4Addr>().is_ok()
}

/// With `-6` they have seven.
fn is_ipv6_row(words: &Words) -> bool {
    words.0.len() == 7 && is_flags(words.0[2]) && words.0[3].parse::<i64>().is_ok()
}

fn is_next_hop_object(words: &Words) -> bool {
    words.is(0, &["id"]) && words.is(2, &["via", "dev", "group", "blackhole", "encap"])
}

pub(super) fn is_route(words: &Words) -> bool {
    // `ip neigh` looks much the same.
    let is_neighbour = words.has("lladdr") || words.has("failed") || words.has("incomplete");
    let leads_somewhere = ["dev", "via", "nhid"].iter().any(|key| words.has(key)) && !is_neighbour;
    match *words.0 {
        [kind, dst, ..] if kind_named(kind).is_some() && is_destination(dst) => true,
        [dst, ..] if leads_somewhere && is_destination(dst) => true,
        _ => is_row(words) || is_ipv6_row(words) || is_next_hop_object(words),
    }
}

pub(super) fn parse(lines: &[Line], content: Content, listing: &mut Listing) -> Result<()> {
    let mut entries: Vec<(Entry, &Line)> = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        let words = line.words();
        let first = words.0[0];
        let has_hops = || lines.get(at + 1).is_some_and(|next| next.words().is(0, &["nexthop"]));
        if is_row(&words) {
            entries.push((row(&words.0, line)?, line));
        } else if is_ipv6_row(&words) {
            entries.push((ipv6_row(&words.0, line)?, line));
        } else if words.is(0, &["nexthop"]) {
            let hop = entry(&words, line)?;
            entries.last_mut().ok_or_else(|| bad("nexthop", line))?.0.nexthops.push(hop);
        } else if is_route(&words) || (is_destination(first) && has_hops()) {
            entries.push((entry(&words, line)?, line));
        } else if is_damaged(&words, content) {
            return Err(bad(if is_destination(first) { line.text } else { first }, line));
        }
    }
    entries.into_iter().try_for_each(|(entry, line)| listing.add(entry, content, line))
}

/// Whether a line that is no route was meant to be one, or the end of one.
fn is_damaged(words: &Words, content: Content) -> bool {
    let first = words.0[0];
    let has_gateway = words.after("via").is_some_and(is_destination);
    let is_command = words.has("add") || words.has("del") || words.has("get");
    let is_neighbour = words.has("lladdr") || words.has("failed") || words.has("incomplete");
    let is_in_table = matches!(content, Content::Routes { .. });
    let goes_on = words.is(1, &["dev", "via"]) && first.contains(['.', ':']);
    let has_route_words = words.has("dev") && (words.has("proto") || words.has("scope"));
    let is_wrapped =
        words.is(0, &["src", "metric", "table", "dev"]) && words.0.len().is_multiple_of(2);
    !is_neighbour
        && !is_command
        && (goes_on
            || (has_gateway && words.has("dev"))
            || has_route_words
            || (is_in_table && (is_wrapped || first.parse::<IpNet>().is_ok())))
}

fn entry(words: &Words, line: &Line) -> Result<Entry> {
    let word = |key| words.after(key).map(str::to_owned);
    let number = |key| words.after(key).map(|word| value::<u32>(word, line)).transpose();
    let has_kind = kind_named(words.0[0]).is_some();
    let mut entry = Entry {
        kind: has_kind.then(|| words.0[0].to_owned()),
        dst: words.0[usize::from(has_kind)].to_owned(),
        from: word("from"),
        tos: word("tos").or_else(|| word("dsfield")),
        dev: word("dev"),
        prefsrc: words.after("src").map(|word| value(word, line)).transpose()?,
        metric: number("metric")?,
        table: word("table"),
        protocol: word("proto"),
        pref: word("pref"),
        nhid: number("nhid")?,
        ..Entry::default()
    };
    match words.after("via") {
        Some(family) if is_any(family, &["inet", "inet6"]) => {
            entry.via = Some(Via { host: value(words.after(family).unwrap_or(family), line)? });
        }
        gateway => entry.gateway = gateway.map(|word| value(word, line)).transpose()?,
    }
    if words.has("mtu") {
        let mtu = number(if words.has("lock") { "lock" } else { "mtu" })?;
        entry.metrics.push([("mtu".to_owned(), mtu.into())].into());
    }
    if is_next_hop_object(words) {
        entry.id = number("id")?;
        // As in `group 1,10/2,20`, where the second numbers are weights.
        for member in words.after("group").into_iter().flat_map(|list| list.split('/')) {
            let id = value(member.split(',').next().unwrap_or(member), line)?;
            entry.group.push(Entry { id: Some(id), ..Entry::default() });
        }
    }
    Ok(entry)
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

/// `route` without `-n` prints names, which say nothing here.
fn numeric<T: FromStr>(word: &str, line: &Line) -> Result<T> {
    word.parse().map_err(|_| {
        let help = "save the output of `ip route` and `ip -6 route`, or of `route` with -n";
        line.error(format!("`{word}` is not an address"), help)
    })
}

fn row(columns: &[&str], line: &Line) -> Result<Entry> {
    let address = |word: &str| match word {
        "default" | "*" | "-" => Ok(IpAddr::from(Ipv4Addr::UNSPECIFIED)),
        word => numeric(word, line),
    };
    let to = IpNet::with_netmask(address(columns[0])?, value(columns[2], line)?);
    let refuses = columns[3].contains('!');
    Ok(Entry {
        kind: refuses.then(|| "unreachable".to_owned()),
        dst: to.map_err(|_| bad(columns[2], line))?.to_string(),
        gateway: Some(address(columns[1])?).filter(|gateway| !gateway.is_unspecified()),
        dev: (!refuses).then(|| columns[7].to_owned()),
        metric: columns[4].parse().ok(),
        ..Entry::default()
    })
}

fn ipv6_row(columns: &[&str], line: &Line) -> Result<Entry> {
    let bare = |word: &str| word.replace(['[', ']'], "");
    let to: IpNet = numeric(&bare(columns[0]), line)?;
    let gateway: IpAddr = numeric(&bare(columns[1]), line)?;
    // It lists the local table too, and the kernel's last resort with a metric of -1.
    let kind = match columns[2] {
        _ if to.addr().is_multicast() || columns[3] == "-1" => "multicast",
        flags if flags.contains('!') => "unreachable",
        flags if flags.contains('n') && to.prefix_len() == 128 => "anycast",
        _ => "unicast",
    };
    Ok(Entry {
        kind: Some(kind.to_owned()),
        dst: to.to_string(),
        gateway: Some(gateway).filter(|gateway| !gateway.is_unspecified()),
        dev: Some(columns[6].to_owned()),
        metric: columns[3].parse().ok(),
        ..Entry::default()
    })
}

/// A table by its number, or by a name from `rt_tables`, which stands for a number of its own.
pub(super) fn table(word: &str) -> Table {
    let known = [Table::LOCAL, Table::MAIN, Table::DEFAULT];
    let named = known.into_iter().find(|table| word.eq_ignore_ascii_case(&table.to_string()));
    let made_up = || xxhash_rust::xxh3::xxh3_64(word.as_bytes()) as u32 | 1 << 31;
    named.unwrap_or_else(|| Table(word.parse().unwrap_or_else(|_| made_up())))
}

impl Entry {
    fn next_hop(&self) -> Option<NextHop<String>> {
        let via = self.gateway.or(self.via.as_ref().map(|via| via.host));
        Some(NextHop::new(via, self.dev.clone()?))
    }
}

impl Listing {
    pub(super) fn add(&mut self, entry: Entry, content: Content, line: &Line) -> Result<()> {
        if let Some(id) = entry.id {
            let object = match (entry.next_hop(), &*entry.group) {
                (Some(hop), []) => Object::One(hop),
                (None, []) => Object::Blackhole,
                (_, group) => Object::Group(group.iter().filter_map(|it| it.id).collect()),
            };
            self.next_hops.insert(id, object);
            return Ok(());
        }
        self.is_present = true;
        let table = entry.table.as_deref().map_or(Table::MAIN, table);
        self.has_all_tables |= table == Table::LOCAL;
        let kind = entry.kind.as_deref().unwrap_or("unicast");
        let kind = kind_named(kind).ok_or_else(|| bad(kind, line))?;
        let has_ipv6_gateway = |entry: &Entry| entry.gateway.is_some_and(|ip| ip.is_ipv6());
        let ipv6 = content == Content::Routes { ipv6: true }
            || entry.pref.is_some()
            || entry.from.as_ref().is_some_and(|from| from.contains(':'))
            || entry.nexthops.iter().chain([&entry]).any(has_ipv6_gateway);
        let net = |text: &str| destination(text, ipv6).map_err(|_| bad(text, line));
        let to = net(&entry.dst)?;
        // The kernel's entries for the host's own addresses say nothing new.
        let is_own_address = table == Table::LOCAL
            && entry
                .protocol
                .as_deref()
                .map_or(to.prefix_len() == to.max_prefix_len(), |it| is_any(it, &["kernel", "2"]));
        // A job's sockets ask for no type of service.
        let Some(kind) = kind.filter(|_| !is_own_address && entry.tos.is_none()) else {
            return Ok(());
        };
        let mut route = Route::new(to, None, None);
        route.kind = kind;
        route.table = table;
        route.source = entry.prefsrc;
        route.metric = entry.metric.unwrap_or(0);
        route.from = entry.from.as_deref().map(net).transpose()?;
        let mtu = entry.metrics.iter().find_map(|metrics| metrics.get("mtu")?.as_u64());
        route.mtu = mtu.and_then(|mtu| u32::try_from(mtu).ok()).filter(|&mtu| mtu >= 68);
        let mut id = None;
        if kind == RouteKind::Unicast {
            route.set_next_hops(
                [&entry].into_iter().chain(&entry.nexthops).filter_map(Entry::next_hop),
            );
            if route.interface.is_none() {
                let lacks = || line.error("the route has no `dev`", "save the whole of each line");
                id = Some(entry.nhid.ok_or_else(lacks)?);
            }
        }
        self.routes.push((route, id));
        Ok(())
    }
}
