//! An interface as any of the commands shows it, and what that means for the model.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::Deserialize;
use wireup_protocol::host::{IpNet, Rdma};

use super::paste::{Line, is_any};
use crate::scenario::error::{Result, at_most, fail};
use crate::scenario::hosts::{check_name, is_host_only_name};
use crate::scenario::spec::{InterfaceSpec, RouteSpec};

const MAX_LINKS: u64 = 1024;
const BMC_PREFIXES: [&str; 4] = ["usb", "enx", "idrac", "bmc"];

/// The command that showed an interface. Each leaves out something else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    #[default]
    Ip,
    /// `ip -br addr` and `ip -o addr`.
    Brief,
    Ifconfig,
    Collect,
}

/// An interface under the names of `ip -j addr`. The other forms are read into the same.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Link {
    pub(super) ifname: String,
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
    /// Such as `bridge` or `veth`.
    #[serde(skip)]
    pub(super) kind: Option<String>,
    #[serde(skip)]
    pub(super) speed: Option<u32>,
    #[serde(skip)]
    pub(super) rdma: Option<Rdma>,
}

#[derive(Debug, Deserialize)]
pub(super) struct AddrInfo {
    local: Option<IpAddr>,
    prefixlen: Option<u8>,
    label: Option<String>,
}

/// Refuses a list that cannot be one host's, as its command printed it.
pub(super) fn check(links: &[Link]) -> Result<()> {
    at_most(links.len() as u64, MAX_LINKS, "interfaces on one host")?;
    let mut names = BTreeSet::new();
    for link in links {
        let name = &link.ifname;
        check_name(name)?;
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
    if !links.is_empty() && links.iter().all(|link| link.addr_info.is_empty()) {
        return fail("it lists no address", "save the output of `ip addr`, not of `ip link`");
    }
    Ok(())
}

/// `routes` are the host's, as far as they were captured.
pub(super) fn interfaces(links: &[Link], routes: &[RouteSpec]) -> Result<Vec<InterfaceSpec>> {
    links.iter().map(|link| link.to_spec(links, routes)).collect()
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
        });
    }

    pub(super) fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own.eq_ignore_ascii_case(flag))
    }

    /// Whether it is up, and whether it has carrier.
    fn state(&self, routes: &[RouteSpec]) -> (bool, bool) {
        match self.source {
            Source::Ip | Source::Collect => (self.has("UP"), !self.has("NO-CARRIER")),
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
                let mut ipv4 = routes.iter().filter(|route| !route.to.contains(':')).peekable();
                let up = ipv4.peek().is_none()
                    || ipv4.any(|route| route.dev.as_ref() == Some(&self.ifname));
                (up, !up)
            }
        }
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
            && self.link.is_none()
            && self.link_index.is_none()
            && !self.has("MASTER");
        if ports.is_empty() {
            looks_empty || self.kind.as_deref() == Some("bridge") || is_host_only_name(&self.ifname)
        } else {
            ports.into_iter().all(is_guests)
        }
    }

    /// Whether it is the USB link to the host's own management controller. A self-assigned address
    /// alone does not show that, since directly cabled hosts have them too.
    fn leads_to_bmc(&self) -> bool {
        let name = &*self.ifname;
        let is_usb_path = name.starts_with("enp") && name.contains('u');
        let is_usb = is_usb_path || BMC_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let ipv4 = self.addr_info.iter().filter_map(|info| match info.local? {
            IpAddr::V4(ip) => Some(ip),
            IpAddr::V6(_) => None,
        });
        is_usb && ipv4.map(|ip| ip.is_link_local()).min() == Some(true)
    }

    fn to_spec(&self, all: &[Self], routes: &[RouteSpec]) -> Result<InterfaceSpec> {
        let mut addrs = Vec::new();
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
            addrs.push(label.map_or(net.to_string(), |label| format!("{net} {label}")));
        }
        let bridge = self.is_host_only_bridge(all) || self.leads_to_bmc();
        let usual_mtu = if self.ifname == "lo" { 65536 } else { 1500 };
        let (up, carrier) = self.state(routes);
        Ok(InterfaceSpec {
            name: self.ifname.clone(),
            addrs,
            // Some tunnels report 0.
            mtu: self.mtu.filter(|&mtu| mtu != usual_mtu && mtu != 0),
            up: (!up).then_some(false),
            carrier: (!carrier).then_some(false),
            speed: self.speed,
            bridge: (bridge != is_host_only_name(&self.ifname)).then_some(bridge),
            bond_member: self.has("SLAVE"),
            rdma: self.rdma.as_ref().map(|rdma| rdma.kind),
            device: self.rdma.as_ref().map(|rdma| rdma.device.clone()),
            ..InterfaceSpec::default()
        })
    }
}
