//! The transports under ob1, and which of them an event or a fragment is for.

use serde::{Deserialize, Serialize};

use super::Event;
use super::fragment::Fragment;
use super::openib::{OpenibBtl, OpenibCard};
use super::tcp::{TcpBtl, TcpCard};
use crate::families::ompi::mca::Btl;
use crate::families::ompi::profiles::{Settings, Timer};
use crate::selection::Figures;
use crate::{Boot, Input, ListenerId, Out, Rank, Shared, StreamId, Transport};

/// A transport and one of its modules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Path {
    /// Open MPI's `self`.
    Own,
    Local,
    Openib(usize),
    Tcp(usize),
}

impl Path {
    pub(super) fn btl(self) -> Btl {
        match self {
            Self::Own => Btl::Own,
            Self::Local => Btl::Sm,
            Self::Openib(_) => Btl::Openib,
            Self::Tcp(_) => Btl::Tcp,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) host: String,
    pub(super) big_endian: bool,
    pub(super) local: Option<TcpCard>,
    pub(super) openib: Option<OpenibCard>,
    pub(super) tcp: Option<TcpCard>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Btls {
    local: Option<TcpBtl>,
    pub(super) openib: Option<OpenibBtl>,
    tcp: Option<TcpBtl>,
    /// Why those that were asked for and are missing are off.
    pub(super) off: Shared<Vec<String>>,
}

impl Btls {
    pub(super) fn start(
        settings: &Shared<Settings>,
        boot: &Shared<Boot>,
        out: &mut Out<Timer>,
    ) -> Self {
        fn running<T>(
            name: &str,
            started: Option<Result<T, String>>,
            off: &mut Vec<String>,
        ) -> Option<T> {
            started?.map_err(|why| off.push(format!("{name} is turned off, because {why}"))).ok()
        }
        let components = settings.quirks;
        let mut off = Vec::new();
        let uses = |btl| settings.options.uses(btl);
        let mut stream = |scheme, transport| TcpBtl::start(scheme, transport, settings, boot, out);
        let tcp = running(
            "TCP",
            components.tcp.filter(|_| uses(Btl::Tcp)).map(|scheme| stream(scheme, Transport::Tcp)),
            &mut off,
        );
        let local = components
            .tcp
            .filter(|_| components.local && uses(Btl::Sm))
            .map(|scheme| stream(scheme, Transport::Local));
        let local = running("local", local, &mut off);
        let openib = components
            .openib
            .filter(|_| uses(Btl::Openib))
            .map(|style| OpenibBtl::start(style, settings, boot, out));
        Self { local, openib: running("openib", openib, &mut off), tcp, off: Shared::new(off) }
    }

    pub(super) fn paths(&self, settings: &Settings) -> Vec<(Path, Figures)> {
        let own = settings.options.uses(Btl::Own).then(|| {
            (Path::Own, settings.options.figures(Btl::Own, &crate::host::Interface::loopback()))
        });
        let local =
            self.local.iter().flat_map(TcpBtl::figures).map(|figures| (Path::Local, figures));
        let openib = (0..).map(Path::Openib).zip(self.openib.iter().flat_map(OpenibBtl::figures));
        let tcp = (0..).map(Path::Tcp).zip(self.tcp.iter().flat_map(TcpBtl::figures));
        own.into_iter().chain(local).chain(openib).chain(tcp).collect()
    }

    pub(super) fn bound(&mut self, listener: ListenerId, port: u16) {
        for btl in self.streams().filter(|btl| btl.listener == listener) {
            btl.port = Some(port);
        }
        if let Some(openib) = self.openib.as_mut().filter(|openib| openib.listener == listener) {
            openib.port = Some(port);
        }
    }

    /// The card, once every transport has its port.
    pub(super) fn card(&self, boot: &Boot) -> Option<Card> {
        Some(Card {
            host: boot.host.name.clone(),
            big_endian: boot.host.big_endian,
            local: self.local.as_ref().map_or(Some(None), |btl| btl.card().map(Some))?,
            openib: self.openib.as_ref().map_or(Some(None), |btl| btl.card().map(Some))?,
            tcp: self.tcp.as_ref().map_or(Some(None), |btl| btl.card().map(Some))?,
        })
    }

    /// Returns the paths that reach the peer.
    pub(super) fn add_peer(
        &mut self,
        peer: Rank,
        card: &Card,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) -> Vec<Path> {
        let mut reached: Vec<Path> =
            self.streams().flat_map(|btl| btl.add_peer(peer, card, events, out)).collect();
        reached.extend(
            self.openib
                .iter_mut()
                .flat_map(|openib| openib.add_peer(peer, card, out))
                .map(Path::Openib),
        );
        reached
    }

    /// Sends a fragment, or with none only connects.
    pub(super) fn send(
        &mut self,
        peer: Rank,
        path: Path,
        fragment: Option<Fragment>,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        match (path, self, fragment) {
            (Path::Own, _, Some(fragment)) => {
                let (header, payload) = fragment.encode();
                events.push(Event::Received {
                    peer,
                    path,
                    fragment: [&header[..], &payload].concat().into(),
                });
            }
            (Path::Local, Self { local: Some(btl), .. }, Some(fragment)) => {
                btl.send(peer, 0, fragment, out)
            }
            (Path::Local, Self { local: Some(btl), .. }, None) => btl.connect(peer, 0, out),
            (Path::Tcp(module), Self { tcp: Some(btl), .. }, Some(fragment)) => {
                btl.send(peer, module, fragment, out)
            }
            (Path::Tcp(module), Self { tcp: Some(btl), .. }, None) => {
                btl.connect(peer, module, out)
            }
            (Path::Openib(module), Self { openib: Some(btl), .. }, Some(fragment)) => {
                btl.send(peer, module, fragment, out)
            }
            (Path::Openib(module), Self { openib: Some(btl), .. }, None) => {
                btl.connect(peer, module, out)
            }
            _ => {}
        }
    }

    pub(super) fn handle(
        &mut self,
        input: Input<Timer>,
        events: &mut Vec<Event>,
        out: &mut Out<Timer>,
    ) {
        if let Some(btl) = self.streams().find(|btl| btl.owns(&input)) {
            return btl.handle(input, events, out);
        }
        if let Some(openib) = &mut self.openib {
            openib.handle(input, events, out);
        }
    }

    pub(super) fn audit(&mut self, hung: bool, out: &mut Out<Timer>) {
        self.streams().filter(|_| hung).for_each(|btl| btl.diagnose(out));
        self.openib.iter().for_each(|openib| openib.audit(hung, out));
    }

    pub(super) fn blocked_on(&self) -> Option<StreamId> {
        self.tcp.iter().chain(&self.local).find_map(TcpBtl::blocked_on)
    }

    fn streams(&mut self) -> impl Iterator<Item = &mut TcpBtl> {
        self.tcp.iter_mut().chain(&mut self.local)
    }
}
