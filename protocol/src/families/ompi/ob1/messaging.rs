//! How ob1 spreads messages over a peer's transports. That decides which rails get dialled, when,
//! and by which end.
//!
//! ```text
//! small:  Match ──►                     on the low-latency rails in turn
//! large:  Rendezvous ──►                on the sender's next rail
//!                    ◄── Ask, Ask, ...  on the receiver's own rails, shared by bandwidth
//!         Put, Put, ... ──►             on the connections that carried the requests
//! ```

use std::collections::BTreeMap;

use super::Path;
use super::fragment::Fragment;
use crate::families::ompi::mca::Mca;
use crate::selection::{Paths, TransportId};
use crate::wire::{Malformed, join};
use crate::{Bytes, Message};

/// ob1's `max_rdma_per_request`.
const RAILS_PER_MESSAGE: usize = 4;

pub(super) enum Action {
    Connect(TransportId),
    Send(TransportId, Fragment),
    Deliver(Message),
    NoEagerPath,
}

/// A peer's transports, for the length of one step.
pub(super) struct Way<'a> {
    paths: &'a mut Paths<TransportId>,
    /// What each transport is.
    kinds: &'a [Path],
    mca: &'a Mca,
    actions: Vec<Action>,
}

impl<'a> Way<'a> {
    pub(super) fn new(paths: &'a mut Paths<TransportId>, kinds: &'a [Path], mca: &'a Mca) -> Self {
        Self { paths, kinds, mca, actions: Vec::new() }
    }

    pub(super) fn into_actions(self) -> Vec<Action> {
        self.actions
    }

    /// Dials the rail that a small message would take.
    pub(super) fn connect(&mut self) -> Result<(), Malformed> {
        let path = self.next_eager();
        self.actions.extend(path.map(Action::Connect));
        Ok(())
    }

    /// An attempt at an inline send, which TCP cannot do, uses up a turn first.
    fn next_eager(&mut self) -> Option<TransportId> {
        self.paths.next_eager();
        self.paths.next_eager()
    }

    /// The rails for a large message. Those of higher latency are left out unless asked for.
    fn next_bulk(&mut self) -> Vec<TransportId> {
        let mut rails = self.paths.rotate_rdma();
        if !self.mca.use_all_rdma {
            rails.retain(|&rail| self.paths.eager().any(|eager| eager == rail));
        }
        if rails.is_empty() { self.paths.in_use().collect() } else { rails }
    }
}

/// The messages under way between this rank and one peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Exchange {
    next_to_send: u32,
    next_to_deliver: u32,
    /// Each announced payload, and how much of it has not been asked for.
    sending: BTreeMap<u32, (Bytes, usize)>,
    receiving: BTreeMap<u32, Incoming>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Incoming {
    tag: u64,
    missing: usize,
    parts: BTreeMap<u32, Bytes>,
}

impl Exchange {
    pub(super) fn send(
        &mut self,
        Message { tag, payload }: Message,
        way: &mut Way,
    ) -> Result<(), Malformed> {
        let seq = self.next_to_send;
        self.next_to_send = seq.wrapping_add(1);
        let Some(eager) = way.next_eager() else {
            way.actions.push(Action::NoEagerPath);
            return Ok(());
        };
        let eager_limit = way.mca.component(way.kinds[eager.0].btl()).eager_limit as usize
            - Fragment::HEADER_ROOM;
        if payload.len() <= eager_limit {
            way.actions.push(Action::Send(eager, Fragment::Match { seq, tag, payload }));
        } else {
            let rail = way.next_bulk().first().copied().unwrap_or(eager);
            let len = payload.len();
            way.actions
                .push(Action::Send(rail, Fragment::Rendezvous { seq, tag, len: len as u32 }));
            self.sending.insert(seq, (payload, len));
        }
        Ok(())
    }

    pub(super) fn receive(
        &mut self,
        via: TransportId,
        fragment: Fragment,
        way: &mut Way,
    ) -> Result<(), Malformed> {
        match fragment {
            Fragment::Match { seq, tag, payload } => {
                self.receiving
                    .insert(seq, Incoming { tag, missing: 0, parts: [(0, payload)].into() });
            }
            Fragment::Rendezvous { seq, tag, len } => {
                if len as usize > Message::MAX_LEN {
                    return Err(Malformed("a message over the size limit"));
                }
                self.receiving
                    .insert(seq, Incoming { tag, missing: len as usize, parts: BTreeMap::new() });
                ask(seq, len as usize, way);
            }
            Fragment::Ask { seq, offset, len } => {
                self.put(via, seq, offset as usize, len as usize, way)?
            }
            Fragment::Put { seq, offset, payload } => {
                let unasked = Malformed("data that was not asked for");
                let incoming = self.receiving.get_mut(&seq).ok_or(unasked)?;
                incoming.missing = incoming.missing.checked_sub(payload.len()).ok_or(unasked)?;
                incoming.parts.insert(offset, payload);
            }
        }
        while self.receiving.get(&self.next_to_deliver).is_some_and(|next| next.missing == 0) {
            if let Some(Incoming { tag, parts, .. }) = self.receiving.remove(&self.next_to_deliver)
            {
                way.actions.push(Action::Deliver(Message {
                    tag,
                    payload: join(parts.into_values().collect()),
                }));
            }
            self.next_to_deliver = self.next_to_deliver.wrapping_add(1);
        }
        Ok(())
    }

    fn put(
        &mut self,
        via: TransportId,
        seq: u32,
        offset: usize,
        len: usize,
        way: &mut Way,
    ) -> Result<(), Malformed> {
        let unoffered = Malformed("a request for data that was not offered");
        let (payload, unasked) = self.sending.get_mut(&seq).ok_or(unoffered)?;
        let end = offset.checked_add(len).filter(|&end| end <= payload.len()).ok_or(unoffered)?;
        *unasked = unasked.checked_sub(len).ok_or(unoffered)?;
        let step = way.paths.send_limit() as usize - Fragment::HEADER_ROOM;
        for start in (offset..end).step_by(step) {
            let payload = payload.slice(start..end.min(start + step));
            way.actions
                .push(Action::Send(via, Fragment::Put { seq, offset: start as u32, payload }));
        }
        if *unasked == 0 {
            self.sending.remove(&seq);
        }
        Ok(())
    }
}

/// ob1 asks on four rails and moves on by one with each large message either way, so in sustained
/// traffic the two ends take turns to reach the further rails first. Here one large message stands
/// for such traffic: it also asks on the further rails that would be this end's to reach.
fn ask(seq: u32, len: usize, way: &mut Way) {
    let ours = |(place, rail)| (place < RAILS_PER_MESSAGE || place % 2 == 1).then_some(rail);
    let rails: Vec<_> = way.next_bulk().into_iter().enumerate().filter_map(ours).collect();
    let mut offset = 0;
    for (rail, share) in way.paths.split(&rails, len).into_iter().filter(|&(_, share)| share > 0) {
        way.actions.push(Action::Send(rail, Fragment::Ask { seq, offset, len: share as u32 }));
        offset += share as u32;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::selection::{Figures, Rules};
    use crate::testing::seeded;

    /// Fragments with small numbers, so that they refer to each other and to the message sent.
    fn fragments() -> impl Strategy<Value = Vec<u8>> {
        let number = || prop_oneof![0..3u32, 65_000..80_000u32, any::<u32>()];
        let plausible = (0..6u8, 0..2u32, number(), number(), any::<Vec<u8>>()).prop_map(
            |(kind, seq, word, len, rest)| {
                [
                    &[kind][..],
                    &seq.to_be_bytes(),
                    &u64::from(word).to_be_bytes(),
                    &len.to_be_bytes(),
                    &rest,
                ]
                .concat()
            },
        );
        prop_oneof![4 => plausible, 1 => any::<Vec<u8>>()]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_fragments_draw_more_data_than_was_offered(fragments in prop::collection::vec(fragments(), 0..20)) {
            let mut paths = Paths::new(Rules::R2);
            paths.add(TransportId(0), Figures::new(100, 100, 100, 1 << 14));
            let mca = Mca::default();
            let mut way = Way::new(&mut paths, &[Path::Tcp(0)], &mca);
            let mut exchange = Exchange::default();
            exchange.send(Message { tag: 0, payload: vec![7; 70_000].into() }, &mut way).unwrap();
            for bytes in fragments {
                let _ = Fragment::decode(bytes.into()).and_then(|f| exchange.receive(TransportId(0), f, &mut way));
            }
            let put = |action: &Action| match action {
                Action::Send(_, Fragment::Put { payload, .. }) => payload.len(),
                _ => 0,
            };
            prop_assert!(way.actions.iter().map(put).sum::<usize>() <= 70_000);
        }
    }
}
