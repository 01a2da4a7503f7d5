//! The protocols that come with wireup, chosen by name.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::blocking::Blocking;
use crate::cts::Style;
use crate::mca::Mca;
use crate::mpich_v::MpichV;
use crate::ob1::Ob1;
use crate::pairing::Scheme;
use crate::psm::{self, AvVersion, Caller, EndpointTimer, Psm};
use crate::robust::Robust;
use crate::text::suggest;
use crate::{Boot, Bytes, Input, Node, Out, Rank, Shared, StreamId, Transport};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Behaviour {
    Robust(&'static [Transport]),
    OpenMpi(Components),
    MpichV,
    Psm(Caller),
}

/// Which of Open MPI's transports a profile has, and of what vintage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Components {
    pub(crate) local: bool,
    pub(crate) openib: Option<Style>,
    pub(crate) tcp: Option<Scheme>,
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

const fn profile(
    protocol: &'static str,
    name: &'static str,
    behaviour: Behaviour,
    summary: &'static str,
) -> Profile {
    Profile { protocol, name, summary, behaviour }
}

const fn ompi_tcp(name: &'static str, scheme: Scheme, summary: &'static str) -> Profile {
    profile(
        "tcp",
        name,
        Behaviour::OpenMpi(Components { local: false, openib: None, tcp: Some(scheme) }),
        summary,
    )
}

const fn ompi_cts(name: &'static str, style: Style, summary: &'static str) -> Profile {
    profile(
        "cts",
        name,
        Behaviour::OpenMpi(Components { local: false, openib: Some(style), tcp: None }),
        summary,
    )
}

const fn psm(name: &'static str, caller: Caller, summary: &'static str) -> Profile {
    profile("psm", name, Behaviour::Psm(caller), summary)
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
        profile(
            "tcp",
            "robust",
            Behaviour::Robust(&[Transport::Tcp]),
            "tries every rail, authenticates, retries and fails over",
        ),
        ompi_tcp("ompi-1", Scheme::Ompi1, "Open MPI 1.x"),
        ompi_tcp("ompi-2", Scheme::Ompi2, "Open MPI 2.x: no loopback guard"),
        ompi_tcp("ompi-4", Scheme::Ompi4, "Open MPI 4.1: binds its source"),
        ompi_tcp("ompi-5", Scheme::Ompi5Netlink, "Open MPI 5.0, pairing by routes"),
        ompi_tcp("ompi-5-weighted", Scheme::Ompi5Weighted, "Open MPI 5.0, pairing by addresses"),
        profile(
            "tcp",
            "mpich-v",
            Behaviour::MpichV,
            "MPICH-V: fixed addresses, and an A or R byte",
        ),
        profile(
            "cts",
            "robust",
            Behaviour::Robust(&[Transport::Cts]),
            "adds time-outs and reconnects, and refuses queues that can stall",
        ),
        ompi_cts("openib", Style::Openib, "Open MPI's openib with rdmacm"),
        ompi_cts("no-cts", Style::NoCts, "sends as soon as its own end is established"),
        psm("robust", Caller::Robust, "no starvation, retries after a time-out, survives restarts"),
        psm("ompi-mtl", Caller::OmpiMtl, "Open MPI's PSM layer: one batch, and a report by error"),
        psm("pscom", Caller::Pscom, "ParaStation: one peer at a time, and no time-out"),
        psm("psm-example", Caller::Example, "the example in PSM's header, which ignores errors"),
        psm(
            "libfabric-2014",
            Caller::Libfabric(AvVersion::Of2014),
            "fi_av_insert that returns one error",
        ),
        psm(
            "libfabric-2015",
            Caller::Libfabric(AvVersion::Of2015),
            "fi_av_insert that fails duplicates",
        ),
        psm(
            "libfabric-2017",
            Caller::Libfabric(AvVersion::Of2017),
            "fi_av_insert of libfabric 1.5",
        ),
        profile(
            "stack",
            "robust",
            Behaviour::Robust(&[Transport::Local, Transport::Cts, Transport::Tcp]),
            "fails over to the next transport and loses nothing",
        ),
        profile(
            "stack",
            "r2",
            Behaviour::OpenMpi(Components {
                local: true,
                openib: Some(Style::Openib),
                tcp: Some(Scheme::Ompi4),
            }),
            "Open MPI's r2: only the most exclusive transport, and no fallback",
        ),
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
    /// Those of the `psm` protocol.
    pub psm: psm::Options,
    /// Overrides the profile's listen backlog.
    pub backlog: Option<u32>,
    /// How long a `robust` profile waits without progress before it gives a peer up.
    pub deadline: Duration,
    /// Lifts `openib`'s refusal of iWARP peers on its own host, so that one machine can run it.
    pub iwarp_within_host: bool,
}

impl Settings {
    /// A profile with its defaults.
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            mca: Mca::default(),
            psm: psm::Options::default(),
            backlog: None,
            deadline: Duration::from_secs(30),
            iwarp_within_host: false,
        }
    }
}

/// The timers of the built-in protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Timer {
    /// Decide about a connection whose hello has been read.
    Arbitrate(StreamId),
    /// Close a connection that has not proved who it is.
    Stranger(u64),
    /// Dial a peer again, or send to it again.
    Retry(Rank),
    /// Tell a peer what has arrived.
    Acknowledge(Rank),
    /// Look for silence from a peer.
    Tick(Rank),
    /// One of the PSM library's.
    Psm(EndpointTimer),
}

/// A node of any built-in protocol.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Builtin(Kind);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Robust(Box<Robust>),
    Ob1(Box<Ob1>),
    MpichV(Box<MpichV>),
    Psm(Box<Psm>),
}

impl Node for Builtin {
    type Config = Shared<Settings>;
    type Timer = Timer;

    fn start(settings: &Shared<Settings>, boot: &Boot, out: &mut Out<Timer>) -> Self {
        Self(match settings.profile.behaviour {
            Behaviour::Robust(transports) => {
                Kind::Robust(Robust::start(transports, settings, boot, out).into())
            }
            Behaviour::OpenMpi(components) => {
                Kind::Ob1(Ob1::start(components, settings, boot, out).into())
            }
            Behaviour::MpichV => Kind::MpichV(MpichV::start(settings, boot, out).into()),
            Behaviour::Psm(caller) => Kind::Psm(Psm::start(caller, settings, boot, out).into()),
        })
    }

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match &mut self.0 {
            Kind::Robust(node) => node.handle(input, out),
            Kind::Ob1(node) => node.react_or_defer(input, out),
            Kind::MpichV(node) => node.react_or_defer(input, out),
            Kind::Psm(node) => node.handle(input, out),
        }
    }

    fn marks(settings: &Shared<Settings>) -> Vec<&'static str> {
        match settings.profile.behaviour {
            Behaviour::Robust(transports) => Robust::marks(transports),
            Behaviour::OpenMpi(components) => Ob1::marks(components),
            Behaviour::MpichV => vec!["crossed dial refused", "crossed dial yielded"],
            Behaviour::Psm(Caller::Robust) => [Psm::MARKS, &["peer restarted"]].concat(),
            Behaviour::Psm(_) => Psm::MARKS.to_vec(),
        }
    }

    fn foreign_hello(settings: &Shared<Settings>, from: Rank, target: &Boot) -> Bytes {
        match settings.profile.behaviour {
            Behaviour::Robust(_) => Robust::foreign_hello(from, target),
            Behaviour::OpenMpi(components) => Ob1::foreign_hello(components, from, target),
            Behaviour::MpichV => MpichV::hello(from, target.host.big_endian),
            Behaviour::Psm(_) => Psm::foreign_hello(from, target),
        }
    }
}
