//! The bytes of Open MPI's TCP transport: the hello, and the header before each fragment.

use bytes::{Buf, BufMut};

use crate::families::ompi::pairing::TcpQuirks;
use crate::wire::{Malformed, Unread};
use crate::{Bytes, Rank};

/// From 3.1 on it follows the name, in a field of 16 bytes.
const MAGIC: &[u8] = b"OPAL-TCP-BTL";
const HEADER: usize = 8;
const TYPE_SEND: u8 = 1;
/// ob1's tag for a match. Our fragments carry their own kind, so all go under this one.
const TAG_PML: u8 = 0x41;

/// A process's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Name {
    pub(super) job: u32,
    pub(super) rank: Rank,
}

fn hello_len(quirks: TcpQuirks) -> usize {
    if quirks.hello_has_magic { 24 } else { 8 }
}

impl Name {
    pub(super) fn hello(self, quirks: TcpQuirks) -> Bytes {
        let mut hello = Vec::with_capacity(24);
        hello.put_u32(self.job);
        hello.put_u32(self.rank.0);
        hello.put_slice(MAGIC);
        hello.resize(hello_len(quirks), 0);
        hello.into()
    }

    /// Takes a hello once all of it has arrived.
    pub(super) fn read(unread: &mut Unread, quirks: TcpQuirks) -> Option<Result<Self, Malformed>> {
        let mut hello = unread.take_body(0, hello_len(quirks))?;
        let name = Self { job: hello.get_u32(), rank: Rank(hello.get_u32()) };
        let genuine = hello.is_empty() || hello.starts_with(MAGIC);
        Some(if genuine { Ok(name) } else { Err(Malformed("a hello without the magic string")) })
    }
}

/// Tag, type, segment count and size. Two little-endian hosts keep their own order; if either
/// is big-endian, both use network order.
pub(super) fn header(size: usize, network_order: bool) -> Vec<u8> {
    let size = size as u32;
    let mut header = vec![TAG_PML, TYPE_SEND, 0, 0];
    header.extend(if network_order { size.to_be_bytes() } else { size.to_le_bytes() });
    header
}

/// Takes a fragment once all of it has arrived.
pub(super) fn read_fragment(
    unread: &mut Unread,
    network_order: bool,
    limit: usize,
) -> Result<Option<Bytes>, Malformed> {
    let Some([_, kind, _, _, size @ ..]) = unread.peek::<HEADER>() else { return Ok(None) };
    let size =
        if network_order { u32::from_be_bytes(size) } else { u32::from_le_bytes(size) } as usize;
    if kind != TYPE_SEND {
        Err(Malformed("a header of an unknown type"))
    } else if size > limit {
        Err(Malformed("a fragment larger than the receive buffer"))
    } else {
        Ok(unread.take_body(HEADER, size))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::families::ompi::pairing::Scheme;
    use crate::testing::{decode_all, seeded, split_stream};

    #[test]
    fn the_hello_is_open_mpis_byte_for_byte() {
        let name = Name { job: 0x4f1d_0001, rank: Rank(258) };
        assert_eq!(name.hello(Scheme::Ompi2.quirks()), b"\x4f\x1d\0\x01\0\0\x01\x02"[..]);
        assert_eq!(
            name.hello(Scheme::Ompi4.quirks()),
            b"\x4f\x1d\0\x01\0\0\x01\x02OPAL-TCP-BTL\0\0\0\0"[..]
        );
    }

    #[test]
    fn only_twelve_characters_of_the_magic_are_compared() {
        let read = |magic: &[u8]| {
            let mut unread = Unread::default();
            unread.push([b"\0\0\0\x07\0\0\0\x01", magic].concat().into());
            Name::read(&mut unread, Scheme::Ompi4.quirks()).unwrap()
        };
        assert_eq!(read(b"OPAL-TCP-BTLjunk"), Ok(Name { job: 7, rank: Rank(1) }));
        assert!(read(b"OPAL-TCP-BTX\0\0\0\0").is_err());
    }

    #[test]
    fn the_header_switches_to_network_order() {
        assert_eq!(header(0x0102, false), [0x41, 1, 0, 0, 2, 1, 0, 0]);
        assert_eq!(header(0x0102, true), [0x41, 1, 0, 0, 0, 0, 1, 2]);
    }

    fn streams() -> impl Strategy<Value = Vec<u8>> {
        let fragment = any::<Vec<u8>>().prop_map(|body| [header(body.len(), true), body].concat());
        prop::collection::vec(prop_oneof![4 => fragment, 1 => any::<Vec<u8>>()], 0..6)
            .prop_map(|all| all.concat())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fragments_do_not_depend_on_how_reads_are_split((whole, reads) in split_stream(streams())) {
            let decode = |unread: &mut Unread| read_fragment(unread, true, 90);
            prop_assert_eq!(decode_all(reads, decode), decode_all(vec![whole.into()], decode));
        }

        #[test]
        fn hellos_do_not_depend_on_how_reads_are_split((whole, reads) in split_stream(any::<Vec<u8>>())) {
            for scheme in [Scheme::Ompi1.quirks(), Scheme::Ompi4.quirks()] {
                let decode = |unread: &mut Unread| Name::read(unread, scheme).transpose();
                prop_assert_eq!(decode_all(reads.clone(), decode), decode_all(vec![whole.clone().into()], decode));
            }
        }
    }
}
