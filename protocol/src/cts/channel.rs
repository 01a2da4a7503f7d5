//! A queue pair as a stream of bytes: the handshake, the credits, and cutting writes to size.

use std::collections::VecDeque;

use super::{Credits, Grant, Handshake, Queue, Step};
use crate::host::RdmaKind;
use crate::{Bytes, Completion, Link, Out, QpId, WorkError};

/// Kind, reserved receives given back, and credits given back in network order.
const HEADER: usize = 4;
const DATA: u8 = b'D';
const UPDATE: u8 = b'U';
const CTS: u8 = b'C';

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Style {
    /// The CTS has a receive of its own, so it costs no credit.
    CtsIsFree,
    /// The CTS takes the ordinary send path and spends a credit, which never comes back.
    CtsSpendsCredit,
    /// Posts and sends as soon as this end is established.
    NoCts,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// Nothing that the owner need act on.
    None,
    Connected,
    Read(Bytes),
    Failed(WorkError),
    /// The peer broke the protocol.
    Malformed(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Channel {
    qp: QpId,
    style: Style,
    size: u32,
    handshake: Handshake,
    credits: Credits,
    connected: bool,
    waiting: VecDeque<Bytes>,
    /// Sends complete in order, so counting them shows when a credit message has gone.
    sends_in_flight: u32,
    sends_until_update_done: u32,
}

impl Channel {
    /// Call it after `cm_connect`, or before `cm_accept`.
    pub(crate) fn new<T>(
        qp: QpId,
        style: Style,
        queue: Queue,
        fabric: RdmaKind,
        initiator: bool,
        out: &mut Out<T>,
    ) -> Self {
        let channel = Self {
            qp,
            style,
            size: queue.size,
            handshake: Handshake::new(fabric, initiator),
            credits: Credits::new(queue),
            connected: false,
            waiting: VecDeque::new(),
            sends_in_flight: 0,
            sends_until_update_done: 0,
        };
        channel.post(u32::from(style != Style::NoCts), out);
        channel
    }

    pub(crate) fn qp(&self) -> QpId {
        self.qp
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connected
    }

    pub(crate) fn is_starved(&self) -> bool {
        self.connected && !self.waiting.is_empty()
    }

    /// What is written before the handshake ends is sent when it does.
    pub(crate) fn write<T>(&mut self, bytes: Bytes, out: &mut Out<T>) {
        self.waiting.push_back(bytes);
        self.flush(out);
    }

    pub(crate) fn established<T>(&mut self, out: &mut Out<T>) -> Event {
        let step = match self.style {
            Style::NoCts => Step { post_receives: true, send_cts: false, connected: true },
            Style::CtsIsFree | Style::CtsSpendsCredit => self.handshake.established(),
        };
        if step.send_cts && step.connected {
            out.mark("CTS came before the connection");
        }
        self.take(step, out)
    }

    pub(crate) fn completed<T>(&mut self, completion: Completion, out: &mut Out<T>) -> Event {
        let mut message = match completion {
            Completion::Received(message) => message,
            // It may overtake the connection manager's event, which says why set-up failed.
            Completion::ReceiveFailed(WorkError::Flushed) if !self.connected => return Event::None,
            Completion::SendFailed(error) | Completion::ReceiveFailed(error) => {
                return Event::Failed(error);
            }
            Completion::Sent => {
                self.sends_in_flight = self.sends_in_flight.saturating_sub(1);
                self.sends_until_update_done = self.sends_until_update_done.saturating_sub(1);
                self.flush(out);
                return Event::None;
            }
        };
        let Some(&[kind, reserved, high, low]) = message.first_chunk() else {
            return Event::Malformed("a truncated header");
        };
        let payload = message.split_off(HEADER);
        match kind {
            CTS if !self.connected => {
                let step = self.handshake.cts_received();
                return self.take(step, out);
            }
            DATA | UPDATE if self.connected => {}
            _ => return Event::Malformed("a message that is out of place"),
        }
        match self
            .credits
            .received(Grant { credits: u16::from_be_bytes([high, low]), reserved }, kind == UPDATE)
        {
            Ok(receives) => self.post(receives, out),
            Err(_) => return Event::Malformed("more credits than there are"),
        }
        self.flush(out);
        if payload.is_empty() || kind == UPDATE { Event::None } else { Event::Read(payload) }
    }

    /// Puts this end's count before the verdict, which compares it with the other's.
    pub(crate) fn audit<T>(&self, out: &mut Out<T>) {
        if self.connected {
            let held = self.credits.held() + u32::from(self.style == Style::CtsSpendsCredit);
            out.credits(Link::QueuePair(self.qp), held, self.credits.granted(), self.is_starved());
        }
    }

    fn take<T>(&mut self, step: Step, out: &mut Out<T>) -> Event {
        if step.post_receives {
            self.post(self.credits.receives(), out);
        }
        if step.send_cts {
            if self.style == Style::CtsSpendsCredit {
                self.credits.spend();
            }
            self.send(CTS, Grant::default(), &[], out);
        }
        if !step.connected {
            return Event::None;
        }
        self.connected = true;
        self.flush(out);
        Event::Connected
    }

    fn flush<T>(&mut self, out: &mut Out<T>) {
        if !self.connected {
            return;
        }
        while let Some(next) = self.waiting.front_mut()
            && let Some(grant) = self.credits.spend()
        {
            let piece = next.split_to(next.len().min(self.size as usize));
            if next.is_empty() {
                self.waiting.pop_front();
            }
            self.send(DATA, grant, &piece, out);
        }
        if self.sends_until_update_done == 0
            && let Some(grant) = self.credits.update()
        {
            out.mark("credit message sent");
            self.send(UPDATE, grant, &[], out);
            self.sends_until_update_done = self.sends_in_flight;
        }
    }

    fn send<T>(&mut self, kind: u8, grant: Grant, payload: &[u8], out: &mut Out<T>) {
        self.sends_in_flight += 1;
        out.post_send(
            self.qp,
            [&[kind, grant.reserved][..], &grant.credits.to_be_bytes(), payload].concat(),
        );
    }

    fn post<T>(&self, count: u32, out: &mut Out<T>) {
        if count > 0 {
            out.post_receives(self.qp, count, self.size + HEADER as u32);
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
        fn no_messages_draw_more_sends_than_were_written(
            messages in prop::collection::vec((prop::sample::select(&b"DUCX"[..]), prop::collection::vec(0..3u8, 0..6)), 0..30)
        ) {
            let mut out = Out::<()>::default();
            let mut channel = Channel::new(QpId(0), Style::CtsIsFree, "P,2,4,2,2".parse().unwrap(), RdmaKind::Roce, true, &mut out);
            channel.established(&mut out);
            channel.write(vec![7; 20].into(), &mut out);
            for (kind, rest) in messages {
                channel.completed(Completion::Received([vec![kind], rest].concat().into()), &mut out);
            }
            let sent = |output: &Output<()>| if let Output::PostSend { bytes, .. } = output { bytes.len() - HEADER } else { 0 };
            prop_assert!(out.outputs().iter().all(|output| sent(output) <= 2));
            prop_assert_eq!(out.outputs().iter().map(sent).sum::<usize>() + channel.waiting.iter().map(Bytes::len).sum::<usize>(), 20);
        }
    }
}
