//! What only `/sys` and `/proc/sys` tell. Whatever cannot be read counts as unknown.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use wireup_protocol::host::RdmaKind;
use wireup_protocol::host::capture::RdmaPort;

pub(super) const RDMA_DEVICES: &str = "/sys/class/infiniband";

pub(super) fn value<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// In Mb/s. An interface without one has -1 there, or nothing.
pub(super) fn speed(interface: &str) -> Option<u32> {
    value(format!("/sys/class/net/{interface}/speed")).filter(|&speed| speed > 0)
}

/// Linux takes the greater of the interface's value and that for all.
pub(super) fn rp_filter(interface: &str) -> Option<u8> {
    let of = |scope| value::<u8>(format!("/proc/sys/net/ipv4/conf/{scope}/rp_filter"));
    of(interface).max(of("all"))
}

pub(super) fn ephemeral_ports() -> Option<u64> {
    let range: String = value("/proc/sys/net/ipv4/ip_local_port_range")?;
    let (first, last) = range.split_once(char::is_whitespace)?;
    (last.trim().parse::<u64>().ok()? + 1).checked_sub(first.parse().ok()?)
}

pub(super) fn rdma_ports(devices: &Path) -> Vec<RdmaPort> {
    let mut ports = Vec::new();
    for (device, folder) in entries(devices) {
        for (number, port) in entries(&folder.join("ports")) {
            let Ok(number) = number.parse::<u32>() else { continue };
            let says =
                |path: PathBuf, word| value::<String>(path).is_some_and(|text| text.contains(word));
            let kind = if says(folder.join("node_type"), "RNIC") {
                RdmaKind::Iwarp
            } else if says(port.join("link_layer"), "Ethernet") {
                RdmaKind::Roce
            } else {
                RdmaKind::Infiniband
            };
            // A software device names its parent, and a card's interfaces number its ports from 0.
            let on_card =
                entries(&folder.join("device/net")).into_iter().filter(|(_, interface)| {
                    value::<u32>(interface.join("dev_port")).is_none_or(|own| own + 1 == number)
                });
            let mut interfaces: Vec<String> = on_card.map(|(name, _)| name).collect();
            interfaces.extend(
                [folder.join("parent"), port.join("gid_attrs/ndevs/0")]
                    .into_iter()
                    .filter_map(value),
            );
            interfaces.sort();
            interfaces.dedup();
            let (active, rate) = (says(port.join("state"), "ACTIVE"), value(port.join("rate")));
            ports.push(RdmaPort {
                device: device.clone(),
                port: number,
                kind,
                active,
                rate,
                interfaces,
            });
        }
    }
    ports
}

/// In order of name.
fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> = entries
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
        .collect();
    entries.sort();
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rdma_port_is_found_with_its_fabric_and_interfaces() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("mlx4_0/node_type", "1: CA"),
            ("mlx4_0/ports/1/link_layer", "InfiniBand"),
            ("mlx4_0/ports/1/state", "4: ACTIVE"),
            ("mlx4_0/ports/2/link_layer", "Ethernet"),
            ("mlx4_0/ports/2/state", "1: DOWN"),
            ("mlx4_0/device/net/ib0/dev_port", "0"),
            ("mlx4_0/device/net/eth2/dev_port", "1"),
            ("siw0/node_type", "4: RNIC"),
            ("siw0/parent", "eth0"),
            ("siw0/ports/1/link_layer", "Ethernet"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let line = |it: RdmaPort| {
            format!("{}:{} {:?} {} {:?}", it.device, it.port, it.kind, it.active, it.interfaces)
        };
        assert_eq!(
            rdma_ports(root.path()).into_iter().map(line).collect::<Vec<_>>(),
            [
                r#"mlx4_0:1 Infiniband true ["ib0"]"#,
                r#"mlx4_0:2 Roce false ["eth2"]"#,
                r#"siw0:1 Iwarp false ["eth0"]"#
            ]
        );
    }
}
