//! A host's interfaces, with the numbers that Linux would give them.

use std::net::IpAddr;

use wireup_protocol::host::{DeviceKind, Interface, IpNet, is_link_local};
use wireup_sim::hosting::HostView;

pub(crate) struct Link<'a> {
    pub(crate) interface: &'a Interface,
    /// Its place in the host's list.
    pub(crate) place: usize,
    /// Linux's number for it.
    pub(crate) index: u32,
    pub(crate) mac: [u8; 6],
    pub(crate) is_bridge: bool,
}

/// In the order of Linux's numbers.
pub(crate) fn links(view: HostView, host: usize) -> Vec<Link> {
    let interfaces = &view.host.interfaces;
    let given = |index: &u32| interfaces.iter().any(|it| it.index == Some(*index));
    let mut unused = (1..).filter(|index| !given(index));
    let link = |(place, interface): (usize, _)| {
        let interface: &Interface = interface;
        let ([a, b], [c, d]) = ((host as u16).to_be_bytes(), (place as u16).to_be_bytes());
        Link {
            interface,
            place,
            index: interface.index.or_else(|| unused.next()).expect("numbers do not run out"),
            mac: if interface.is_loopback() { [0; 6] } else { [2, 0, a, b, c, d] },
            is_bridge: interface.kind == DeviceKind::Bridge,
        }
    };
    let mut links: Vec<Link> = interfaces.iter().enumerate().map(link).collect();
    links.sort_by_key(|link| link.index);
    links
}

impl Link<'_> {
    pub(crate) fn is_running(&self) -> bool {
        self.interface.up && self.interface.carrier
    }

    /// `IFF_UP` and the like.
    pub(crate) fn flags(&self) -> u32 {
        let is_loopback = self.interface.is_loopback();
        let flags = [
            (self.interface.up, libc::IFF_UP),
            (self.is_running(), libc::IFF_RUNNING | libc::IFF_LOWER_UP),
            (is_loopback, libc::IFF_LOOPBACK),
            (!is_loopback, libc::IFF_BROADCAST | libc::IFF_MULTICAST),
            (self.interface.bond_member, libc::IFF_SLAVE),
        ];
        flags.into_iter().filter(|(is_set, _)| *is_set).fold(0, |all, (_, flag)| all | flag as u32)
    }

    pub(crate) fn hardware_type(&self) -> u16 {
        match self.interface.kind {
            _ if self.interface.is_loopback() => libc::ARPHRD_LOOPBACK,
            DeviceKind::Tun => libc::ARPHRD_NONE,
            _ => libc::ARPHRD_ETHER,
        }
    }

    /// Linux's number and name for its `operstate`.
    pub(crate) fn state(&self) -> (u8, &'static str) {
        match self.is_running() {
            true if self.interface.is_loopback() => (0, "unknown"),
            true => (6, "up"),
            false => (2, "down"),
        }
    }

    /// In Mb/s, if its driver tells.
    pub(crate) fn speed(&self) -> Option<u32> {
        Some(self.interface.speed).filter(|&speed| speed != Interface::UNKNOWN_SPEED)
    }

    /// Each with its label, which is the interface's name unless it is an alias.
    pub(crate) fn addresses(&self, ipv6: bool) -> impl Iterator<Item = (IpNet, &str)> {
        let own = self.interface.addresses.iter().filter(move |it| it.net.addr().is_ipv6() == ipv6);
        own.map(|address| (address.net, address.label.as_deref().unwrap_or(&self.interface.name)))
    }
}

/// `RT_SCOPE_HOST` and the like.
pub(super) fn scope(ip: IpAddr) -> u8 {
    if ip.is_loopback() {
        libc::RT_SCOPE_HOST
    } else if ip.is_ipv6() && is_link_local(ip) {
        libc::RT_SCOPE_LINK
    } else {
        libc::RT_SCOPE_UNIVERSE
    }
}
