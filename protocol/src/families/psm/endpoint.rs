//! The PSM library's side of connecting: batches, requests, replies and disconnects.
//!
//! The two directions to a peer are independent, so crossed requests need no tie-break.
//!
//! ```text
//! outgoing:  none ─► Queued ── a slot is free ─► Requesting ── reply ─► Connected ─► Disconnecting ─► none
//!                      └──────── the batch times out ─┴─► Abandoned (PSM), or none (robust)
//! incoming:  down ── a request that passes the checks ─► up ── disconnect ─► down
//! ```

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Control, Identity, Status};
use crate::Rank;
use crate::host::check_partition_keys;

const FIRST_GAP: Duration = Duration::from_millis(2);
const LONGEST_GAP: Duration = Duration::from_millis(100);
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT_PER_PEER: Duration = Duration::from_millis(10);
/// With their back-off these take the 2 s that PSM allows at the least.
const DISCONNECT_TRIES: u8 = 25;

/// Whose behaviour to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Library {
    /// PSM's, defects included.
    Psm,
    /// Duplicates succeed, silent peers give up their slot, a time-out is taken at its word and
    /// can be retried, every partition key is checked, and a peer may restart.
    Robust,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Quirks {
    /// The second copy of an address in a batch is reported unreachable.
    fails_duplicates: bool,
    /// A short time-out is raised.
    has_least_timeout: bool,
    /// Only a reply frees a slot, so a window of silent peers starves the rest.
    silent_peers_keep_slots: bool,
    /// A peer that timed out stays half connected, and connecting to it again aborts.
    abandons_requests: bool,
    aborts_on_own_id: bool,
    needs_same_byte_order: bool,
    /// Partition keys must be equal, unless this end's is the default.
    compares_whole_keys: bool,
}

impl Library {
    fn quirks(self) -> Quirks {
        let is_psm = self == Self::Psm;
        Quirks {
            fails_duplicates: is_psm,
            has_least_timeout: is_psm,
            silent_peers_keep_slots: is_psm,
            abandons_requests: is_psm,
            aborts_on_own_id: is_psm,
            needs_same_byte_order: is_psm,
            compares_whole_keys: is_psm,
        }
    }
}

/// How long a batch may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timeout {
    /// What PSM makes of 0.
    Never,
    /// What it makes of a negative value.
    Expired,
    /// PSM raises this to 2 s, or to 10 ms for each selected peer.
    After(Duration),
}

/// Names a call of [`Endpoint::connect`] until it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BatchId(pub(super) u32);

/// An endpoint's timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EndpointTimer {
    /// Repeat the request to a peer.
    Resend(Rank),
    /// End a batch.
    Deadline(BatchId),
}

/// A batch had no endpoint in it, which PSM calls a parameter error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no endpoint to connect to")]
#[non_exhaustive]
pub struct NoEndpoints;

/// The result of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finished {
    /// The batch.
    pub batch: BatchId,
    /// The worst error.
    pub status: Status,
    /// For each slot; none where the mask left it out.
    pub slots: Vec<Option<Status>>,
}

/// What an endpoint's owner must carry out, or may want to know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Send a datagram. An answer goes back to wherever the message being handled came from.
    Send(Rank, Control),
    /// Start a timer, or with none stop it.
    Timer(EndpointTimer, Option<Duration>),
    /// The outgoing direction to a peer is up.
    Connected(Rank),
    /// The incoming direction is up.
    Accepted(Rank),
    /// Both directions are down.
    Forgotten(Rank),
    /// A batch has ended.
    Finished(Finished),
    /// The library aborts the process, for this reason.
    Abort(&'static str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Outgoing {
    #[default]
    Down,
    Queued,
    Requesting {
        sent: u8,
        has_slot: bool,
    },
    /// Its batch timed out and nothing is resent, but a late reply still counts.
    Abandoned,
    Connected,
    Disconnecting {
        sent: u8,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Peer {
    outgoing: Outgoing,
    epoch: u32,
    incoming: bool,
    /// The newest that has been seen, and whether it has been disconnected.
    their_epoch: (u32, bool),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Batch {
    slots: Vec<Option<Status>>,
    /// The slots that wait for each peer.
    pending: BTreeMap<Rank, Vec<usize>>,
}

/// One process's PSM endpoint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    me: Identity,
    quirks: Quirks,
    free_slots: u32,
    start: u32,
    queue: VecDeque<Rank>,
    peers: BTreeMap<Rank, Peer>,
    batches: BTreeMap<BatchId, Batch>,
    /// The numbers below the highest batch's that are free. The root of an incast has a batch for
    /// each peer, so neither this nor the next may take a search through them all.
    free_ids: BTreeSet<BatchId>,
    /// Which batches wait for each peer.
    awaiting: BTreeSet<(Rank, BatchId)>,
}

impl Endpoint {
    /// At most `window` peers are asked at a time. `start` picks where in a batch to begin, so
    /// that the ranks of a job do not all ask the same peer first.
    pub fn new(me: Identity, library: Library, window: u32, start: u32) -> Self {
        let (queue, peers, batches) = Default::default();
        Self {
            me,
            quirks: library.quirks(),
            free_slots: window.max(1),
            start,
            queue,
            peers,
            batches,
            free_ids: BTreeSet::new(),
            awaiting: BTreeSet::new(),
        }
    }

    /// Whether messages may be sent to a peer.
    pub fn is_connected(&self, peer: Rank) -> bool {
        peer == self.me.rank
            || self.peers.get(&peer).is_some_and(|state| state.outgoing == Outgoing::Connected)
    }

    /// Whether there is a record of a peer. An incoming request makes one, so this does not mean connected.
    pub fn knows(&self, peer: Rank) -> bool {
        self.peers
            .get(&peer)
            .is_some_and(|state| state.incoming || state.outgoing != Outgoing::Down)
    }

    /// The peers that a batch is still waiting for, and whether each has even been asked.
    pub fn awaited(&self) -> impl Iterator<Item = (Rank, bool)> + '_ {
        let pending = self.batches.values().flat_map(|batch| batch.pending.keys());
        pending.map(|peer| (*peer, self.peers[peer].outgoing != Outgoing::Queued))
    }

    /// Starts `psm_ep_connect`. With no mask every slot is selected.
    pub fn connect(
        &mut self,
        epids: &[Rank],
        mask: Option<&[bool]>,
        timeout: Timeout,
        actions: &mut Vec<Action>,
    ) -> Result<BatchId, NoEndpoints> {
        if epids.is_empty() {
            return Err(NoEndpoints);
        }
        let mut batch = Batch { slots: vec![None; epids.len()], pending: BTreeMap::new() };
        let (mut fresh, mut selected) = (Vec::new(), 0);
        let mut first_slots = BTreeMap::new();
        for (slot, &peer) in epids
            .iter()
            .enumerate()
            .filter(|(slot, _)| mask.is_none_or(|mask| mask.get(*slot) == Some(&true)))
        {
            selected += 1;
            let is_copy = *first_slots.entry(peer).or_insert(slot) != slot;
            batch.slots[slot] = if peer == self.me.rank {
                Some(Status::Ok)
            } else if is_copy && self.quirks.fails_duplicates {
                // A copy keeps what the first device said of the original, and that one is `self`.
                Some(Status::Unreachable)
            } else {
                self.select(peer, &mut fresh, actions)
            };
            if batch.slots[slot].is_none() {
                batch.pending.entry(peer).or_default().push(slot);
            }
        }
        let first = (self.start as usize).checked_rem(fresh.len()).unwrap_or(0);
        fresh.rotate_left(first);
        self.queue.extend(fresh);
        let id = self.free_ids.pop_first().unwrap_or(BatchId(self.batches.len() as u32));
        self.awaiting.extend(batch.pending.keys().map(|&peer| (peer, id)));
        let is_settled = batch.pending.is_empty();
        self.batches.insert(id, batch);
        match timeout {
            _ if is_settled => self.finish(id, actions),
            Timeout::Never => {}
            Timeout::Expired => self.finish(id, actions),
            Timeout::After(asked) => {
                let floor = if self.quirks.has_least_timeout {
                    SHORTEST_TIMEOUT.max(TIMEOUT_PER_PEER * selected)
                } else {
                    asked
                };
                actions.push(Action::Timer(EndpointTimer::Deadline(id), Some(asked.max(floor))));
            }
        }
        self.fill_window(actions);
        Ok(id)
    }

    /// Takes the outgoing direction to a peer down.
    pub fn disconnect(&mut self, peer: Rank, actions: &mut Vec<Action>) {
        if let Some(state) =
            self.peers.get_mut(&peer).filter(|state| state.outgoing == Outgoing::Connected)
        {
            state.outgoing = Outgoing::Disconnecting { sent: 0 };
            self.resend(peer, actions);
        }
    }

    /// Forgets what a peer's earlier self agreed to. A request that is out goes on.
    pub fn peer_restarted(&mut self, peer: Rank) {
        if let Some(state) = self.peers.get_mut(&peer) {
            (state.incoming, state.their_epoch) = (false, (0, false));
            if let Outgoing::Connected | Outgoing::Disconnecting { .. } = state.outgoing {
                state.outgoing = Outgoing::Down;
            }
        }
    }

    /// What this endpoint makes of another's description of itself.
    pub fn check(&self, other: &Identity) -> Status {
        let pkey_differs = if self.quirks.compares_whole_keys {
            self.me.pkey != Identity::DEFAULT_PKEY && other.pkey != self.me.pkey
        } else {
            check_partition_keys(self.me.pkey, other.pkey).is_err()
        };
        if other.version != self.me.version {
            Status::InvalidVersion
        } else if other.big_endian != self.me.big_endian && self.quirks.needs_same_byte_order {
            Status::InvalidNode
        } else if pkey_differs {
            Status::InvalidPkey
        } else if other.uuid != self.me.uuid {
            Status::InvalidUuidKey
        } else {
            Status::Ok
        }
    }

    /// Takes a message. Repeated requests are answered again, and repeated replies ignored.
    pub fn receive(&mut self, from: &Identity, message: Control, actions: &mut Vec<Action>) {
        let (peer, verdict) = (from.rank, self.check(from));
        let outgoing = |epoch| {
            self.peers.get(&peer).filter(|state| state.epoch == epoch).map(|state| state.outgoing)
        };
        match message {
            Control::Request { .. } if peer == self.me.rank => {
                if self.quirks.aborts_on_own_id {
                    actions.push(Action::Abort(
                        "a request bears this endpoint's own id, as with a duplicate LID",
                    ));
                }
            }
            Control::Request { epoch } => {
                actions.push(Action::Send(peer, Control::Reply { epoch, status: verdict }));
                if verdict == Status::Ok {
                    self.set_incoming(peer, (epoch, false), actions);
                }
            }
            Control::Disconnect { epoch } => {
                actions.push(Action::Send(peer, Control::Disconnected { epoch }));
                if from.uuid == self.me.uuid && self.peers.contains_key(&peer) {
                    self.set_incoming(peer, (epoch, true), actions);
                }
            }
            Control::Reply { epoch, status } => {
                if let Some(Outgoing::Requesting { .. } | Outgoing::Abandoned) = outgoing(epoch) {
                    self.replied(peer, status, actions);
                }
            }
            Control::Disconnected { epoch } => {
                if let Some(Outgoing::Disconnecting { .. }) = outgoing(epoch) {
                    self.set_outgoing(peer, Outgoing::Down, actions);
                }
            }
        }
    }

    /// Takes a timer that has run out.
    pub fn fired(&mut self, timer: EndpointTimer, actions: &mut Vec<Action>) {
        match timer {
            EndpointTimer::Resend(peer) => self.resend(peer, actions),
            EndpointTimer::Deadline(batch) => self.finish(batch, actions),
        }
        self.fill_window(actions);
    }

    /// The slot's result, if there is no need to wait for one.
    fn select(
        &mut self,
        peer: Rank,
        fresh: &mut Vec<Rank>,
        actions: &mut Vec<Action>,
    ) -> Option<Status> {
        let state = self.peers.entry(peer).or_default();
        match state.outgoing {
            Outgoing::Connected => return Some(Status::AlreadyConnected),
            Outgoing::Queued | Outgoing::Requesting { .. } => {}
            Outgoing::Abandoned => actions.push(Action::Abort(
                "a connection that was started before is asserted to be established",
            )),
            Outgoing::Down | Outgoing::Disconnecting { .. } => {
                (state.outgoing, state.epoch) = (Outgoing::Queued, state.epoch + 1);
                fresh.push(peer);
            }
        }
        None
    }

    fn fill_window(&mut self, actions: &mut Vec<Action>) {
        while self.free_slots > 0
            && let Some(peer) = self.queue.pop_front()
        {
            if let Some(state) =
                self.peers.get_mut(&peer).filter(|state| state.outgoing == Outgoing::Queued)
            {
                state.outgoing = Outgoing::Requesting { sent: 0, has_slot: true };
                self.free_slots -= 1;
                self.resend(peer, actions);
            }
        }
    }

    fn resend(&mut self, peer: Rank, actions: &mut Vec<Action>) {
        let Some(Peer { outgoing, epoch, .. }) = self.peers.get_mut(&peer) else { return };
        let (sent, message) = match outgoing {
            Outgoing::Requesting { sent, has_slot } => {
                if *sent > 0 && !self.quirks.silent_peers_keep_slots && std::mem::take(has_slot) {
                    self.free_slots += 1;
                }
                (sent, Control::Request { epoch: *epoch })
            }
            Outgoing::Disconnecting { sent: DISCONNECT_TRIES } => {
                return self.set_outgoing(peer, Outgoing::Down, actions);
            }
            Outgoing::Disconnecting { sent } => (sent, Control::Disconnect { epoch: *epoch }),
            _ => return,
        };
        let gap = (FIRST_GAP * (1 << (*sent).min(6))).min(LONGEST_GAP);
        *sent = (*sent + 1).min(DISCONNECT_TRIES);
        actions.extend([
            Action::Send(peer, message),
            Action::Timer(EndpointTimer::Resend(peer), Some(gap)),
        ]);
    }

    fn replied(&mut self, peer: Rank, status: Status, actions: &mut Vec<Action>) {
        self.set_outgoing(
            peer,
            if status.is_connected() { Outgoing::Connected } else { Outgoing::Down },
            actions,
        );
        let mut settled = Vec::new();
        while let Some(id) = self.first_awaiting(peer) {
            self.awaiting.remove(&(peer, id));
            let batch = self.batches.get_mut(&id).expect("a batch that ends awaits nobody");
            batch
                .pending
                .remove(&peer)
                .into_iter()
                .flatten()
                .for_each(|slot| batch.slots[slot] = Some(status));
            settled.extend(batch.pending.is_empty().then_some(id));
        }
        settled.into_iter().for_each(|id| self.finish(id, actions));
        self.fill_window(actions);
    }

    fn first_awaiting(&self, peer: Rank) -> Option<BatchId> {
        let &(first, id) = self.awaiting.range((peer, BatchId(0))..).next()?;
        (first == peer).then_some(id)
    }

    /// Whoever is still awaited has timed out.
    fn finish(&mut self, id: BatchId, actions: &mut Vec<Action>) {
        let Some(Batch { mut slots, pending }) = self.batches.remove(&id) else { return };
        self.free_ids.insert(id);
        let highest = self.batches.keys().next_back();
        while self.free_ids.last() > highest {
            self.free_ids.pop_last();
        }
        for (peer, waiting) in pending {
            self.awaiting.remove(&(peer, id));
            waiting.into_iter().for_each(|slot| slots[slot] = Some(Status::Timeout));
            if self.first_awaiting(peer).is_none() {
                self.set_outgoing(
                    peer,
                    if self.quirks.abandons_requests {
                        Outgoing::Abandoned
                    } else {
                        Outgoing::Down
                    },
                    actions,
                );
            }
        }
        let status = Status::worst(slots.iter().flatten().copied());
        actions.extend([
            Action::Timer(EndpointTimer::Deadline(id), None),
            Action::Finished(Finished { batch: id, status, slots }),
        ]);
    }

    fn set_outgoing(&mut self, peer: Rank, outgoing: Outgoing, actions: &mut Vec<Action>) {
        let state = self.peers.entry(peer).or_default();
        let old = std::mem::replace(&mut state.outgoing, outgoing);
        self.free_slots += u32::from(matches!(old, Outgoing::Requesting { has_slot: true, .. }));
        actions.push(Action::Timer(EndpointTimer::Resend(peer), None));
        match outgoing {
            Outgoing::Connected => actions.push(Action::Connected(peer)),
            Outgoing::Down if !state.incoming => actions.push(Action::Forgotten(peer)),
            _ => {}
        }
    }

    fn set_incoming(&mut self, peer: Rank, epoch: (u32, bool), actions: &mut Vec<Action>) {
        let state = self.peers.entry(peer).or_default();
        if epoch > state.their_epoch {
            (state.their_epoch, state.incoming) = (epoch, !epoch.1);
            if state.incoming {
                actions.push(Action::Accepted(peer));
            } else if state.outgoing == Outgoing::Down {
                actions.push(Action::Forgotten(peer));
            }
        }
    }
}
