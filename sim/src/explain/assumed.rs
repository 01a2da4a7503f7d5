//! What the captures do not show: what is taken instead, and what is left in doubt.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use wireup_protocol::advisor::Software;
use wireup_protocol::host::capture::Link;
use wireup_protocol::host::{Address, IpNet, Table};
use wireup_protocol::text::{count, some_of};

use super::Question;
use super::cluster::{Cluster, addresses};
use super::notes::{Notes, quoted};
use crate::format::capture::{Captured, Gap, Source};
use crate::model::fabric::HostId;
use crate::model::interface_kind::InterfaceKind;

/// What holds for a scenario too.
pub(super) fn of_cluster(cluster: &Cluster, question: &Question, notes: &mut Notes) {
    let most = cluster.job.ranks_per_host;
    let is_stated = most > 1 || question.ranks_per_host.is_some() || !question.command.is_empty();
    let is_even = cluster.hosts.iter().all(|&host| cluster.ranks_on(host) == most);
    notes.assume(format!(
        "The job has {}, {}{most} on {}, and all talk to all{}.",
        count(cluster.ranks, "rank"),
        if is_even { "" } else { "up to " },
        if cluster.job.spans_hosts { "each host" } else { "one host" },
        if is_stated { "" } else { "; --ranks-per-host sets that" },
    ));
    if let ([only], Some(_)) = (&*cluster.hosts, &cluster.written) {
        notes.warn(format!(
            "there is only one host, {}, so two ranks on it were simulated as if they had no shared memory",
            cluster.name(*only)
        ));
    }
    for &host in &cluster.hosts {
        let all = cluster.machine(host).host.interfaces.iter().flat_map(|it| &it.addresses);
        if let Some(address) = all.into_iter().find(|address| address.dad_failed) {
            let (ip, name) = (address.net.addr(), cluster.name(host));
            notes.warn(format!(
                "{ip} on {name} failed duplicate address detection, so {name} cannot use it"
            ));
            break;
        }
    }
}

pub(super) fn of_captures(cluster: &Cluster, captured: &[Captured], notes: &mut Notes) {
    let taking_part = cluster.hosts.iter().chain(&cluster.head);
    let names: BTreeSet<&str> = taking_part.map(|&host| cluster.name(host)).collect();
    let captured: Vec<&Captured> =
        captured.iter().filter(|it| names.contains(&*it.capture.host)).collect();
    unseen(&captured, notes);
    if cluster.job.spans_hosts {
        gaps(cluster, &captured, notes);
        unread_firewalls(&captured, notes);
        cut_tables(&captured, notes);
        let are_guests = guests(cluster, &captured, notes);
        if !are_guests {
            twins(cluster, notes);
        }
    }
}

/// What each kind of capture leaves out.
fn unseen(captured: &[&Captured], notes: &mut Notes) {
    let is_self_assigned =
        |it: &Address| matches!(it.net.addr(), IpAddr::V4(ip) if ip.is_link_local());
    let leads_to_bmc = |link: &&Link| {
        InterfaceKind::of(&link.name) == InterfaceKind::Usb
            && link.addresses.iter().any(is_self_assigned)
    };
    let links = captured.iter().flat_map(|host| &host.capture.interfaces);
    let enclosed: BTreeSet<&str> = links.filter(leads_to_bmc).map(|link| &*link.name).collect();
    if !enclosed.is_empty() {
        let names = some_of(enclosed);
        notes.assume(format!(
            "A USB link with a 169.254 address ({names}) leads only to the host's own BMC."
        ));
    }
    let mut assume = |lacks: fn(&Captured) -> bool, what: &str| {
        let hosts: Vec<&str> =
            captured.iter().filter(|host| lacks(host)).map(|host| &*host.capture.host).collect();
        match hosts.len() {
            0 => {}
            all if all == captured.len() => notes.assume(format!("{what}.")),
            _ => notes.assume(format!("{what} ({}).", some_of(hosts))),
        }
    };
    assume(
        |host| host.firewall.is_none(),
        "No firewall was captured, so there is none, and no NAT",
    );
    assume(
        |host| host.has_empty_firewall_file,
        "An empty file of firewall rules means that there are none, and not that its command failed for lack of root",
    );
    assume(
        |host| !host.has_routes,
        "No routes were captured, so a host reaches only its own subnets",
    );
    assume(
        |host| host.source != Source::Collect,
        "Links run at 10 Gb/s and rp_filter is off; `wireup collect` records both",
    );
    assume(
        |host| host.source == Source::Ifconfig,
        "Interfaces are in the order shown, though `ifconfig` sorts them by name and the job goes by the order of `ip addr`",
    );
    assume(
        |host| host.source == Source::Brief,
        "The MTU is 1500, no address has a label, and DOWN means no carrier unless the routes show otherwise, since the short forms of `ip addr` do not say",
    );
}

/// Routing that the captures tell of and do not show. The first gap that could matter is a doubt.
fn gaps(cluster: &Cluster, captured: &[&Captured], notes: &mut Notes) {
    let all = cluster.hosts.iter().flat_map(|&host| addresses(&cluster.machine(host).host));
    let all: BTreeSet<IpAddr> = all.collect();
    let leads_to_a_host = |to: &IpNet| all.range(to.network()..=to.broadcast()).next().is_some();
    let doubt = |host: &&Captured| {
        let name = &host.capture.host;
        let on_host = |command: &str| format!("ssh {} {command}", quoted(name));
        let found = host.gaps.iter().find_map(|gap| match gap {
            Gap::Rules { to } if leads_to_a_host(to) => Some((
                format!("{name} has a route to {to} in another table than the main one, and the rules that choose a table were not captured."),
                on_host(if to.addr().is_ipv6() { "ip -6 rule" } else { "ip rule" }),
            )),
            Gap::NextHop { to } if leads_to_a_host(to) => Some((
                format!("The route to {to} on {name} gives only the id of its next hop."),
                on_host("ip nexthop"),
            )),
            Gap::Rules { .. } | Gap::NextHop { .. } => None,
            Gap::Tables => Some((
                format!("{name} has routing tables besides the main one, which were not captured."),
                on_host("'ip route show table all; ip rule'"),
            )),
            Gap::OddRule(rule) => Some((
                format!("{name} has a routing rule that is not understood: {rule}."),
                on_host("ip route get PEER"),
            )),
            Gap::Vrf(interface) => Some((
                format!("{name}/{interface} belongs to a VRF, which is not modelled."),
                on_host("ip route get PEER"),
            )),
        });
        // Nobody could log in to such a host if it had no route.
        let is_point = |net: IpNet| net.prefix_len() == net.max_prefix_len();
        let nets = host.capture.interfaces.iter().flat_map(|link| &link.addresses).map(|it| it.net);
        let has_no_subnet =
            nets.filter(|net| all.contains(&net.addr())).map(is_point).min() == Some(true);
        found.or_else(|| {
            let reason = format!("{name} has an address but no subnet, so it must have routes, which were not captured.");
            (!host.has_routes && has_no_subnet).then(|| (reason, on_host("ip route show table all")))
        })
    };
    if let Some((reason, command)) = captured.iter().find_map(doubt) {
        notes.doubt_both_ways(reason, command);
    }
}

/// Rules that nobody has seen may stop a job that would otherwise connect.
fn unread_firewalls(captured: &[&Captured], notes: &mut Notes) {
    let unread =
        || captured.iter().filter_map(|it| Some((&it.capture.host, it.unread_firewall.as_ref()?)));
    let Some((first, why)) = unread().next() else { return };
    let hosts = some_of(unread().map(|(host, _)| host));
    notes.doubt(
        format!("The firewall of {hosts} could not be read: {why}. Run `wireup collect` as root, or save each host's rules beside its capture as HOST.nft.txt. An empty file says that it has none."),
        format!("ssh {} sudo nft list ruleset", quoted(first)),
    );
}

/// Says which verdict is that of the release on the hosts.
pub(super) fn of_releases(advisor: &dyn Software, captured: &[Captured], notes: &mut Notes) {
    let software = advisor.software();
    let mut hosts: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for Captured { capture, .. } in captured {
        for own in capture.installed.iter().filter(|it| it.software == software) {
            hosts.entry(&own.release).or_default().push(&capture.host);
        }
    }
    let Some(release) = hosts.keys().next() else { return };
    match advisor.version_of(release) {
        _ if hosts.len() > 1 => {
            let each = hosts.iter().map(|(release, hosts)| format!("{release} on {}", some_of(hosts)));
            let each = each.collect::<Vec<_>>().join("; ");
            notes.caveat(format!("The hosts have different releases of {software} in their PATH, and a job needs the same on all: {each}."));
        }
        Some(version) => notes.assume(format!(
            "The PATH had {software} {release}. If the job uses that, `--profile {}` is the verdict that counts.",
            version.profile
        )),
        None => notes.caveat(format!("The PATH had {software} {release}, which no profile stands for.")),
    }
}

/// An IPv4 subnet comes with a route, so a table without any was most likely filtered.
fn cut_tables(captured: &[&Captured], notes: &mut Notes) {
    let is_cut = |host: &&&Captured| {
        let main = host.capture.routes.iter().filter(|route| route.table == Table::MAIN);
        let lengths = main.filter(|it| it.to.addr().is_ipv4()).map(|it| it.to.prefix_len());
        let mut nets = host.capture.interfaces.iter().flat_map(|it| &it.addresses).map(|it| it.net);
        lengths.max() == Some(0)
            && nets.any(|net| {
                net.addr().is_ipv4() && !net.addr().is_loopback() && net.prefix_len() < 32
            })
    };
    let hosts = some_of(captured.iter().filter(is_cut).map(|host| &host.capture.host));
    if !hosts.is_empty() {
        notes.warn(format!("only a default route was captured on {hosts}, so even neighbours are reached through it; save the whole of `ip route`"));
    }
}

/// Says of an address if it is one that a hypervisor or Docker gives its guests by default. Each
/// machine has such a network of its own, behind a NAT.
fn guest_network(link: &Link, net: IpNet) -> Option<&'static str> {
    let IpNet::V4(net) = net else { return None };
    let is_gateway = net.addr().octets()[3] == 1;
    match (net.network().octets(), net.prefix_len()) {
        ([10, 0, 2, 0], 24) if net.addr() == Ipv4Addr::new(10, 0, 2, 15) => {
            Some("what VirtualBox and QEMU give every guest, each behind a NAT of its own")
        }
        ([192, 168, 122, 0], 24) if !is_gateway => {
            Some("in libvirt's default network, which joins only the guests of one hypervisor")
        }
        ([172, 17, 0, 0], 16) if !is_gateway && link.kind.as_deref() == Some("veth") => {
            Some("on Docker's default bridge, which joins only the containers of one machine")
        }
        _ => None,
    }
}

/// Notes the addresses of guests. Returns whether there is any.
fn guests(cluster: &Cluster, captured: &[&Captured], notes: &mut Notes) -> bool {
    for host in captured {
        let name = &host.capture.host;
        for link in &host.capture.interfaces {
            for net in link.addresses.iter().map(|address| address.net) {
                let Some(what) = guest_network(link, net) else { continue };
                let mut others = cluster.hosts.iter().map(|&other| cluster.name(other));
                let other =
                    others.find(|other| other != name).filter(|it| !cluster.made_up.contains(*it));
                let command =
                    format!("ssh {} ping -c 1 {}", other.map_or("PEER".into(), quoted), net.addr());
                let sentence = format!("{} on {name}/{} is {what}", net.addr(), link.name);
                notes.guests.entry(net.addr()).or_insert((sentence, command));
            }
        }
    }
    let first = notes.guests.values().next().map(|(sentence, _)| sentence.clone());
    first.map(|sentence| notes.warn(sentence)).is_some()
}

/// Hosts without an address of their own may be captures of one host.
fn twins(cluster: &Cluster, notes: &mut Notes) {
    let is_all_shared = |&host: &HostId| {
        addresses(&cluster.machine(host).host).all(|ip| cluster.shared.contains_key(&ip))
    };
    if let Some(holders) = cluster.shared.values().find(|holders| holders.iter().all(is_all_shared))
    {
        let names = some_of(holders.iter().map(|&host| cluster.name(host)));
        notes.warn(format!(
            "{names} have no address of their own; check that they are not captures of one host"
        ));
    }
}
