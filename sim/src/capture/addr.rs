//! The output of `ip -j addr` and of `ip addr`.

use std::net::IpAddr;

use serde::Deserialize;
use wireup_protocol::host::IpNet;

use super::{json, value_of};
use crate::scenario::error::{Result, ScenarioError, fail};
use crate::scenario::hosts::is_host_only_name;
use crate::scenario::spec::InterfaceSpec;

/// An interface under the names of `ip -j addr`. The text form is read into the same.
#[derive(Default, Deserialize)]
struct Link {
    /// `ip` prints an empty object for what a filter leaves out.
    #[serde(default)]
    ifname: String,
    #[serde(default)]
    flags: Vec<String>,
    mtu: Option<u32>,
    qdisc: Option<String>,
    master: Option<String>,
    /// The parent of a VLAN, or the other end of a veth.
    link: Option<String>,
    link_index: Option<u32>,
    #[serde(default)]
    addr_info: Vec<AddrInfo>,
}

#[derive(Deserialize)]
struct AddrInfo {
    local: Option<IpAddr>,
    prefixlen: Option<u8>,
    label: Option<String>,
}

pub(super) fn parse(text: &str) -> Result<Vec<InterfaceSpec>> {
    let mut links = json(text, "ip -j addr").unwrap_or_else(|| parse_text(text))?;
    links.retain(|link: &Link| !link.ifname.is_empty());
    if links.is_empty() {
        return fail("it lists no interface", "save the output of `ip -j addr` or `ip addr`");
    }
    links.iter().map(|link| link.to_spec(&links)).collect()
}

fn parse_text(text: &str) -> Result<Vec<Link>> {
    let mut links: Vec<Link> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let error = |problem: String| {
            ScenarioError::new(problem, "save the output of `ip addr` unchanged")
                .on_line(number, text)
        };
        match *words {
            [index, name, flags, ..]
                if index.ends_with(':') && name.ends_with(':') && flags.starts_with('<') =>
            {
                let name = name.trim_end_matches(':');
                let (ifname, link) =
                    name.split_once('@').map_or((name, None), |(name, link)| (name, Some(link)));
                let mtu = value_of(&words, "mtu")
                    .map(|mtu| mtu.parse().map_err(|_| error(format!("`{mtu}` is not an MTU"))));
                links.push(Link {
                    ifname: ifname.to_owned(),
                    flags: flags.trim_matches(['<', '>']).split(',').map(str::to_owned).collect(),
                    mtu: mtu.transpose()?,
                    qdisc: value_of(&words, "qdisc").map(str::to_owned),
                    master: value_of(&words, "master").map(str::to_owned),
                    link: link.map(str::to_owned),
                    ..Link::default()
                });
            }
            [family @ ("inet" | "inet6"), address, ..] => {
                let link = links
                    .last_mut()
                    .ok_or_else(|| error("an address comes before any interface".to_owned()))?;
                let (local, prefixlen) = own_and_prefix(address, value_of(&words, "peer"))
                    .ok_or_else(|| {
                        error(format!("`{address}` is not an address with a prefix length"))
                    })?;
                let label =
                    words.last().filter(|last| family == "inet" && last.starts_with(&link.ifname));
                link.addr_info.push(AddrInfo {
                    local: Some(local),
                    prefixlen: Some(prefixlen),
                    label: label.map(|label| (*label).to_owned()),
                });
            }
            _ => {}
        }
    }
    Ok(links)
}

/// On a point-to-point link the prefix length is written after the peer's address.
fn own_and_prefix(address: &str, peer: Option<&str>) -> Option<(IpAddr, u8)> {
    match address.parse::<IpNet>() {
        Ok(net) => Some((net.addr(), net.prefix_len())),
        Err(_) => Some((address.parse().ok()?, peer?.parse::<IpNet>().ok()?.prefix_len())),
    }
}

impl Link {
    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    fn is_stacked(&self) -> bool {
        self.link.is_some() || self.link_index.is_some()
    }

    /// Whether it is a bridge with no way off the host. `ip addr` does not name a link's kind, so
    /// this goes by its ports, and failing that by how an empty bridge looks.
    fn is_host_only_bridge(&self, all: &[Self]) -> bool {
        let is_guests = |port: &Self| {
            ["veth", "vnet", "tap", "virbr"].iter().any(|prefix| port.ifname.starts_with(prefix))
        };
        let ports: Vec<&Self> =
            all.iter().filter(|port| port.master.as_ref() == Some(&self.ifname)).collect();
        let looks_empty = self.has("NO-CARRIER")
            && self.qdisc.as_deref() == Some("noqueue")
            && !self.is_stacked()
            && !self.has("MASTER");
        if ports.is_empty() {
            looks_empty || is_host_only_name(&self.ifname)
        } else {
            ports.into_iter().all(is_guests)
        }
    }

    fn to_spec(&self, all: &[Self]) -> Result<InterfaceSpec> {
        let mut addrs = Vec::new();
        for info in &self.addr_info {
            let Some(local) = info.local else { continue };
            let Some(Ok(net)) = info.prefixlen.map(|length| IpNet::new(local, length)) else {
                return fail(
                    format!("{local} on {} has no valid prefix length", self.ifname),
                    "save the output unchanged",
                );
            };
            let label = info.label.as_ref().filter(|label| **label != self.ifname);
            addrs.push(label.map_or(net.to_string(), |label| format!("{net} {label}")));
        }
        let bridge = self.is_host_only_bridge(all);
        let usual_mtu = if self.ifname == "lo" { 65536 } else { 1500 };
        Ok(InterfaceSpec {
            name: self.ifname.clone(),
            addrs,
            // Some tunnels report 0.
            mtu: self.mtu.filter(|&mtu| mtu != usual_mtu && mtu != 0),
            up: (!self.has("UP")).then_some(false),
            carrier: self.has("NO-CARRIER").then_some(false),
            bridge: (bridge != is_host_only_name(&self.ifname)).then_some(bridge),
            bond_member: self.has("SLAVE"),
            ..InterfaceSpec::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "\
[root@n1 ~]# ip addr
2: eno1: <BROADCAST,MULTICAST,SLAVE,UP,LOWER_UP> mtu 9000 qdisc mq master bond0 state UP
3: bond0: <BROADCAST,MULTICAST,MASTER,UP,LOWER_UP> mtu 9000 qdisc noqueue state UP
    inet 10.1.0.1/24 brd 10.1.0.255 scope global dynamic noprefixroute bond0
       valid_lft forever preferred_lft forever
    inet 10.3.0.1/24 scope global bond0:1
    inet6 fe80::1/64 scope link
4: guests: <NO-CARRIER,BROADCAST,MULTICAST,UP> mtu 1500 qdisc noqueue state DOWN
    inet 172.30.0.1/16 scope global guests
5: tun0@NONE: <POINTOPOINT> mtu 1500 qdisc noop state DOWN
    inet 10.8.0.6 peer 10.8.0.5/32 scope global tun0
";

    #[test]
    fn the_text_form_gives_flags_labels_and_bridges() {
        let [member, bond, bridge, tunnel] = parse(TEXT).unwrap().try_into().unwrap();
        assert!(member.bond_member && member.addrs.is_empty());
        assert_eq!(bond.addrs, ["10.1.0.1/24", "10.3.0.1/24 bond0:1", "fe80::1/64"]);
        assert_eq!((bond.mtu, bond.bridge), (Some(9000), None));
        assert_eq!((bridge.bridge, bridge.carrier), (Some(true), Some(false)));
        assert_eq!(
            (&*tunnel.name, tunnel.up, &*tunnel.addrs[0]),
            ("tun0", Some(false), "10.8.0.6/32")
        );
    }

    #[test]
    fn json_may_follow_a_prompt() {
        let text = "[me@n1 ~]$ ip -j addr\n[{},{\"ifname\":\"ib0\",\"flags\":[\"UP\"],\"addr_info\":[{},{\"local\":\"10.0.0.1\",\"prefixlen\":8}]}]\n$ ";
        assert_eq!(parse(text).unwrap()[0].addrs, ["10.0.0.1/8"]);
    }

    #[test]
    fn damage_is_reported_with_its_line() {
        assert_eq!(parse(&TEXT.replace("10.3.0.1/24", "10.3.0/24")).unwrap_err().line(), Some(6));
        assert_eq!(parse("title\n[{\"ifname\":\n7}]").unwrap_err().line(), Some(3));
        assert!(parse("hello").is_err());
    }
}
