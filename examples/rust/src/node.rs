use std::collections::BTreeMap;

use wireup_protocol::*;

#[derive(Clone, Hash)]
pub struct Mesh {
    boot: Shared<Boot>,
    dial_up: bool,
    /// For each stream, the peer once it has said hello, and the bytes not yet decoded.
    streams: BTreeMap<StreamId, (Option<Rank>, Vec<u8>)>,
    links: BTreeMap<Rank, StreamId>,
    pub sent: Vec<u32>,
    pub delivered: Vec<u32>,
}

impl Node for Mesh {
    type Config = crate::Config;
    type Timer = ();

    fn start(config: &Self::Config, boot: &Boot, out: &mut Out<()>) -> Self {
        out.listen(Port::Exactly(boot.fixed_addresses[boot.rank.index()].port()), config.backlog);
        out.fence();
        let (sent, delivered) = (vec![0; boot.size as usize], vec![0; boot.size as usize]);
        let (boot, dial_up) = (Shared::new(boot.clone()), config.dial_up);
        Self { boot, dial_up, streams: BTreeMap::new(), links: BTreeMap::new(), sent, delivered }
    }

    fn handle(&mut self, input: Input<()>, out: &mut Out<()>) {
        let (me, size) = (self.boot.rank, self.boot.size);
        match input {
            Input::Fenced if size == 1 => out.ready(),
            Input::Fenced => {
                for peer in if self.dial_up { me.0 + 1..size } else { 0..me.0 }.map(Rank) {
                    out.dial(peer, self.boot.fixed_addresses[peer.index()], None);
                }
            }
            Input::Connected { stream, .. } | Input::Accepted { stream, .. } => {
                out.write(stream, frame(me.0.into(), &[]));
            }
            Input::Read { stream, bytes } => self.read(stream, &bytes, out),
            Input::Send { peer, message: Message { tag, payload } } => {
                self.sent[peer.index()] += 1;
                out.write(self.links[&peer], frame(tag, &payload));
            }
            Input::DialFailed { error, .. } | Input::Broken { error, .. } => {
                out.fail(None, error.into(), format!("a connection failed: {error}"));
            }
            _ => {}
        }
    }

    fn marks(_: &Self::Config) -> Vec<&'static str> {
        vec!["split frame"]
    }

    fn invariants() -> Vec<Invariant<Self>> {
        vec![Invariant::at_end("all-delivered", crate::invariants::all_delivered)]
    }
}

impl Mesh {
    fn read(&mut self, stream: StreamId, bytes: &[u8], out: &mut Out<()>) {
        let (peer, unread) = self.streams.entry(stream).or_default();
        if !unread.is_empty() {
            out.mark("split frame");
        }
        unread.extend_from_slice(bytes);
        while let Some(message) = take_frame(unread) {
            let Some(from) = *peer else {
                let from = *peer.insert(Rank(message.tag as u32));
                self.links.insert(from, stream);
                out.link_up(from, Link::Stream(stream), Transport::Tcp);
                if self.links.len() as u32 == self.boot.size - 1 {
                    out.ready();
                }
                return;
            };
            self.delivered[from.index()] += 1;
            out.deliver(from, message);
        }
    }
}

fn frame(tag: u64, payload: &[u8]) -> Vec<u8> {
    [&tag.to_be_bytes()[..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

fn take_frame(unread: &mut Vec<u8>) -> Option<Message> {
    let (&tag, rest) = unread.split_first_chunk()?;
    let end = 12 + u32::from_be_bytes(*rest.first_chunk()?) as usize;
    let payload = Bytes::copy_from_slice(unread.get(12..end)?);
    unread.drain(..end);
    Some(Message { tag: u64::from_be_bytes(tag), payload })
}
