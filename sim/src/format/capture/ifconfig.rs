//! The output of `ifconfig`, in today's layout and in that of BusyBox and net-tools 1.60.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use wireup_protocol::host::IpNet;

use super::addr::{HELP, flags, mtu};
use super::link::{Link, Source};
use super::paste::{Line, Words, starts_with};
use crate::format::error::Result;

/// The interface that `eth0: flags=4163<UP>` or `eth0  Link encap:Ethernet` begins.
pub(super) fn name<'a>(words: &Words<'a>) -> Option<&'a str> {
    match *words.0 {
        [name, flags, ..] if starts_with(flags, "flags=") => name.strip_suffix(':'),
        [name, _, encap, ..] if words.is(1, &["link"]) && starts_with(encap, "encap:") => {
            Some(name)
        }
        _ => None,
    }
}

pub(super) fn link(name: &str, words: &Words, line: &Line) -> Result<Link> {
    let mut link = Link::new(name, Source::Ifconfig);
    link.address = words.after("hwaddr").map(str::to_owned);
    if !words.is(1, &["link"]) {
        link.flags = flags(words.0[1], line)?;
        if link.has("SIMPLEX") || link.has("SMART") {
            let help = "only Linux's routing is modelled, so capture the hosts that run the job";
            return Err(line.error("this is the `ifconfig` of macOS or a BSD", help));
        }
        link.mtu = words.after("mtu").map(|value| mtu(value, line)).transpose()?;
    }
    Ok(link)
}

/// Reads one of the lines below an interface's first.
pub(super) fn detail(link: &mut Link, words: &Words, line: &Line) -> Result<()> {
    let bad =
        |problem: &str| line.error(problem, "save the output of `LC_ALL=C ifconfig -a` unchanged");
    if words.is(0, &["inet"]) {
        let net = ipv4(words).ok_or_else(|| bad("cannot read the address and its netmask"))?;
        let label = link.ifname.clone();
        link.add(net, Some(&label));
    } else if words.is(0, &["inet6"]) {
        link.add(
            ipv6(words).ok_or_else(|| bad("cannot read the address and its prefix length"))?,
            None,
        );
    } else if let Some(value) = tagged(words, "mtu:") {
        link.mtu = Some(mtu(value, line)?);
        link.flags = words.0.iter().map(|&word| word.to_owned()).collect();
    } else if words.0.iter().take(2).any(|word| starts_with(word, "inet")) {
        return Err(bad("cannot read the address"));
    } else if words.0.iter().any(|word| starts_with(word, "flags=")) {
        return Err(line.error("the first line of this interface is damaged", HELP));
    }
    Ok(())
}

/// The rest of a word such as `Mask:255.0.0.0`.
fn tagged<'a>(words: &Words<'a>, tag: &str) -> Option<&'a str> {
    words.0.iter().find(|word| starts_with(word, tag)).map(|word| &word[tag.len()..])
}

fn ipv4(words: &Words) -> Option<IpNet> {
    let ip: Ipv4Addr = words.0.get(1)?.rsplit(':').next()?.parse().ok()?;
    let mask = words.after("netmask").or_else(|| tagged(words, "mask:"))?;
    let mask = match mask.strip_prefix("0x") {
        Some(hex) => Ipv4Addr::from_bits(u32::from_str_radix(hex, 16).ok()?),
        None => mask.parse().ok()?,
    };
    IpNet::with_netmask(ip.into(), mask.into()).ok()
}

fn ipv6(words: &Words) -> Option<IpNet> {
    match words.after("prefixlen") {
        Some(length) => {
            let ip: IpAddr = words.0.get(1)?.split('%').next()?.parse().ok()?;
            IpNet::new(ip, length.parse().ok()?).ok()
        }
        None => words.0.iter().find_map(|word| word.parse().ok()),
    }
}

/// `ifconfig` shows `eth0:1` as an interface of its own, and loopback among the others.
pub(super) fn join_aliases(links: Vec<Link>) -> Vec<Link> {
    let mut joined: Vec<Link> = Vec::new();
    let mut places: BTreeMap<String, usize> = BTreeMap::new();
    for mut link in links {
        let parent = link.ifname.split_once(':').filter(|_| link.source == Source::Ifconfig);
        if let Some(parent) = parent.map(|(parent, _)| parent.to_owned()) {
            if let Some(&place) = places.get(&parent) {
                joined[place].addr_info.append(&mut link.addr_info);
                continue;
            }
            link.ifname = parent;
        }
        places.insert(link.ifname.clone(), joined.len());
        joined.push(link);
    }
    joined.sort_by_key(|link| link.source != Source::Ifconfig || link.ifname != "lo");
    joined
}
