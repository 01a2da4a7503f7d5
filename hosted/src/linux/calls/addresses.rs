//! A `sockaddr` in a program's memory.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use nix::errno::Errno;
use wireup_protocol::host::is_link_local;

use super::call::Call;
use crate::linux::error::Result;

/// With the place of the interface that its scope names.
pub(super) type Destination = (SocketAddr, Option<usize>);

/// None for `AF_UNSPEC`. An IPv4 address in its IPv6 form is given as IPv4.
pub(super) fn read(call: &Call, ipv6: bool, address: u64, len: u64) -> Result<Option<Destination>> {
    let mut bytes = [0; 28];
    let given = call.memory.read_many::<u8>(address, bytes.len().min(len as u32 as usize))?;
    bytes[..given.len()].copy_from_slice(&given);
    let [f0, f1, p0, p1, a, b, c, d, rest @ .., s0, s1, s2, s3] = bytes;
    let port = u16::from_be_bytes([p0, p1]);
    match (u16::from_le_bytes([f0, f1]).into(), ipv6, given.len()) {
        (libc::AF_UNSPEC, _, 2..) => Ok(None),
        (libc::AF_INET, false, 16..) => Ok(Some((SocketAddr::from(([a, b, c, d], port)), None))),
        (libc::AF_INET6, true, 24..) => {
            let scope = u32::from_le_bytes([s0, s1, s2, s3]);
            let link =
                (scope != 0).then(|| call.links().into_iter().find(|link| link.index == scope));
            let ip = Ipv6Addr::from(rest).to_canonical();
            Ok(Some((SocketAddr::new(ip, port), link.flatten().map(|link| link.place))))
        }
        (_, false, 16..) | (_, true, 24..) => Err(Errno::EAFNOSUPPORT.into()),
        _ => Err(Errno::EINVAL.into()),
    }
}

/// A link-local address is on the interface of `own`, which is the near end's address.
pub(super) fn encode(call: &Call, ipv6: bool, address: SocketAddr, own: IpAddr) -> Vec<u8> {
    let start =
        |family: i32| [(family as u16).to_le_bytes(), address.port().to_be_bytes()].concat();
    let ip = match address.ip() {
        IpAddr::V4(ip) if !ipv6 => {
            return [&start(libc::AF_INET)[..], &ip.octets(), &[0; 8]].concat();
        }
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let links = if is_link_local(ip.into()) { call.links() } else { Vec::new() };
    let scope = links.iter().find(|link| link.interface.holds(own)).map_or(0, |link| link.index);
    [&start(libc::AF_INET6)[..], &[0; 4], &ip.octets(), &scope.to_le_bytes()].concat()
}

pub(super) fn of_netlink(port: u32) -> Vec<u8> {
    [libc::AF_NETLINK as u32, port, 0].map(u32::to_le_bytes).concat()
}

/// Writes as much as there is room for, and then the whole length. It does nothing for a null pointer.
pub(super) fn write(call: &Call, bytes: &[u8], address: u64, len_at: u64) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let room = usize::try_from(call.memory.read::<i32>(len_at)?).map_err(|_| Errno::EINVAL)?;
    call.memory.write_many(address, &bytes[..room.min(bytes.len())])?;
    call.memory.write(len_at, bytes.len() as u32)
}
