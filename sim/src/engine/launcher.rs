//! What a launcher does for its ranks: it keeps their cards, holds their fences and knows the job key.

use bytes::Bytes;
use wireup_protocol::job::{ExchangeRequest, Mailbox, SecretRequest};
use wireup_protocol::{Input, Rank};

use super::alarms::Alarm;
use super::fences::Fences;
use super::process_of;
use super::site::Site;
use crate::kernel::Pipe;

#[derive(Clone, Hash)]
pub(super) struct Exchange {
    /// What each rank has published.
    cards: Vec<Bytes>,
    pub(super) fences: Fences,
}

impl Exchange {
    pub(super) fn new(size: usize) -> Self {
        Self { cards: vec![Bytes::new(); size], fences: Fences::new(size) }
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
            ExchangeRequest::Get { rank } => {
                mail.inputs.push_back(Input::Got { rank, card: self.cards[rank.index()].clone() })
            }
            ExchangeRequest::Fence => {
                for rank in self.fences.enter(rank) {
                    site.schedule(0, Alarm::Fenced(rank));
                }
            }
        }
    }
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
