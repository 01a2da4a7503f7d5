//! What a launcher does for its ranks: it keeps their cards and keys, holds their fences and knows
//! the job key.

use bytes::Bytes;
use wireup_protocol::job::{ExchangeRequest, Key, Keys, Mailbox, SecretRequest};
use wireup_protocol::{Input, Rank};

use super::alarms::Alarm;
use super::fences::Fences;
use super::process_of;
use super::site::Site;
use crate::kernel::Pipe;
use crate::model::time::Micros;

#[derive(Clone, Hash)]
pub(super) struct Exchange {
    /// What each rank has published.
    cards: Vec<Bytes>,
    pub(super) keys: Keys,
    pub(super) fences: Fences,
    /// The ranks whose fence has ended while the store was down, in order.
    held_up: Vec<Rank>,
}

impl Exchange {
    pub(super) fn new(size: usize) -> Self {
        Self {
            cards: vec![Bytes::new(); size],
            keys: Keys::default(),
            fences: Fences::new(size),
            held_up: Vec::new(),
        }
    }

    pub(super) fn card<T>(&self, rank: Rank) -> Input<T> {
        Input::Got { rank, card: self.cards[rank.index()].clone() }
    }

    #[inline(never)]
    pub(super) fn serve<T, P: Pipe>(
        &mut self,
        site: &mut Site<T, P>,
        mail: &mut Mailbox<T>,
        rank: Rank,
        request: ExchangeRequest,
    ) {
        match request {
            ExchangeRequest::Put { card } => self.cards[rank.index()] = card,
            ExchangeRequest::Get { rank } => mail.inputs.push_back(self.card(rank)),
            ExchangeRequest::Fence => {
                let leaving = self.fences.enter(rank);
                self.let_go(site, leaving);
            }
            ExchangeRequest::PutKey { key, value } => {
                for asker in self.keys.put((rank, key.clone()), value) {
                    ask(site, asker, (rank, key.clone()));
                }
            }
            ExchangeRequest::GetKey { rank: owner, key } => ask(site, rank, (owner, key)),
        }
    }

    /// The answer to a request that has reached the store, unless it must wait for its `put`.
    pub(super) fn answer<T, P: Pipe>(
        &mut self,
        site: &mut Site<T, P>,
        asker: Rank,
        key: Key,
    ) -> Option<Input<T>> {
        if site.faults.strike_store_down(site.now()) {
            return Some(Input::GetKeyFailed { rank: key.0, key: key.1 });
        }
        let value = self.keys.get(asker, &key)?;
        Some(Input::GotKey { rank: key.0, key: key.1, value })
    }

    /// An outage of the store has ended, though another may last.
    pub(super) fn recover<T, P: Pipe>(&mut self, site: &mut Site<T, P>) {
        let leaving = std::mem::take(&mut self.held_up);
        self.let_go(site, leaving);
    }

    pub(super) fn forget(&mut self, crashed: Rank) {
        self.fences.forget(crashed);
        self.keys.forget(crashed);
        self.held_up.retain(|&rank| rank != crashed);
    }

    fn let_go<T, P: Pipe>(&mut self, site: &mut Site<T, P>, ranks: Vec<Rank>) {
        let now = site.now();
        if ranks.is_empty() {
            return;
        } else if site.faults.strike_store_down(now) {
            self.held_up.extend(ranks);
            return self.held_up.sort_unstable();
        }
        let (least, skew) = site.times.of_fence(site.model.size());
        let least = least + site.faults.strike_slow_store(now);
        for rank in ranks {
            let late = site.kernel.cx.choices.fence_delay(process_of(rank), now, skew);
            site.schedule(least + late, Alarm::Fenced(rank));
        }
    }
}

/// A key that no fence has spread comes from its owner's host, there and back.
fn ask<T, P: Pipe>(site: &mut Site<T, P>, asker: Rank, key: Key) {
    let trips: Micros = 2 * site.model.topology.network.latency;
    let trips = if site.kernel.cx.choices.by_chance() { trips } else { 0 };
    let takes = site.times.lookup + trips + site.faults.strike_slow_store(site.now());
    site.schedule(takes, Alarm::Key(asker, key.into()));
}

pub(super) fn tell_secret<T, P: Pipe>(
    site: &mut Site<T, P>,
    (rank, incarnation): (Rank, u32),
    request: SecretRequest,
) -> Input<T> {
    let cx = &mut site.kernel.cx;
    let key = site.model.topology.machine(cx.processes.host(process_of(rank))).job_key;
    match request {
        SecretRequest::Nonce { token } => {
            Input::Nonce { token, nonce: cx.choices.nonce(process_of(rank), incarnation, token) }
        }
        SecretRequest::Sign { token, data } => {
            Input::Signed { token, mac: cx.choices.sign(key, &data) }
        }
        SecretRequest::Verify { token, data, mac } => {
            Input::Verified { token, valid: cx.choices.sign(key, &data) == mac }
        }
    }
}
