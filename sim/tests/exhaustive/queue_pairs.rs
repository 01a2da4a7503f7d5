//! Rank 0 asks rank 1 for a queue pair, and each may have one message in flight. The first grant of
//! a credit is the clear-to-send. The profile names its bug.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

use wireup_protocol::{
    Boot, Bytes, Completion, Input, Link, Message, Node, Out, Port, QpId, QpParams, Rank, Transport,
};

use crate::{address_on, own_address};

#[derive(Clone, Hash)]
pub(crate) struct QueuePairs {
    bug: String,
    peer: Rank,
    ip: IpAddr,
    qp: Option<QpId>,
    held: u32,
    granted: u32,
    has_sent_cts: bool,
    queued: VecDeque<Vec<u8>>,
}

impl QueuePairs {
    fn post(&self, qp: QpId, count: u32, out: &mut Out<()>) {
        out.post_receives(qp, count, if self.bug == "small-buffers" { 8 } else { 16 });
    }

    fn grant(&mut self, qp: QpId, out: &mut Out<()>) {
        let is_cts = !std::mem::replace(&mut self.has_sent_cts, true);
        match &*self.bug {
            "never-returns-a-credit" if !is_cts => return,
            "loses-a-credit" if !is_cts => {}
            _ => out.post_send(qp, &b"C"[..]),
        }
        self.granted += 1;
    }

    fn received(&mut self, qp: QpId, bytes: Bytes, out: &mut Out<()>) {
        self.post(qp, 1, out);
        if let Some(tag) = bytes.first_chunk() {
            out.deliver(
                self.peer,
                Message { tag: u64::from_be_bytes(*tag), payload: bytes.slice(8..) },
            );
            self.granted -= 1;
            self.grant(qp, out);
        } else {
            self.held += 1;
            if !self.has_sent_cts {
                self.grant(qp, out);
            }
        }
    }
}

impl Node for QueuePairs {
    type Config = String;
    type Timer = ();

    fn start(bug: &String, boot: &Boot, out: &mut Out<()>) -> Self {
        out.cm_listen(Port::Any);
        let (bug, peer, ip) = (bug.clone(), Rank(1 - boot.rank.0), own_address(boot));
        Self {
            bug,
            peer,
            ip,
            qp: None,
            held: 0,
            granted: 0,
            has_sent_cts: false,
            queued: VecDeque::new(),
        }
    }

    fn handle(&mut self, input: Input<()>, out: &mut Out<()>) {
        match input {
            Input::Bound { port, .. } => {
                out.put(SocketAddr::new(self.ip, port.unwrap()).to_string());
                out.fence();
            }
            Input::Fenced => out.ready(),
            Input::Connect { .. } => out.get(self.peer),
            Input::Got { card, .. } => {
                let qp = out.cm_connect(
                    self.peer,
                    address_on(&card),
                    self.ip,
                    Bytes::new(),
                    QpParams::default(),
                );
                self.post(qp, 2, out);
                self.qp = Some(qp);
            }
            Input::CmRequest { qp, .. } => {
                if self.bug != "cts-before-posting" {
                    self.post(qp, 2, out);
                }
                out.cm_accept(qp, Bytes::new(), QpParams::default());
                self.qp = Some(qp);
            }
            Input::CmEstablished { qp, .. } => {
                out.link_up(self.peer, Link::QueuePair(qp), Transport::Cts);
                let has_dialled = self.peer == Rank(1);
                if !self.has_sent_cts && (has_dialled || self.bug == "acceptor-sends-first") {
                    self.grant(qp, out);
                }
                if !has_dialled && self.bug == "cts-before-posting" {
                    self.post(qp, 2, out);
                }
            }
            Input::Completion { qp, completion: Completion::Received(bytes) } => {
                self.received(qp, bytes, out)
            }
            Input::Send { message, .. } => {
                self.queued.push_back([&message.tag.to_be_bytes()[..], &message.payload].concat())
            }
            Input::Audit { .. } => {
                let link = self.qp.map(Link::QueuePair);
                link.into_iter().for_each(|link| {
                    out.credits(link, self.held, self.granted, !self.queued.is_empty())
                });
            }
            _ => {}
        }
        if let Some(qp) = self.qp.filter(|_| self.held > 0)
            && let Some(message) = self.queued.pop_front()
        {
            self.held -= 1;
            out.post_send(qp, message);
        }
    }
}
