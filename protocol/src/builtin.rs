//! The protocols that come with wireup, chosen by name.

use std::time::Duration;

use serde::Serialize;

use crate::blocking::Blocking;
use crate::mca::Mca;
use crate::mpich_v::MpichV;
use crate::ob1::Ob1;
use crate::pairing::Scheme;
use crate::robust::Robust;
use crate::text::suggest;
use crate::{Boot, Bytes, Input, Node, Out, Rank, Shared, StreamId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Behaviour {
    Robust,
    OpenMpi(Scheme),
    MpichV,
}

/// One way of behaving within a protocol. A profile named after other software behaves as that
/// software does, defects included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// The protocol's name.
    pub protocol: &'static str,
    /// The profile's name.
    pub name: &'static str,
    /// What it is, in a line.
    pub summary: &'static str,
    pub(crate) behaviour: Behaviour,
}

const fn tcp(name: &'static str, behaviour: Behaviour, summary: &'static str) -> Profile {
    Profile { protocol: "tcp", name, summary, behaviour }
}

/// An unknown protocol or profile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {what} `{name}`")]
#[non_exhaustive]
pub struct UnknownName {
    /// `protocol` or `profile`.
    pub what: &'static str,
    /// The name that was given.
    pub name: String,
    /// The likely mend.
    pub help: String,
}

impl Profile {
    /// Every profile of every built-in protocol.
    pub const ALL: &[Self] = &[
        tcp("robust", Behaviour::Robust, "tries every rail, authenticates, retries and fails over"),
        tcp("ompi-1", Behaviour::OpenMpi(Scheme::Ompi1), "Open MPI 1.x"),
        tcp("ompi-2", Behaviour::OpenMpi(Scheme::Ompi2), "Open MPI 2.x: no loopback guard"),
        tcp("ompi-4", Behaviour::OpenMpi(Scheme::Ompi4), "Open MPI 4.1: binds its source"),
        tcp("ompi-5", Behaviour::OpenMpi(Scheme::Ompi5Netlink), "Open MPI 5.0, pairing by routes"),
        tcp(
            "ompi-5-weighted",
            Behaviour::OpenMpi(Scheme::Ompi5Weighted),
            "Open MPI 5.0, pairing by addresses",
        ),
        tcp("mpich-v", Behaviour::MpichV, "MPICH-V: fixed addresses, and an A or R byte"),
    ];

    /// Looks a profile up by name, in any letter case.
    pub fn find(protocol: &str, profile: &str) -> Result<Self, UnknownName> {
        let same = |known: &str, given: &str| known.eq_ignore_ascii_case(given.trim());
        let of_protocol = || Self::ALL.iter().filter(|known| same(known.protocol, protocol));
        if of_protocol().next().is_none() {
            let mut protocols: Vec<_> = Self::ALL.iter().map(|known| known.protocol).collect();
            protocols.dedup();
            let help = suggest(protocol, protocols);
            return Err(UnknownName { what: "protocol", name: protocol.to_owned(), help });
        }
        of_protocol().find(|known| same(known.name, profile)).copied().ok_or_else(|| {
            let help = suggest(profile, of_protocol().map(|known| known.name));
            UnknownName { what: "profile", name: profile.to_owned(), help }
        })
    }
}

/// The configuration of a [`Builtin`] node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Which protocol and profile.
    pub profile: Profile,
    /// Open MPI's parameters.
    pub mca: Mca,
    /// Overrides the profile's listen backlog.
    pub backlog: Option<u32>,
    /// How long a `robust` profile waits without progress before it gives a peer up.
    pub deadline: Duration,
}

impl Settings {
    /// A profile with its defaults.
    pub fn new(profile: Profile) -> Self {
        Self { profile, mca: Mca::default(), backlog: None, deadline: Duration::from_secs(30) }
    }
}

/// The timers of the built-in protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Timer {
    /// Decide about a connection whose hello has been read.
    Arbitrate(StreamId),
    /// Close a connection that has not proved who it is.
    Stranger(StreamId),
    /// Dial a peer again.
    Retry(Rank),
    /// Tell a peer what has arrived.
    Acknowledge(Rank),
    /// Look for silence from a peer.
    Tick(Rank),
}

/// A node of any built-in protocol.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Builtin(Kind);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Robust(Box<Robust>),
    Ob1(Box<Ob1>),
    MpichV(Box<MpichV>),
}

impl Node for Builtin {
    type Config = Shared<Settings>;
    type Timer = Timer;

    fn start(settings: &Shared<Settings>, boot: &Boot, out: &mut Out<Timer>) -> Self {
        Self(match settings.profile.behaviour {
            Behaviour::Robust => Kind::Robust(Robust::start(settings, boot, out).into()),
            Behaviour::OpenMpi(scheme) => Kind::Ob1(Ob1::start(scheme, settings, boot, out).into()),
            Behaviour::MpichV => Kind::MpichV(MpichV::start(settings, boot, out).into()),
        })
    }

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match &mut self.0 {
            Kind::Robust(node) => node.handle(input, out),
            Kind::Ob1(node) => node.react_or_defer(input, out),
            Kind::MpichV(node) => node.react_or_defer(input, out),
        }
    }

    fn marks(settings: &Shared<Settings>) -> Vec<&'static str> {
        match settings.profile.behaviour {
            Behaviour::Robust => Robust::MARKS.to_vec(),
            Behaviour::OpenMpi(_) | Behaviour::MpichV => {
                vec!["crossed dial refused", "crossed dial yielded"]
            }
        }
    }

    fn foreign_hello(settings: &Shared<Settings>, from: Rank, target: &Boot) -> Bytes {
        match settings.profile.behaviour {
            Behaviour::Robust => Robust::foreign_hello(from, target.rank),
            Behaviour::OpenMpi(scheme) => Ob1::foreign_hello(scheme, from, target),
            Behaviour::MpichV => MpichV::hello(from, target.host.big_endian),
        }
    }
}
