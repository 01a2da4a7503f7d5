//! What an interface's name says of it. Most captures say nothing else.

use wireup_protocol::host::DeviceKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InterfaceKind {
    /// A bridge that a container or VM manager makes for the guests of its own host.
    GuestBridge,
    /// A guest's port on a bridge.
    GuestPort,
    /// It may be the link to the host's own management controller.
    Usb,
    /// A VPN or an overlay, which runs over another interface.
    Tunnel,
    Other,
}

/// Docker names the bridge of each of its networks with this and 12 random hex digits.
const DOCKER_NETWORK: &str = "br-";

const PREFIXES: [(InterfaceKind, &[&str]); 4] = [
    (
        InterfaceKind::GuestBridge,
        &["docker", "virbr", "cni", "podman", "lxcbr", "lxdbr", "incusbr", "vboxnet", "vmnet"],
    ),
    (InterfaceKind::GuestPort, &["veth", "vnet", "tap"]),
    (InterfaceKind::Usb, &["usb", "enx", "idrac", "bmc"]),
    (
        InterfaceKind::Tunnel,
        &["tun", "wg", "tailscale", "zt", "ppp", "flannel", "vxlan", "cilium", "weave", "genev"],
    ),
];

impl InterfaceKind {
    pub(crate) fn of(name: &str) -> Self {
        let listed = PREFIXES.iter().find(|(_, list)| list.iter().any(|it| name.starts_with(it)));
        match listed {
            Some(&(kind, _)) => kind,
            None if is_docker_network(name) => Self::GuestBridge,
            // systemd's name for a path through a USB port, such as enp0s20f0u1.
            None if name.starts_with("enp") && name.contains('u') => Self::Usb,
            None => Self::Other,
        }
    }
}

/// The kind of device that an interface of this name nearly always is, unless it is said to be a bridge.
pub(crate) fn usual_device(name: &str, is_bridge: bool) -> DeviceKind {
    let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let is_guests =
        InterfaceKind::of(name) == InterfaceKind::GuestBridge && !is(&["vboxnet", "vmnet"]);
    if is_bridge || is_guests || is(&["br", "vmbr"]) {
        DeviceKind::Bridge
    } else if is(&["tun", "wg", "tailscale", "ppp"]) {
        DeviceKind::Tun
    } else {
        DeviceKind::Plain
    }
}

fn is_docker_network(name: &str) -> bool {
    let id = name.strip_prefix(DOCKER_NETWORK);
    id.is_some_and(|id| id.len() == 12 && id.chars().all(|c| c.is_ascii_hexdigit()))
}

/// The name without a part that is drawn at random on each host.
pub(crate) fn common_name(name: &str) -> &str {
    if is_docker_network(name) { DOCKER_NETWORK } else { name }
}
