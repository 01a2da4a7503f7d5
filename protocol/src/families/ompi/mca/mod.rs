//! Open MPI's MCA parameters, and what they mean to other protocols.

mod parse;
#[cfg(test)]
pub(super) mod tests;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use crate::cts::DeviceFilter;
use crate::host::{Interface, IpNet};
use crate::pairing::{InterfaceFilter, IpVersion, Pattern};
use crate::selection::Figures;
use crate::settings::{Common, ReceiveQueue, Table, Tuning};

pub(super) const TABLE: Table = Table { name: "mca", keys: &[], for_all_families: true };

/// The MCA parameters that wireup models. [`Mca::set`] takes them under their own names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mca {
    pub(crate) tcp_include: Option<Vec<Filter>>,
    pub(crate) tcp_exclude: Option<Vec<Filter>>,
    pub(crate) links: u32,
    disabled_family: Option<IpVersion>,
    pub(crate) first_port: u16,
    private_ipv4: Option<Vec<IpNet>>,
    pub(crate) devices: DeviceFilter,
    /// The first of `btl_openib_receive_queues`.
    pub(crate) receive_queue: ReceiveQueue,
    pub(crate) use_all_rdma: bool,
    psm_connect_timeout: Option<Duration>,
    own: Component,
    sm: Component,
    openib: Component,
    tcp: Component,
}

/// An item of an include or exclude list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    Name(String),
    Subnet(IpNet),
}

/// One of Open MPI's transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Btl {
    /// It is called `self`.
    Own,
    Sm,
    Openib,
    Tcp,
}

/// The parameters that every transport has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Component {
    pub(crate) tuning: Tuning,
    /// The largest message that it sends without a rendezvous, header included.
    pub(crate) eager_limit: u32,
    max_send_size: u32,
}

impl Btl {
    const ALL: [Self; 4] = [Self::Own, Self::Sm, Self::Openib, Self::Tcp];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Own => "self",
            Self::Sm => "sm",
            Self::Openib => "openib",
            Self::Tcp => "tcp",
        }
    }

    fn defaults(self) -> Component {
        let (tuning, eager_limit, max_send_size) = match self {
            Self::Own => (Tuning::new(65536, Some(100), 0), 1 << 10, 16 << 10),
            Self::Sm => (Tuning::new(65536, Some(40_000), 1), 4 << 10, 32 << 10),
            Self::Openib => (Tuning::new(1024, None, 4), 12 << 10, 64 << 10),
            Self::Tcp => (Tuning::new(100, None, 100), 64 << 10, 128 << 10),
        };
        Component { tuning, eager_limit, max_send_size }
    }
}

impl Default for Mca {
    fn default() -> Self {
        Self {
            tcp_include: None,
            tcp_exclude: None,
            links: 1,
            disabled_family: None,
            first_port: 1024,
            private_ipv4: None,
            devices: DeviceFilter::default(),
            receive_queue: ReceiveQueue::default(),
            use_all_rdma: false,
            psm_connect_timeout: None,
            own: Btl::Own.defaults(),
            sm: Btl::Sm.defaults(),
            openib: Btl::Openib.defaults(),
            tcp: Btl::Tcp.defaults(),
        }
    }
}

impl Mca {
    /// The TCP filters as they are plainly meant, without Open MPI's surprises: both lists apply,
    /// an unknown name is ignored, and an include list that matches nothing allows nothing.
    pub fn interface_filter(&self) -> InterfaceFilter {
        let patterns = |list: &[Filter], of_name: fn(String) -> Pattern| {
            let pattern = |filter: &Filter| match filter {
                Filter::Name(name) => of_name(name.clone()),
                Filter::Subnet(subnet) => Pattern::Subnet(*subnet),
            };
            list.iter().map(pattern).collect()
        };
        let include = self.tcp_include.as_ref().filter(|list| !list.is_empty());
        // An include list overrides the default exclude list, though not one that was set.
        let exclude = match (include, &self.tcp_exclude) {
            (Some(_), None) => Vec::new(),
            _ => self.tcp_exclude_or_default(),
        };
        InterfaceFilter {
            include: include.map(|list| patterns(list, Pattern::Name)),
            exclude: patterns(&exclude, Pattern::Prefix),
            disabled: self.disabled_family,
        }
    }

    /// Writes what other protocols can use of the parameters.
    pub(super) fn translate(&self, common: &mut Common) {
        common.interfaces = self.interface_filter();
        common.devices = self.devices.clone();
        common.links_per_rail = self.links;
        common.receive_queue = self.receive_queue;
        common.tcp = self.tcp.tuning.clone();
        common.cts = self.openib.tuning.clone();
        common.local = self.sm.tuning.clone();
        common.connect_timeout = self.psm_connect_timeout;
    }

    /// Takes the filters that admit only `lo`.
    pub(super) fn keep_to_loopback(&mut self) {
        self.tcp_include = Some(vec![Filter::Name("lo".to_owned())]);
        self.tcp_exclude = None;
        self.disabled_family = None;
    }

    pub(crate) fn component(&self, btl: Btl) -> &Component {
        match btl {
            Btl::Own => &self.own,
            Btl::Sm => &self.sm,
            Btl::Openib => &self.openib,
            Btl::Tcp => &self.tcp,
        }
    }

    fn component_mut(&mut self, btl: Btl) -> &mut Component {
        match btl {
            Btl::Own => &mut self.own,
            Btl::Sm => &mut self.sm,
            Btl::Openib => &mut self.openib,
            Btl::Tcp => &mut self.tcp,
        }
    }

    pub(crate) fn uses(&self, btl: Btl) -> bool {
        self.component(btl).tuning.enabled
    }

    /// A transport's figures on one interface.
    pub(crate) fn figures(&self, btl: Btl, interface: &Interface) -> Figures {
        let Component { tuning, max_send_size, .. } = self.component(btl);
        let (bandwidth, latency) = (tuning.bandwidth_of(interface), tuning.latency_of(interface));
        Figures::new(tuning.exclusivity, bandwidth, latency, *max_send_size)
    }

    /// The room that a receiver keeps for one fragment.
    pub(crate) fn largest_fragment(&self) -> usize {
        let components = Btl::ALL.map(|btl| self.component(btl));
        components.iter().fold(0, |most, own| most.max(own.eager_limit).max(own.max_send_size))
            as usize
    }

    pub(crate) fn allows_family(&self, net: IpNet) -> bool {
        self.disabled_family != Some(IpVersion::of(net))
    }

    pub(crate) fn is_private(&self, ip: Ipv4Addr) -> bool {
        match &self.private_ipv4 {
            Some(nets) => nets.iter().any(|net| net.contains(&IpAddr::V4(ip))),
            None => ip.is_private() || ip.is_link_local(),
        }
    }

    /// The exclude list in force. Setting one replaces the default.
    pub(crate) fn tcp_exclude_or_default(&self) -> Vec<Filter> {
        self.tcp_exclude.clone().unwrap_or_else(|| {
            let loopback = "127.0.0.1/8".parse().expect("a valid subnet");
            vec![Filter::Subnet(loopback), Filter::Name("sppp".to_owned())]
        })
    }
}
