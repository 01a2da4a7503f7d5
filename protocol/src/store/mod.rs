//! PyTorch's store, at which the ranks meet before their backend connects them.
//!
//! Rank 0 serves `MASTER_PORT` on all its addresses, and every rank dials `MASTER_ADDR`, rank 0 too.
//! Where that is not set, the job's own exchange stands in, as a file on a shared disk would.

pub(crate) mod advice;
mod client;
mod server;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::client::Client;
use self::server::Server;
use crate::family::{Timer, TimerKind};
use crate::host::Host;
use crate::settings::{Key, Kind, SettingError, Table, Value};
use crate::text::duration;
use crate::wire::encode;
use crate::{Boot, Bytes, Input, Out, Rank, Reason};

pub(crate) const ADDRESS: &str = "MASTER_ADDR";
pub(crate) const PORT: &str = "MASTER_PORT";
/// The default of `torchrun`.
const USUAL_PORT: u16 = 29500;
const TIMEOUT: TimerKind = TimerKind("store-timeout");

/// The `[protocol.settings]` of a family that meets at the store.
pub(crate) const TABLE: Table = Table {
    name: "settings",
    keys: &[Key { name: "timeout", kind: Kind::Time, about: "The timeout of init_process_group" }],
    for_all_families: false,
};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) timeout: Option<Duration>,
}

impl Options {
    pub(crate) fn set(&mut self, key: &str, value: Value) -> Result<(), SettingError> {
        match (key, value) {
            ("timeout", Value::Time(time)) if time.is_zero() => {
                Err(SettingError::new("the timeout is zero", "give a time, such as \"30min\""))
            }
            ("timeout", Value::Time(time)) => {
                self.timeout = Some(time);
                Ok(())
            }
            _ => Err(SettingError::unlisted(key, value)),
        }
    }
}

/// Where a host's variables say that the store is, if they do.
pub(crate) fn master(host: &Host) -> Result<Option<(&str, u16)>, String> {
    let Some(name) = host.variable(ADDRESS).filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    let port = host.variable(PORT).map_or(Ok(USUAL_PORT), |text| {
        let port = text.trim().parse().ok().filter(|&port| port > 0);
        port.ok_or_else(|| format!("{PORT} is {text:?}, which is not a port"))
    })?;
    Ok(Some((name, port)))
}

/// A rank, and which of its cards.
type Slot = (Rank, u16);

/// A client opens with a fixed number, which names no job.
#[derive(Serialize, Deserialize)]
enum Query {
    Join { magic: u32 },
    Set(Slot, Bytes),
    Get(Slot),
}

const MAGIC: u32 = 0x3c85_f7ce;

/// One rank's side of the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    rank: Rank,
    size: u32,
    timeout: Duration,
    way: Way,
    has_joined: bool,
    /// The one card that has been asked for, and the answer once it has come.
    wanted: Option<(Slot, Option<Bytes>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Way {
    Exchange { is_fenced: bool },
    Tcp { client: Box<Client>, server: Option<Server> },
    Broken,
}

impl Store {
    pub(crate) fn start(boot: &Boot, host: &Host, timeout: Duration, out: &mut Out<Timer>) -> Self {
        let way = match master(host) {
            Ok(None) => Way::Exchange { is_fenced: false },
            Ok(Some((name, port))) => {
                let server = (boot.rank == Rank(0)).then(|| Server::start(port, out));
                let mut client = Client::new(name, host.resolve(name), port, boot.seed);
                if server.is_none() {
                    client.dial(out);
                }
                out.set_timer(TIMEOUT.only(), timeout);
                Way::Tcp { client: client.into(), server }
            }
            Err(why) => {
                out.cause("bad-setting").fail(None, Reason::Settings, why);
                Way::Broken
            }
        };
        let has_joined = matches!(way, Way::Exchange { .. });
        Self { rank: boot.rank, size: boot.size, timeout, way, has_joined, wanted: None }
    }

    /// Whether the rank may go on. Rank 0 alone waits for all the others.
    pub(crate) fn has_joined(&self) -> bool {
        self.has_joined
    }

    /// Every rank does this once, when it has joined.
    pub(crate) fn publish(&mut self, cards: Vec<Bytes>, out: &mut Out<Timer>) {
        if let Way::Tcp { client, .. } = &self.way {
            let sets = (0..).zip(cards).map(|(slot, card)| Query::Set((self.rank, slot), card));
            return sets.for_each(|set| client.send(&set, out));
        }
        out.put(encode(&cards));
        out.fence();
    }

    /// A rank's card, if it has come. The first call asks for it.
    pub(crate) fn card(&mut self, rank: Rank, slot: u16, out: &mut Out<Timer>) -> Option<Bytes> {
        if self.wanted.is_none() {
            self.wanted = Some(((rank, slot), None));
            out.set_timer(TIMEOUT.only(), self.timeout);
            match &self.way {
                Way::Tcp { client, .. } => client.send(&Query::Get((rank, slot)), out),
                Way::Exchange { is_fenced: true } => out.get(rank),
                Way::Exchange { is_fenced: false } | Way::Broken => {}
            }
        }
        if let (Way::Tcp { client, .. }, Some((_, None))) = (&self.way, &self.wanted) {
            client.fail_if_lost(out);
        }
        let (_, card) = self.wanted.take_if(|(_, card)| card.is_some())?;
        out.cancel_timer(TIMEOUT.only());
        card
    }

    /// Gives back an input that is not the store's.
    pub(crate) fn handle(
        &mut self,
        input: Input<Timer>,
        out: &mut Out<Timer>,
    ) -> Option<Input<Timer>> {
        let mut answer = None;
        let left = match (input, &mut self.way) {
            (Input::Fired(Timer { kind: TIMEOUT, .. }), _) => {
                if let Some((peer, name, what)) = self.awaited() {
                    let detail = format!("after {}, {what}", duration(self.timeout));
                    out.cause(name).fail(peer, Reason::TimedOut, detail);
                }
                None
            }
            (input @ Input::Audit { hung: true }, _) => {
                if let Some((peer, name, what)) = self.awaited() {
                    out.cause(name).warn(peer, what);
                }
                Some(input)
            }
            (Input::Fenced, Way::Exchange { is_fenced }) => {
                *is_fenced = true;
                self.wanted.iter().for_each(|((rank, _), _)| out.get(*rank));
                None
            }
            (Input::Got { card, .. }, Way::Exchange { .. }) => {
                let cards: Vec<Bytes> = postcard::from_bytes(&card).unwrap_or_default();
                let slot = self.wanted.as_ref().map(|((_, slot), _)| usize::from(*slot));
                answer = slot.and_then(|slot| cards.get(slot).cloned());
                None
            }
            (input, Way::Tcp { client, server }) => {
                let left = match server {
                    Some(server) => server.handle(input, client, out),
                    None => Some(input),
                };
                let left = left.and_then(|input| client.handle(input, &mut answer, out));
                let has_all = server.as_ref().is_none_or(|server| server.joined() >= self.size);
                if !self.has_joined && client.is_connected() && has_all {
                    self.has_joined = true;
                    out.cancel_timer(TIMEOUT.only());
                }
                left
            }
            (input, _) => Some(input),
        };
        if let (Some((_, card)), Some(answer)) = (&mut self.wanted, answer) {
            *card = Some(answer);
        }
        left
    }

    /// Whom the rank waits for, a name for that, and the same in words.
    fn awaited(&self) -> Option<(Option<Rank>, &'static str, String)> {
        match (&self.way, &self.wanted) {
            (Way::Tcp { client, .. }, _) if !client.is_connected() => {
                Some((Some(Rank(0)), "store-unreachable", client.trouble()))
            }
            (Way::Tcp { server: Some(server), .. }, _) if !self.has_joined => {
                let what = format!(
                    "only {} of {} ranks have joined its store",
                    server.joined(),
                    self.size
                );
                Some((None, "store-lacks-ranks", what))
            }
            (Way::Exchange { is_fenced: false }, Some(_)) => {
                Some((None, "store-lacks-ranks", "not all ranks have come to the store".to_owned()))
            }
            (_, &Some(((rank, slot), _))) => {
                let what = format!("the store has no address number {} of rank {rank}", slot + 1);
                Some((Some(rank), "store-lacks-key", what))
            }
            _ => None,
        }
    }
}
