//! How NCCL's releases differ.

use crate::Carrier;
use crate::family::Row;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quirks {
    /// Since 2.28, an interface that is down or has no carrier is passed over.
    pub(super) needs_carrier: bool,
    /// Since 2.28, `virbr` is the last resort, and no card like any other.
    pub(super) shuns_virbr: bool,
    /// Since 2.24, a dial is repeated on a new socket, after a pause that grows. Before, it was
    /// repeated on the same one, which Linux allows only if that socket blocks.
    pub(super) redials_afresh: bool,
}

pub(super) const PROFILES: &[Row<Quirks>] = &[
    Row {
        protocol: "tcp",
        name: "nccl",
        summary: "NCCL 2.28 and later over sockets: a root, a ring, then each interface",
        carriers: &[Carrier::Streams],
        quirks: Quirks { needs_carrier: true, shuns_virbr: true, redials_afresh: true },
    },
    Row {
        protocol: "tcp",
        name: "nccl-2.21",
        summary: "NCCL 2.21: takes dead interfaces and virbr0, and hardly dials again",
        carriers: &[Carrier::Streams],
        quirks: Quirks { needs_carrier: false, shuns_virbr: false, redials_afresh: false },
    },
];
