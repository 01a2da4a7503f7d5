//! The store itself, which rank 0 serves.

use std::collections::BTreeMap;

use super::client::Client;
use super::{MAGIC, Query, Slot};
use crate::family::Timer;
use crate::tables::ByHandle;
use crate::wire::{Unread, note};
use crate::{Bytes, Input, ListenerId, Out, Port, Reason, StreamId};

/// Linux cuts it down to `somaxconn`.
const BACKLOG: u32 = 16384;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Server {
    listener: ListenerId,
    port: u16,
    guests: ByHandle<Guest>,
    joined: u32,
    cards: BTreeMap<Slot, Bytes>,
    waiting: BTreeMap<Slot, Vec<StreamId>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Guest {
    unread: Unread,
    has_joined: bool,
}

impl Server {
    pub(super) fn start(port: u16, out: &mut Out<Timer>) -> Self {
        let listener = out.listen(Port::Exactly(port), BACKLOG);
        let (guests, cards, waiting) = Default::default();
        Self { listener, port, guests, joined: 0, cards, waiting }
    }

    /// It only counts, so a rank of another job counts too.
    pub(super) fn joined(&self) -> u32 {
        self.joined
    }

    /// Gives back an input that is not the server's. `own` is rank 0's client.
    pub(super) fn handle(
        &mut self,
        input: Input<Timer>,
        own: &mut Client,
        out: &mut Out<Timer>,
    ) -> Option<Input<Timer>> {
        let is_guests = input.stream().is_some_and(|stream| self.guests.get(stream.0).is_some());
        match input {
            Input::Bound { listener, port } if listener == self.listener => match port {
                Ok(_) => own.dial(out),
                Err(error) => {
                    let detail = format!("the store cannot listen on port {}: {error}", self.port);
                    out.cause("store-port-taken").fail(None, Reason::from(error), detail);
                }
            },
            Input::Accepted { listener, stream, .. } if listener == self.listener => {
                self.guests.insert(stream.0, Guest::default());
            }
            Input::Read { stream, bytes } if is_guests => self.read(stream, bytes, out),
            Input::End { stream } | Input::Broken { stream, .. } if is_guests => {
                self.drop(stream, out)
            }
            input => return Some(input),
        }
        None
    }

    fn read(&mut self, stream: StreamId, bytes: Bytes, out: &mut Out<Timer>) {
        let guest = self.guests.get_mut(stream.0).expect("it has been accepted");
        guest.unread.push(bytes);
        loop {
            match (guest.unread.take_note(), guest.has_joined) {
                (Ok(None), _) => return,
                (Ok(Some(Query::Join { magic: MAGIC })), false) => {
                    guest.has_joined = true;
                    self.joined += 1;
                }
                (Ok(Some(Query::Set(slot, card))), true) => {
                    let waiting = self.waiting.remove(&slot).unwrap_or_default();
                    waiting.into_iter().for_each(|asker| out.write(asker, note(&card)));
                    self.cards.insert(slot, card);
                }
                (Ok(Some(Query::Get(slot))), true) => match self.cards.get(&slot) {
                    Some(card) => out.write(stream, note(card)),
                    None => self.waiting.entry(slot).or_default().push(stream),
                },
                _ => return self.drop(stream, out),
            }
        }
    }

    fn drop(&mut self, stream: StreamId, out: &mut Out<Timer>) {
        self.guests.remove(stream.0);
        self.waiting.values_mut().for_each(|askers| askers.retain(|&asker| asker != stream));
        out.close(stream);
    }
}
