//! An interface as any of the commands shows it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::Deserialize;
use wireup_protocol::host::{Address, IpNet, Route, capture};

use super::paste::{Line, is_any};
use crate::format::error::{Result, at_most, fail};
use crate::format::hosts::check_name;

const MAX_LINKS: u64 = 1024;
/// Docker made a container's hardware address of this and its IPv4 address.
const DOCKER_PREFIX: &str = "02:42:";

/// The command that showed an interface. A later one leaves out more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Collect,
    #[default]
    Ip,
    /// `ip -br addr` and `ip -o addr`.
    Brief,
    Ifconfig,
}

/// An interface under the names of `ip -j addr`. The other forms are read into the same.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Link {
    pub(super) ifindex: Option<u32>,
    pub(super) ifname: String,
    /// The hardware address.
    pub(super) address: Option<String>,
    #[serde(default)]
    pub(super) flags: Vec<String>,
    /// It counts only where there are no flags.
    pub(super) operstate: Option<String>,
    pub(super) mtu: Option<u32>,
    pub(super) qdisc: Option<String>,
    pub(super) master: Option<String>,
    /// The parent of a VLAN, or the other end of a veth.
    pub(super) link: Option<String>,
    pub(super) link_index: Option<u32>,
    #[serde(default)]
    pub(super) addr_info: Vec<AddrInfo>,
    #[serde(skip)]
    pub(super) source: Source,
}

#[derive(Debug, Deserialize)]
pub(super) struct AddrInfo {
    local: Option<IpAddr>,
    prefixlen: Option<u8>,
    label: Option<String>,
    #[serde(default)]
    pub(super) dadfailed: bool,
}

/// Refuses a list that cannot be one host's.
pub(super) fn check_names<'a>(all: impl ExactSizeIterator<Item = &'a str>) -> Result<()> {
    at_most(all.len() as u64, MAX_LINKS, "interfaces on one host")?;
    let mut names = BTreeSet::new();
    for name in all {
        check_name(name)?;
        if !names.insert(name) {
            return fail(
                format!(
                    "it lists `{name}` twice, so it holds the output of several hosts or commands"
                ),
                "give each host a file of its own, or put `host: ` before each line, as pdsh does",
            );
        }
        if name != "lo" && name.eq_ignore_ascii_case("lo") {
            return fail(
                format!("loopback is named `{name}`, so the letter case has been changed"),
                "the case of interface names matters to Open MPI; save the output unchanged",
            );
        }
    }
    Ok(())
}

/// Refuses a list that its command cannot have printed.
pub(super) fn check(links: &[Link]) -> Result<()> {
    check_names(links.iter().map(|link| &*link.ifname))?;
    for link in links {
        let name = &link.ifname;
        let is_flag =
            |flag: &String| flag.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if link.source == Source::Ip
            && (!link.flags.iter().all(is_flag) || (link.has("LOWER_UP") && !link.has("UP")))
        {
            let flags = link.flags.join(",");
            return fail(
                format!("the flags of `{name}` are damaged: {flags}"),
                "save the output unchanged",
            );
        }
    }
    if !links.is_empty() && links.iter().all(|link| link.addr_info.is_empty()) {
        return fail("it lists no address", "save the output of `ip addr`, not of `ip link`");
    }
    Ok(())
}

impl Link {
    /// `name` may have its parent after an `@`.
    pub(super) fn new(name: &str, source: Source) -> Self {
        let (ifname, link) =
            name.split_once('@').map_or((name, None), |(name, link)| (name, Some(link)));
        Self { ifname: ifname.to_owned(), link: link.map(str::to_owned), source, ..Self::default() }
    }

    pub(super) fn read_from_json(mut self, line: &Line) -> Result<Self> {
        if self.flags.is_empty() {
            self.source = Source::Brief;
            if self.operstate.is_none() {
                let problem = format!("`{}` has neither flags nor a state", self.ifname);
                return Err(line.error(problem, "save the output of `ip -j addr` unchanged"));
            }
        }
        Ok(self)
    }

    pub(super) fn add(&mut self, net: IpNet, label: Option<&str>) {
        self.addr_info.push(AddrInfo {
            local: Some(net.addr()),
            prefixlen: Some(net.prefix_len()),
            label: label.map(str::to_owned),
            dadfailed: false,
        });
    }

    pub(super) fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own.eq_ignore_ascii_case(flag))
    }

    /// Whether it is up, and whether it has carrier.
    fn state(&self, routes: &[Route<String>]) -> (bool, bool) {
        match self.source {
            Source::Ip | Source::Collect => (self.has("UP"), !self.has("NO-CARRIER")),
            // A paste of the old layout may lack the line of flags. It then shows only what is up.
            Source::Ifconfig if self.flags.is_empty() => (true, true),
            Source::Ifconfig => (self.has("UP"), self.has("RUNNING") || !self.has("UP")),
            Source::Brief
                if self
                    .operstate
                    .as_ref()
                    .is_none_or(|state| is_any(state, &["UP", "UNKNOWN"])) =>
            {
                (true, true)
            }
            // DOWN stands for both, but an interface that has been set down loses its routes.
            Source::Brief => {
                let mut ipv4 = routes.iter().filter(|route| route.to.addr().is_ipv4()).peekable();
                let up = ipv4.peek().is_none()
                    || ipv4.any(|route| route.interface.as_ref() == Some(&self.ifname));
                (up, !up)
            }
        }
    }

    /// The kernel's name for its kind, where it can be told from how the interface looks.
    fn kind(&self) -> Option<&'static str> {
        let has_other_end = self.link.is_some() || self.link_index.is_some();
        let has_queue = self.qdisc.as_deref() != Some("noqueue");
        let is_dockers = self.address.as_ref().is_some_and(|it| it.starts_with(DOCKER_PREFIX));
        let is_across_namespaces =
            self.link_index.is_some() || self.link.as_ref().is_some_and(|it| it.starts_with("if"));
        if self.has("MASTER") {
            self.has("NOARP").then_some("vrf")
        } else if self.has("NO-CARRIER") && !has_queue && !has_other_end {
            Some("bridge")
        } else {
            (is_across_namespaces || is_dockers).then_some("veth")
        }
    }

    /// `routes` are the host's, as far as they were captured.
    pub(super) fn captured(&self, routes: &[Route<String>]) -> Result<capture::Link> {
        let mut addresses = Vec::new();
        for info in &self.addr_info {
            let net = match (info.local, info.prefixlen) {
                (None, None) => continue,
                (Some(local), Some(length)) => IpNet::new(local, length).ok(),
                _ => None,
            };
            let Some(net) = net else {
                return fail(
                    format!(
                        "an address of {} is missing or has no valid prefix length",
                        self.ifname
                    ),
                    "save the output unchanged",
                );
            };
            let label = info.label.as_ref().filter(|label| **label != self.ifname);
            let mut address = Address::new(net, label.cloned());
            address.dad_failed = info.dadfailed;
            addresses.push(address);
        }
        let (up, carrier) = self.state(routes);
        Ok(capture::Link {
            name: self.ifname.clone(),
            index: self.ifindex,
            kind: self.kind().map(str::to_owned),
            master: self.master.clone(),
            addresses,
            mtu: self.mtu.unwrap_or(0),
            up,
            carrier,
            bond_member: self.has("SLAVE"),
            ..capture::Link::default()
        })
    }
}
