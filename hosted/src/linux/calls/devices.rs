//! `ioctl`: what waits in a socket, and the old way to ask about interfaces.

use std::net::{IpAddr, SocketAddr};

use libc::{
    SIOCETHTOOL, SIOCGIFADDR, SIOCGIFBRDADDR, SIOCGIFCONF, SIOCGIFDSTADDR, SIOCGIFFLAGS,
    SIOCGIFHWADDR, SIOCGIFINDEX, SIOCGIFMETRIC, SIOCGIFMTU, SIOCGIFNAME, SIOCGIFNETMASK,
    SIOCGIFTXQLEN,
};
use nix::errno::Errno;

use super::addresses;
use super::call::{Call, Kind, Reply};
use crate::linux::error::Result;
use crate::linux::host::Link;

/// An `ifreq` is a name and then a value.
const NAME: usize = 16;
const REQUEST: usize = 40;
const ETHTOOL_GSET: u32 = 1;

pub(super) fn ioctl(call: &mut Call) -> Result<Reply> {
    let [fd, request, address, ..] = call.args;
    let (file, request) = (call.file(fd)?, u64::from(request as u32));
    let is_socket = matches!(file.kind, Kind::Simulated(_) | Kind::UnixSocket);
    match (request, call.socket(&file).map(|socket| socket.id)) {
        (libc::FIONREAD | libc::TIOCOUTQ, Some(id)) => {
            let queued =
                call.system.cluster.sockets().queued(id)[usize::from(request == libc::TIOCOUTQ)];
            call.memory.write(address, queued as i32)?
        }
        (SIOCGIFCONF, _) if is_socket => list(call, address)?,
        (SIOCGIFNAME..=0x89ff, _) if is_socket => ask(call, request, address)?,
        _ => return call.run(),
    }
    Ok(Reply::Return(0))
}

fn padded(mut bytes: Vec<u8>, len: usize) -> Vec<u8> {
    bytes.resize(len, 0);
    bytes
}

fn name(text: &str) -> Vec<u8> {
    padded(padded(text.into(), NAME - 1), NAME)
}

fn encode(call: &Call, ip: IpAddr) -> Vec<u8> {
    addresses::encode(call, false, SocketAddr::new(ip, 0), ip)
}

fn list(call: &Call, address: u64) -> Result<()> {
    let [room, buffer] = call.memory.read::<[u64; 2]>(address)?;
    let links = call.links();
    let entry = |(net, label): (wireup_protocol::host::IpNet, _)| {
        padded([name(label), encode(call, net.addr())].concat(), REQUEST)
    };
    let mut entries: Vec<u8> =
        links.iter().flat_map(|link| link.addresses(false)).flat_map(entry).collect();
    if buffer != 0 {
        entries.truncate((room as i32).max(0) as usize / REQUEST * REQUEST);
        call.memory.write_many(buffer, &entries)?;
    }
    call.memory.write(address, entries.len() as i32)
}

fn ask(call: &Call, request: u64, address: u64) -> Result<()> {
    let (links, value_at) = (call.links(), address + NAME as u64);
    if request == SIOCGIFNAME {
        let index: u32 = call.memory.read(value_at)?;
        let link = links.iter().find(|link| link.index == index).ok_or(Errno::ENODEV)?;
        return call.memory.write_many(address, &name(&link.interface.name));
    }
    let given: [u8; NAME] = call.memory.read(address)?;
    let label = String::from_utf8_lossy(given.split(|&byte| byte == 0).next().unwrap_or_default());
    let is_named = |link: &&Link| label.split(':').next() == Some(&link.interface.name);
    let link = links.iter().find(is_named).ok_or(Errno::ENODEV)?;
    // As 4.4BSD did, Linux prefers the address that the request already holds.
    let held: [u8; 8] = call.memory.read(value_at)?;
    let labelled = || link.addresses(false).filter(|it| it.1 == label).map(|it| it.0);
    let same =
        labelled().find(|net| encode(call, net.addr())[4..8] == held[4..] && held[..2] == [2, 0]);
    let net = same.or_else(|| labelled().next()).ok_or(Errno::EADDRNOTAVAIL);
    let value = match request {
        SIOCGIFFLAGS => (link.flags() as u16).to_le_bytes().into(),
        SIOCGIFINDEX => link.index.to_le_bytes().into(),
        SIOCGIFMTU => link.interface.mtu.to_le_bytes().into(),
        SIOCGIFMETRIC => 0u32.to_le_bytes().into(),
        SIOCGIFTXQLEN => 1000u32.to_le_bytes().into(),
        SIOCGIFHWADDR => padded([&link.hardware_type().to_le_bytes()[..], &link.mac].concat(), 16),
        SIOCGIFADDR | SIOCGIFDSTADDR => encode(call, net?.addr()),
        SIOCGIFNETMASK => encode(call, net?.netmask()),
        SIOCGIFBRDADDR => encode(call, net?.broadcast()),
        SIOCETHTOOL => return tell_speed(call, link, call.memory.read(value_at)?),
        _ => return Err(Errno::EOPNOTSUPP.into()),
    };
    call.memory.write_many(value_at, &value)
}

/// Fills an `ethtool_cmd`, whose speed is in two halves.
fn tell_speed(call: &Call, link: &Link, address: u64) -> Result<()> {
    const FULL_DUPLEX: u32 = 1 << 16;
    let is_asked = call.memory.read::<u32>(address)? == ETHTOOL_GSET;
    let speed = link.speed().filter(|_| is_asked).ok_or(Errno::EOPNOTSUPP)?;
    let words = [ETHTOOL_GSET, 0, 0, speed & 0xffff | FULL_DUPLEX, 0, 0, 0, speed >> 16, 0, 0, 0];
    call.memory.write(address, words)
}
