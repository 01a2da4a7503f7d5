//! Two ranks dial each other, and the higher one's dial survives. The profile names its bug.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use wireup_protocol::{
    Boot, Bytes, Input, Link, Message, Node, Out, Port, Rank, Reason, StreamId, Transport,
};

use crate::{address_on, own_address};

/// A tag and eight bytes.
const FRAME: usize = 16;
const KEEP_ALIVE: [u8; FRAME] = [0xff; FRAME];

#[derive(Clone, Hash)]
pub(crate) struct Streams {
    bug: String,
    rank: Rank,
    peer: Rank,
    ip: IpAddr,
    incarnation: u8,
    peers_incarnation: u8,
    dial: Option<StreamId>,
    link: Option<StreamId>,
    unread: BTreeMap<StreamId, Vec<u8>>,
    queued: Vec<Vec<u8>>,
}

impl Streams {
    fn close(&mut self, stream: StreamId, out: &mut Out<()>) {
        self.unread.remove(&stream);
        self.dial.take_if(|dial| *dial == stream);
        self.link.take_if(|link| *link == stream);
        out.close(stream);
    }

    fn adopt(&mut self, stream: StreamId, dialled: bool, out: &mut Out<()>) {
        self.link = Some(stream);
        out.cancel_timer(());
        if dialled || self.bug != "acceptor-reports-no-link" {
            out.link_up(self.peer, Link::Stream(stream), Transport::Tcp);
        }
        match &*self.bug {
            "sends-its-queue-twice" => self.queued.extend(self.queued.clone()),
            "answers-keep-alives" => self.queued.push(KEEP_ALIVE.into()),
            "new-messages-pass-the-queue" if dialled => return,
            _ => {}
        }
        self.queued.drain(..).for_each(|frame| out.write(stream, frame));
    }

    fn greeted(&mut self, stream: StreamId, [job, incarnation]: [u8; 2], out: &mut Out<()>) {
        if incarnation > self.peers_incarnation && job == b'J' && self.bug != "no-incarnation-check"
        {
            self.peers_incarnation = incarnation;
            self.link.into_iter().for_each(|stale| self.close(stale, out));
            out.peer_restarted(self.peer);
        }
        let own_dial_wins = match (&*self.bug, self.rank.0) {
            ("lower-rank-flips-the-tie-break", 0) => true,
            ("higher-rank-flips-the-tie-break", 1) => false,
            _ => self.rank > self.peer,
        };
        let is_surplus = self.link.is_some() || (self.dial.is_some() && own_dial_wins);
        let is_foreign = job != b'J' && self.bug != "trusts-any-hello";
        if is_foreign
            || incarnation < self.peers_incarnation
            || (is_surplus && self.bug != "no-arbitration")
        {
            out.write(stream, &b"R"[..]);
            if self.bug == "closes-twice" {
                out.close(stream);
            }
            return self.close(stream, out);
        }
        out.write(stream, &b"A"[..]);
        if let Some(dial) = self.dial.filter(|_| self.bug != "no-arbitration") {
            self.close(dial, out);
        }
        self.adopt(stream, false, out);
    }

    fn read(&mut self, stream: StreamId, out: &mut Out<()>) {
        while let Some(unread) = self.unread.get_mut(&stream).filter(|unread| !unread.is_empty()) {
            let (is_link, is_dial) = (self.link == Some(stream), self.dial == Some(stream));
            let wanted = if is_link {
                FRAME
            } else if is_dial {
                1
            } else {
                2
            };
            match &*self.bug {
                _ if unread.len() >= wanted => {}
                "indexes-past-a-short-read" => assert_eq!(unread[wanted - 1], 0),
                "takes-a-short-read-for-a-frame" if is_link => unread.resize(FRAME, 0),
                "blocks-on-a-short-read" => loop {
                    std::thread::park()
                },
                _ => return,
            }
            let bytes: Vec<u8> = unread.drain(..wanted).collect();
            match bytes[..] {
                [b'A'] => {
                    self.dial = None;
                    self.adopt(stream, true, out);
                }
                [_] if self.bug == "never-closes" => self.dial = None,
                [_] => self.close(stream, out),
                [job, incarnation] => self.greeted(stream, [job, incarnation], out),
                _ if bytes == KEEP_ALIVE => out.write(stream, bytes),
                _ => {
                    let tag = u64::from_be_bytes(*bytes.first_chunk().unwrap());
                    out.deliver(
                        self.peer,
                        Message { tag, payload: Bytes::copy_from_slice(&bytes[8..]) },
                    );
                }
            }
        }
    }
}

impl Node for Streams {
    type Config = String;
    type Timer = ();

    fn start(bug: &String, boot: &Boot, out: &mut Out<()>) -> Self {
        out.listen(Port::Any, 16);
        Self {
            bug: bug.clone(),
            rank: boot.rank,
            peer: Rank(1 - boot.rank.0),
            ip: own_address(boot),
            incarnation: boot.incarnation as u8,
            peers_incarnation: 0,
            dial: None,
            link: None,
            unread: BTreeMap::new(),
            queued: Vec::new(),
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
            Input::Got { card, .. } if self.link.is_none() => {
                self.dial = Some(out.dial(self.peer, address_on(&card), None));
                if self.bug == "impatient" {
                    out.set_timer((), Duration::from_micros(30));
                }
            }
            Input::Fired(()) => out.fail(self.peer, Reason::TimedOut, "no link yet"),
            Input::Connected { stream, .. } => out.write(stream, vec![b'J', self.incarnation]),
            Input::Read { stream, bytes } => {
                self.unread.entry(stream).or_default().extend(bytes);
                self.read(stream, out);
            }
            Input::End { .. } if self.bug == "never-closes" => {}
            Input::End { stream }
            | Input::Broken { stream, .. }
            | Input::DialFailed { stream, .. } => {
                self.close(stream, out);
            }
            Input::Send { message, .. } => {
                self.queued.insert(0, [&message.tag.to_be_bytes()[..], &message.payload].concat());
                if let Some(link) = self.link {
                    self.queued.drain(..).for_each(|frame| out.write(link, frame));
                } else {
                    self.queued.rotate_left(1);
                }
            }
            _ => {}
        }
    }

    fn foreign_hello(_: &String, _: Rank, _: &Boot) -> Bytes {
        Bytes::from_static(b"X\0")
    }
}
