//! The parameters that decide whether a job connects, and how Open MPI reads their values.

use std::ops::RangeInclusive;

use super::launcher;
use crate::advisor::{Change, Item, Job, Problem, Values};
use crate::families::ompi::mca::Mca;
use crate::host::IpNet;
use crate::text::list;

pub(super) mod key {
    pub(crate) const PML: &str = "pml";
    pub(crate) const MTL: &str = "mtl";
    pub(crate) const BTL: &str = "btl";
    pub(crate) const REACHABLE: &str = "reachable";
    pub(crate) const INCLUDE: &str = "btl_tcp_if_include";
    pub(crate) const EXCLUDE: &str = "btl_tcp_if_exclude";
    pub(crate) const DISABLE_FAMILY: &str = "btl_tcp_disable_family";
    pub(crate) const LINKS: &str = "btl_tcp_links";
    pub(crate) const PORT_MIN: &str = "btl_tcp_port_min_v4";
    pub(crate) const PORT_RANGE: &str = "btl_tcp_port_range_v4";
    pub(crate) const PORT_MIN_V6: &str = "btl_tcp_port_min_v6";
    pub(crate) const PORT_RANGE_V6: &str = "btl_tcp_port_range_v6";
    pub(crate) const OOB_INCLUDE: &str = "oob_tcp_if_include";
    pub(crate) const OOB_EXCLUDE: &str = "oob_tcp_if_exclude";
    pub(crate) const OOB_PORTS: &str = "oob_tcp_dynamic_ipv4_ports";
    pub(crate) const OOB_STATIC_PORTS: &str = "oob_tcp_static_ipv4_ports";
    pub(crate) const OOB_IPV6_PORTS: &str = "oob_tcp_dynamic_ipv6_ports";
    pub(crate) const OOB_STATIC_IPV6_PORTS: &str = "oob_tcp_static_ipv6_ports";
    pub(crate) const OOB_NO_IPV6: &str = "oob_tcp_disable_ipv6_family";
}

/// Those that this advisor reads, and the simulated ranks do not.
const OWN: [&str; 14] = [
    key::PML,
    key::MTL,
    key::BTL,
    key::REACHABLE,
    key::PORT_RANGE,
    key::PORT_MIN_V6,
    key::PORT_RANGE_V6,
    key::OOB_INCLUDE,
    key::OOB_EXCLUDE,
    key::OOB_PORTS,
    key::OOB_STATIC_PORTS,
    key::OOB_IPV6_PORTS,
    key::OOB_STATIC_IPV6_PORTS,
    key::OOB_NO_IPV6,
];
const DEFAULT_FIRST_PORT: u16 = 1024;

pub(super) fn is_modelled(key: &str) -> bool {
    OWN.contains(&key) || Mca::has_parameter(key)
}

/// A whole number as `int_from_string` in `mca_base_var.c` reads it: in C's notation, and then
/// perhaps `k`, `m` or `g`. Open MPI takes a text without a number for 0, which nobody means.
pub(super) fn integer(text: &str) -> Option<u64> {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    let (radix, text) =
        hex.map_or((if text.starts_with('0') { 8 } else { 10 }, text), |it| (16, it));
    let (digits, rest) =
        text.split_at(text.find(|c: char| !c.is_digit(radix)).unwrap_or(text.len()));
    let unit: u64 = match rest.chars().next().map(|c| c.to_ascii_lowercase()) {
        Some('k') => 1 << 10,
        Some('m') => 1 << 20,
        Some('g') => 1 << 30,
        _ => 1,
    };
    u64::from_str_radix(digits, radix).ok()?.checked_mul(unit)
}

/// A switch as `mca_base_var_enum.c` reads it: a number, or one of a few words.
pub(super) fn is_on(values: &Values, key: &str) -> Result<bool, Problem> {
    match values.get(key).map_or("0", |text| text.trim()) {
        "true" | "t" | "enabled" | "yes" | "y" => Ok(true),
        "false" | "f" | "disabled" | "no" | "n" => Ok(false),
        text => text.parse().map(|number: i64| number != 0).map_err(|_| {
            Problem::new(format!("`{text}` is neither true nor false"), "write 1 or 0")
        }),
    }
}

/// The items of a filter as `split_and_resolve` in `btl_tcp_component.c` reads them. It warns of
/// one that is neither a name nor an IPv4 subnet, and skips it.
pub(super) fn filter<'a>(
    values: &'a Values,
    key: &str,
) -> impl Iterator<Item = Result<Item, &'a str>> + use<'a> {
    let item = |text: &'a str| match text.trim_end_matches('\r').parse() {
        _ if text.starts_with(|c: char| c.is_ascii_alphabetic()) => Ok(Item::Name(text.to_owned())),
        Ok(subnet @ IpNet::V4(_)) => Ok(Item::Subnet(subnet)),
        _ => Err(text),
    };
    items(values, key).map(item)
}

pub(super) fn items<'a>(values: &'a Values, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    values.get(key).into_iter().flat_map(|list| list.split(',')).filter(|item| !item.is_empty())
}

/// The value that gives the simulated ranks the same setting, or none if they have no such.
pub(super) fn for_ranks(values: &Values, key: &str) -> Result<Option<String>, Problem> {
    let value = &values[key];
    let text = match key {
        key::PORT_MIN => first_port(values)?.map(|port| port.to_string()),
        key::PORT_RANGE | key::PORT_MIN_V6 | key::PORT_RANGE_V6 => {
            number(values, key).map(|_| None)?
        }
        key::OOB_NO_IPV6 => is_on(values, key).map(|_| None)?,
        key::OOB_PORTS
        | key::OOB_STATIC_PORTS
        | key::OOB_IPV6_PORTS
        | key::OOB_STATIC_IPV6_PORTS => launcher::first_port(values, key).map(|_| None)?,
        _ if OWN.contains(&key) || !is_modelled(key) => None,
        key::INCLUDE | key::EXCLUDE => Some(list(filter(values, key).flatten()).replace(", ", ",")),
        _ if value.contains(['.', ',']) => Some(value.clone()),
        _ => Some(integer(value).map_or(value.trim().to_owned(), |number| number.to_string())),
    };
    if let Some(text) = &text {
        Mca::default().set(key, text).map_err(|error| Problem::new(error.problem, error.help))?;
    }
    Ok(text)
}

fn number(values: &Values, key: &str) -> Result<Option<u64>, Problem> {
    let read = |value: &String| {
        let problem =
            || Problem::new(format!("`{value}` is not a value for {key}"), "use a whole number");
        integer(value).ok_or_else(problem)
    };
    values.get(key).map(read).transpose()
}

/// None if the kernel picks the ranks' ports. Open MPI replaces a port that is too large.
fn first_port(values: &Values) -> Result<Option<u16>, Problem> {
    let given = number(values, key::PORT_MIN)?.and_then(|port| u16::try_from(port).ok());
    Ok(Some(given.unwrap_or(DEFAULT_FIRST_PORT)).filter(|&port| port != 0))
}

/// The ports that `ranks` ranks of one host take, if the kernel does not pick them. Each takes the
/// first free one, and the launcher has taken its own by then.
pub(super) fn rank_ports(values: &Values, job: &Job, ranks: u32) -> Option<RangeInclusive<u32>> {
    let first = u32::from(first_port(values).ok().flatten()?);
    let last = first + ranks.clamp(1, 1 << 16) - 1;
    let taken = launcher::port(values, false).filter(|_| job.is_launched).map(u32::from);
    Some(first..=last + u32::from(taken.is_some_and(|port| (first..=last).contains(&port))))
}

pub(super) fn ranks_lack_ports(values: &Values, job: &Job) -> bool {
    let range = number(values, key::PORT_RANGE).ok().flatten().unwrap_or(u64::MAX);
    let needed = rank_ports(values, job, job.ranks_per_host);
    needed.is_some_and(|ports| ports.count() as u64 > range) || range == 0
}

/// A rank listens for IPv6 on a socket of its own, and the model has one listener for both.
pub(super) fn ipv6_ports_differ(values: &Values, job: &Job) -> bool {
    let read = |key| number(values, key).ok().flatten();
    let first = |key| read(key).unwrap_or(DEFAULT_FIRST_PORT.into());
    let is_narrow = |range| range <= u64::from(job.ranks_per_host);
    job.has_ipv6
        && read(key::DISABLE_FAMILY) != Some(6)
        && ((job.has_firewall && first(key::PORT_MIN) != first(key::PORT_MIN_V6))
            || (read(key::PORT_RANGE_V6).is_some_and(is_narrow)
                && read(key::PORT_RANGE_V6) != read(key::PORT_RANGE)))
}

pub(super) fn changed(values: &Values, change: Change) -> Values {
    let joined = |items: &[Item]| items.iter().map(Item::to_string).collect::<Vec<_>>().join(",");
    let filters = &[key::INCLUDE, key::EXCLUDE][..];
    let (gone, set) = match change {
        Change::NoFilter => (filters, Vec::new()),
        Change::Include(items) => (filters, vec![(key::INCLUDE, joined(items))]),
        Change::Exclude(items) => {
            let is_loopback = |item: &Item| match item {
                Item::Name(name) => name == "lo",
                Item::Subnet(subnet) => subnet.addr().is_loopback(),
            };
            // Setting the list replaces the default, which holds loopback.
            let lo = (!items.iter().any(is_loopback)).then(|| Item::Name("lo".to_owned()));
            let items: Vec<Item> = lo.into_iter().chain(items.iter().cloned()).collect();
            (filters, vec![(key::EXCLUDE, joined(&items))])
        }
        Change::Ports { ports, ipv6 } => {
            let (first, len) = (ports.start().to_string(), ports.len().to_string());
            let mut set = vec![(key::PORT_MIN, first.clone()), (key::PORT_RANGE, len.clone())];
            if ipv6 {
                set.extend([(key::PORT_MIN_V6, first), (key::PORT_RANGE_V6, len)]);
            }
            (&[][..], set)
        }
        Change::LauncherInclude(items) => {
            let set = (!items.is_empty()).then(|| (key::OOB_INCLUDE, joined(items)));
            (&[key::OOB_INCLUDE, key::OOB_EXCLUDE][..], Vec::from_iter(set))
        }
        Change::LauncherPorts(ports) => {
            let range = format!("{}-{}", ports.start(), ports.end());
            (&[key::OOB_STATIC_PORTS][..], vec![(key::OOB_PORTS, range)])
        }
        Change::LauncherIpv4Only => (&[][..], vec![(key::OOB_NO_IPV6, "1".to_owned())]),
    };
    let mut values = values.clone();
    values.retain(|key, _| !gone.contains(&&**key));
    values.extend(set.into_iter().map(|(key, value)| (key.to_owned(), value)));
    values
}
