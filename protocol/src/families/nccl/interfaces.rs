//! Which interfaces NCCL takes, as `ncclFindInterfaces` and `bootstrapNetInit` do.

use std::net::SocketAddr;

use super::profiles::Quirks;
use crate::endpoint::Endpoint;
use crate::host::{Host, Listed};

pub(super) const INTERFACES: &str = "NCCL_SOCKET_IFNAME";
pub(super) const FAMILY: &str = "NCCL_SOCKET_FAMILY";
pub(super) const ROOT: &str = "NCCL_COMM_ID";
pub(super) const NO_RDMA: &str = "NCCL_IB_DISABLE";
pub(super) const NET: &str = "NCCL_NET";
const MOST_INTERFACES: usize = 16;

/// What a rank listens on.
pub(super) struct Choice<'a> {
    pub(super) bootstrap: Listed<'a>,
    /// For the socket transport. There is one at least.
    pub(super) data: Vec<Listed<'a>>,
    /// Where the root is, if a setting says so.
    pub(super) root: Option<SocketAddr>,
}

pub(super) fn endpoint(host: &Host, listed: &Listed) -> Endpoint {
    Endpoint::on(host, listed.interface, listed.net.addr())
}

/// A value under two characters counts as unset.
pub(super) fn setting<'a>(host: &'a Host, name: &str) -> Option<&'a str> {
    host.variable(name).filter(|value| value.len() > 1)
}

/// The name or address, and the port, of `NAME:PORT` or `[ADDRESS]:PORT`.
pub(super) fn split_root(text: &str) -> Option<(&str, u16)> {
    let (name, port) = text.rsplit_once(':')?;
    let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    Some((bracketed.or((!name.contains(':')).then_some(name))?, port.parse().ok()?))
}

/// Fails with a sentence.
pub(super) fn choose(host: &Host, quirks: Quirks) -> Result<Choice<'_>, String> {
    let root = setting(host, ROOT).map(|text| {
        let (name, port) =
            split_root(text).ok_or_else(|| format!("{ROOT} is {text:?}, and not HOST:PORT"))?;
        let ip = host.resolve(name).first().copied();
        ip.map(|ip| SocketAddr::new(ip, port))
            .ok_or_else(|| format!("{ROOT} names {name}, which does not resolve"))
    });
    let root = root.transpose()?;
    let near_root = root.map(|root| {
        let near = host.listed().find(|it| it.net.contains(&root.ip()));
        near.ok_or_else(|| {
            format!("{ROOT} is at {}, and no interface is in that subnet", root.ip())
        })
    });
    let near_root = near_root.transpose()?;
    let found = find(host, quirks, near_root);
    let none = || match setting(host, INTERFACES) {
        Some(list) => format!("{INTERFACES} is {list}, which matches no usable interface"),
        None => "no interface has a usable address".to_owned(),
    };
    let bootstrap = near_root.or(found.first().copied()).ok_or_else(none)?;
    if has_rdma(host) {
        // The data would take the devices. The bootstrap's interface stands in for them.
        return Ok(Choice { bootstrap, data: vec![bootstrap], root });
    }
    // Which of them NCCL uses follows the PCI topology, so any of the fastest may be used.
    let speed = |it: &Listed| host.interfaces[it.interface].speed;
    let fastest = found.iter().map(speed).max().ok_or_else(none)?;
    Ok(Choice {
        bootstrap,
        data: found.into_iter().filter(|it| speed(it) == fastest).collect(),
        root,
    })
}

pub(super) fn has_rdma(host: &Host) -> bool {
    let is_off = host.variable(NO_RDMA).is_some_and(|value| !["", "0"].contains(&value))
        || host.variable(NET).is_some_and(|net| net.eq_ignore_ascii_case("socket"));
    !is_off && host.interfaces.iter().any(|it| it.rdma.is_some() && it.up && it.carrier)
}

/// The first search that finds anything wins.
fn find<'a>(host: &'a Host, quirks: Quirks, near_root: Option<Listed<'a>>) -> Vec<Listed<'a>> {
    let search = |list| matching(host, quirks, list);
    if let Some(list) = setting(host, INTERFACES) {
        return search(list);
    }
    let usual = if quirks.shuns_virbr { "^docker,lo,virbr" } else { "^docker,lo" };
    let later = [usual, "docker", "lo", "virbr"].into_iter().map(search);
    let mut all = [search("ib"), Vec::from_iter(near_root)].into_iter().chain(later);
    all.find(|found| !found.is_empty()).unwrap_or_default()
}

/// One address of each interface that a list of prefixes takes. `^` inverts the list, and `=` makes
/// its names exact.
fn matching<'a>(host: &'a Host, quirks: Quirks, list: &str) -> Vec<Listed<'a>> {
    let (is_inverted, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    // What follows a colon is read as a port.
    let words =
        list.split(',').filter_map(|word| word.split(':').next()).filter(|it| !it.is_empty());
    let is_listed = |name: &str| {
        words.clone().next().is_none()
            || words
                .clone()
                .any(|word| if is_exact { name == word } else { name.starts_with(word) })
    };
    let mut found: Vec<Listed> = Vec::new();
    for listed in host.listed() {
        let (interface, ip) = (&host.interfaces[listed.interface], listed.net.addr());
        let is_of_family = match host.variable(FAMILY) {
            Some("AF_INET") => ip.is_ipv4(),
            Some("AF_INET6") => ip.is_ipv6(),
            _ => true,
        };
        if found.len() < MOST_INTERFACES
            && (!quirks.needs_carrier || (interface.up && interface.carrier))
            && is_of_family
            && !(ip.is_ipv6() && ip.is_loopback())
            && is_listed(listed.name) != is_inverted
            && found.iter().all(|it| it.name != listed.name)
        {
            found.push(listed);
        }
    }
    found
}
