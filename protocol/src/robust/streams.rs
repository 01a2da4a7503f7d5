//! A node's open streams, and the bound on those that have not proved who they are.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::handshake::Handshake;
use crate::builtin::Timer;
use crate::wire::Unread;
use crate::{Boot, Out, Rank, StreamId};

/// How long an inbound connection has to prove itself.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for unproved connections, on top of [`DIALS_PER_PEER`] for each rank.
const SPARE_ROOM: usize = 64;
const DIALS_PER_PEER: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Streams {
    open: BTreeMap<StreamId, Stream>,
    /// Inbound and unproved, oldest first.
    unproved: VecDeque<StreamId>,
    room: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stream {
    pub(super) role: Role,
    pub(super) unread: Unread,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Handshake(Box<Handshake>),
    Link(Rank),
}

impl Streams {
    pub(super) fn new(boot: &Boot) -> Self {
        // Strangers never get more than half of the descriptors.
        let affordable = boot
            .open_files
            .map_or(usize::MAX, |limit| (limit as usize / 2).saturating_sub(2).max(1));
        let room = (SPARE_ROOM + DIALS_PER_PEER * boot.size as usize).min(affordable);
        Self { open: BTreeMap::new(), unproved: VecDeque::new(), room }
    }

    pub(super) fn get(&mut self, stream: StreamId) -> Option<&mut Stream> {
        self.open.get_mut(&stream)
    }

    pub(super) fn handshake(&mut self, stream: StreamId) -> Option<&mut Handshake> {
        match &mut self.get(stream)?.role {
            Role::Handshake(handshake) => Some(handshake),
            Role::Link(_) => None,
        }
    }

    pub(super) fn track(&mut self, handshake: Handshake, stream: StreamId) {
        self.open.insert(
            stream,
            Stream { role: Role::Handshake(handshake.into()), unread: Unread::default() },
        );
    }

    /// Takes an inbound connection. Without room it closes the oldest that has sent no hello, else
    /// the oldest of all; a real peer dials again.
    pub(super) fn admit(&mut self, handshake: Handshake, stream: StreamId, out: &mut Out<Timer>) {
        if self.unproved.len() >= self.room {
            let mute = |old: &&StreamId| matches!(&self.open[old].role, Role::Handshake(h) if h.hello().is_none());
            if let Some(&old) = self.unproved.iter().find(mute).or(self.unproved.front()) {
                out.mark("stranger evicted");
                self.close(old, out);
            }
        }
        self.track(handshake, stream);
        self.unproved.push_back(stream);
        out.set_timer(Timer::Stranger(stream), STRANGER_TIMEOUT);
    }

    pub(super) fn promote(&mut self, stream: StreamId, peer: Rank, out: &mut Out<Timer>) {
        self.stop_timing(stream, out);
        self.open.entry(stream).and_modify(|state| state.role = Role::Link(peer));
    }

    pub(super) fn close(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        self.stop_timing(stream, out);
        if self.open.remove(&stream).is_some() {
            out.close(stream);
        }
    }

    fn stop_timing(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        if let Some(at) = self.unproved.iter().position(|&unproved| unproved == stream) {
            self.unproved.remove(at);
            out.cancel_timer(Timer::Stranger(stream));
        }
    }
}
