//! Listing one kind of the kernel's network objects over netlink.
//!
//! Attributes stay bytes until they are asked for, so one that wireup has no use for cannot stop it.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::{
    Emitable, NLA_HEADER_SIZE, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer, NetlinkHeader, NlasIterator,
};
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

/// The body of each message. The error is `Interrupted` if the list changed while it was read.
pub(super) fn dump(message_type: u16, request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    dump_of(NETLINK_ROUTE, message_type, request)
}

/// The same for another family of netlink than that of routing.
pub(super) fn dump_of(
    family: isize,
    message_type: u16,
    request: &[u8],
) -> io::Result<Vec<Vec<u8>>> {
    let mut header = NetlinkHeader::default();
    header.length = (header.buffer_len() + request.len()) as u32;
    header.message_type = message_type;
    header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    let mut bytes = vec![0; header.buffer_len()];
    header.emit(&mut bytes);
    bytes.extend(request);

    let mut socket = Socket::new(family)?;
    socket.bind_auto()?;
    socket.send_to(&bytes, &SocketAddr::new(0, 0), 0)?;
    gather(|| Ok(socket.recv_from_full()?.0))
}

fn gather(mut receive: impl FnMut() -> io::Result<Vec<u8>>) -> io::Result<Vec<Vec<u8>>> {
    let mut bodies = Vec::new();
    loop {
        let datagram = receive()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            if message.flags() & NLM_F_DUMP_INTR != 0 {
                return Err(io::Error::new(io::ErrorKind::Interrupted, "they keep changing"));
            }
            if matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                return match number(message.payload()).unwrap_or(0).cast_signed() {
                    0 => Ok(bodies),
                    code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                };
            }
            bodies.push(message.payload().to_vec());
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// The 32 bits that `bytes` start with.
pub(super) fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

pub(super) fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

#[derive(Clone, Copy)]
pub(super) struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    /// Those that follow a header of so many bytes.
    pub(super) fn after(header: usize, body: &'a [u8]) -> Self {
        Self(body.get(header..).unwrap_or_default())
    }

    pub(super) fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        let mut attributes = NlasIterator::new(self.0).map_while(Result::ok);
        let attribute = attributes.find(|attribute| attribute.kind() == kind)?;
        let end = attribute.length().into();
        attribute.into_inner().get(NLA_HEADER_SIZE..end)
    }

    pub(super) fn number(self, kind: u16) -> Option<u32> {
        number(self.bytes(kind)?)
    }

    pub(super) fn ip(self, kind: u16) -> Option<IpAddr> {
        ip(self.bytes(kind)?)
    }

    /// A name is any bytes. Those that are not UTF-8 become `\xe9`, so that different names stay different.
    pub(super) fn name(self, kind: u16) -> Option<String> {
        let bytes = self.bytes(kind)?.split(|&byte| byte == 0).next()?;
        let chunks = bytes.utf8_chunks();
        Some(chunks.map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kind: u16, flags: u16, body: i32) -> Vec<u8> {
        let length = 20u32.to_ne_bytes();
        [&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body.to_ne_bytes()]
            .concat()
    }

    #[test]
    fn only_a_dump_that_ends_well_is_whole() {
        let ending = |flags, code| {
            gather(|| Ok([message(16, 0, 7), message(NLMSG_DONE, flags, code)].concat()))
        };
        assert_eq!(ending(0, 0).unwrap(), [7i32.to_ne_bytes()]);
        assert_eq!(ending(0, -90).unwrap_err().raw_os_error(), Some(90));
        assert_eq!(ending(NLM_F_DUMP_INTR, 0).unwrap_err().kind(), io::ErrorKind::Interrupted);
    }

    #[test]
    fn a_name_may_be_any_bytes() {
        let attribute = [&9u16.to_ne_bytes()[..], &3u16.to_ne_bytes(), b"caf\xe9\0\0\0\0"].concat();
        assert_eq!(Attributes::after(0, &attribute).name(3).unwrap(), r"caf\xe9");
    }
}
