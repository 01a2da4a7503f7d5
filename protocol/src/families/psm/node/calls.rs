//! The application's connect calls, and what each caller does with their results.

use super::{Psm, Timer};
use crate::families::psm::profiles::Report;
use crate::families::psm::{Finished, Insertion, Status, caller};
use crate::{Out, Rank, Reason};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Call {
    peers: Vec<Rank>,
    /// Whether it is the look-up-or-connect of one peer before a send.
    lazy: bool,
    insertion: Option<Insertion>,
}

impl Psm {
    pub(super) fn connect(&mut self, peers: Vec<Rank>, out: &mut Out<Timer>) {
        let size = if self.quirks().one_peer_at_a_time { 1 } else { peers.len().max(1) };
        peers.chunks(size).for_each(|peers| {
            self.call(Call { peers: peers.to_vec(), lazy: false, insertion: None }, out)
        });
    }

    pub(super) fn connect_lazily(&mut self, rank: Rank, out: &mut Out<Timer>) {
        if !self.peer(rank).connecting {
            self.call(Call { peers: vec![rank], lazy: true, insertion: None }, out);
        }
    }

    pub(super) fn finished(&mut self, finished: &Finished, out: &mut Out<Timer>) {
        let Some(Call { peers, insertion, .. }) = self.in_progress.remove(&finished.batch) else {
            return;
        };
        let mut statuses: Vec<Status> =
            finished.slots.iter().map(|slot| slot.unwrap_or(Status::Ok)).collect();
        let inserted = self
            .vector
            .as_mut()
            .zip(insertion)
            .map(|(vector, insertion)| vector.finish(insertion, &finished.slots));
        if let Some(inserted) = inserted.as_ref().filter(|inserted| inserted.returned >= 0) {
            // An application believes the addresses that it is given.
            statuses
                .iter_mut()
                .zip(&inserted.addresses)
                .filter(|(_, address)| address.is_some())
                .for_each(|(status, _)| *status = Status::Ok);
        }
        let worst = Status::worst(statuses.iter().copied());
        if worst != Status::Ok && self.quirks().report != Report::Nothing {
            let host = |rank| {
                self.peers
                    .get(rank)
                    .and_then(|peer| peer.card.as_ref())
                    .map_or("unknown", |card| &*card.host)
            };
            let slots: Vec<(&str, Status)> =
                peers.iter().map(host).zip(statuses.iter().copied()).collect();
            let guilty = peers
                .iter()
                .zip(&statuses)
                .find(|(_, status)| **status == worst)
                .map(|(&rank, _)| rank);
            return out.cause("connect-failed").fail(
                guilty,
                worst.into(),
                self.quirks().report.words(&slots, inserted.as_ref()),
            );
        }
        if !self.quirks().calls_block {
            // Each peer was made usable as it answered, and may have restarted or been left since.
            let stale = peers.iter().filter(|&&rank| !self.endpoint.is_connected(rank));
            return stale
                .for_each(|&rank| self.vector.iter_mut().for_each(|vector| vector.remove(rank)));
        }
        for &rank in peers.iter().filter(|&&rank| rank != self.me.rank).collect::<Vec<_>>() {
            if let Some(vector) = self.vector.as_mut().filter(|_| inserted.is_none()) {
                vector.note_connected(rank);
            }
            let peer = self.peer(rank);
            (peer.usable, peer.connecting) = (true, false);
            self.link(rank, out);
        }
        self.next_call(out);
        if self.in_progress.is_empty() {
            self.peers
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|rank| self.pump(rank, out));
        }
    }

    fn call(&mut self, call: Call, out: &mut Out<Timer>) {
        for &rank in &call.peers {
            let peer = self.peer(rank);
            (peer.connecting, peer.leaving) = (!peer.usable, peer.leaving && call.lazy);
            if peer.card.is_none() {
                self.look_up(rank, out);
            }
        }
        self.waiting.push_back(call);
        self.next_call(out);
    }

    fn next_call(&mut self, out: &mut Out<Timer>) {
        if !self.in_progress.is_empty() && self.quirks().calls_block {
            return;
        }
        let Some(mut call) = self.waiting.pop_front() else { return };
        if let Some(vector) = self.vector.as_ref().filter(|_| !call.lazy) {
            match vector.begin(call.peers.clone(), self.settings.options.reporting) {
                Ok(insertion) => call.insertion = Some(insertion),
                Err(error) => {
                    return out.cause("bad-insert").fail(
                        None,
                        Reason::Settings,
                        format!("fi_av_insert failed: {error}"),
                    );
                }
            }
        }
        let mask = call.insertion.as_ref().map(|insertion| &*insertion.mask);
        let timeout = caller::timeout(call.peers.len(), &self.settings);
        let mut actions = Vec::new();
        if let Ok(batch) = self.endpoint.connect(&call.peers, mask, timeout, &mut actions) {
            self.in_progress.insert(batch, call);
        }
        self.carry_out(actions, out);
    }
}
