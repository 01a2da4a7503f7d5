//! Messages over several streams to one peer: cut into parts, and put back in order.
//!
//! The framing is ours. The originals' would add nothing to who connects to whom.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};

use crate::wire::{Unread, join, pieces};
use crate::{Bytes, Message, Out, Rank, Reason, StreamId};

/// A message's number, the part's place, the count of parts, the tag and the part's length.
const HEADER: usize = 20;

/// The traffic with one peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Stripes {
    sent: u32,
    due: u32,
    /// The messages that are not whole yet, or not due.
    early: BTreeMap<u32, Partial>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Partial {
    tag: u64,
    count: u16,
    parts: BTreeMap<u16, Bytes>,
}

impl Stripes {
    /// How many messages have been sent.
    pub(crate) fn sent(&self) -> usize {
        self.sent as usize
    }

    /// Gives each stream an equal part. There must be one at least.
    pub(crate) fn send<T>(&mut self, message: &Message, streams: &[StreamId], out: &mut Out<T>) {
        let edge = |part: usize| message.payload.len() * part / streams.len();
        for (part, &stream) in streams.iter().enumerate() {
            let payload = message.payload.slice(edge(part)..edge(part + 1));
            let mut header = Vec::with_capacity(HEADER);
            header.put_u32(self.sent);
            header.put_u16(part as u16);
            header.put_u16(streams.len() as u16);
            header.put_u64(message.tag);
            header.put_u32(payload.len() as u32);
            pieces(header, payload).for_each(|piece| out.write(stream, piece));
        }
        self.sent = self.sent.wrapping_add(1);
    }

    /// Takes the parts that have arrived on one stream, and delivers what they complete.
    pub(crate) fn receive<T>(&mut self, peer: Rank, unread: &mut Unread, out: &mut Out<T>) {
        while let Some(header) = unread.peek::<HEADER>() {
            let mut header = &header[..];
            let (number, part, count) = (header.get_u32(), header.get_u16(), header.get_u16());
            let (tag, len) = (header.get_u64(), header.get_u32() as usize);
            if len > Message::MAX_LEN || part >= count {
                *unread = Unread::default();
                return out.cause("bad-frame").fail(peer, Reason::Protocol, "it was sent junk");
            }
            let Some(payload) = unread.take_body(HEADER, len) else { return };
            let new = || Partial { tag, count, parts: BTreeMap::new() };
            self.early.entry(number).or_insert_with(new).parts.insert(part, payload);
            let is_whole = |it: &Partial| it.parts.len() == usize::from(it.count);
            while self.early.get(&self.due).is_some_and(is_whole) {
                let Partial { tag, parts, .. } = self.early.remove(&self.due).expect("it is there");
                self.due = self.due.wrapping_add(1);
                out.deliver(peer, Message { tag, payload: join(parts.into_values().collect()) });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Output;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn messages_come_out_in_order_whichever_stream_is_read_first(
            sent in prop::collection::vec((any::<u64>(), any::<Vec<u8>>(), 0..3usize), 0..8),
            order in Just(vec![0, 1, 2]).prop_shuffle(),
        ) {
            let (mut sender, mut out) = (Stripes::default(), Out::<()>::default());
            let messages: Vec<_> = sent.iter().map(|(tag, bytes, _)| Message { tag: *tag, payload: bytes.clone().into() }).collect();
            for (message, (.., first)) in messages.iter().zip(&sent) {
                sender.send(message, &[0, 1, 2].map(StreamId)[*first..], &mut out);
            }
            let mut streams = vec![Unread::default(); 3];
            for output in out.outputs().drain(..) {
                let Output::Write { stream, bytes } = output else { panic!("{output:?}") };
                streams[stream.0 as usize].push(bytes);
            }
            let mut receiver = Stripes::default();
            order.into_iter().for_each(|at: usize| receiver.receive(Rank(0), &mut streams[at], &mut out));
            let expected: Vec<_> = messages.into_iter().map(|message| Output::Deliver { peer: Rank(0), message }).collect();
            prop_assert_eq!(out.outputs(), &expected);
        }
    }
}
