//! The second pass over a run: picks the events of a few pairs, and puts them into words.
//!
//! It reads no protocol's bytes, so it serves any node. Ranks may be told of in any order.

use std::collections::BTreeSet;
use std::fmt::{Arguments, Debug};

use rustc_hash::FxHashMap;
use wireup_protocol::observe::Event;
use wireup_protocol::text::count;
use wireup_protocol::{Completion, DatagramAddr, Input, Link, Output, Rank};

use super::matching::digest;
use super::pair::Pair;
use super::sequence::{Act, End, Note, Signal, Tone, Topic};
use super::survey::{Handle, Survey};

pub(super) struct Picker<'a> {
    survey: &'a Survey<'a>,
    origins: &'a [Option<(u32, Pair)>],
    /// None for a fault that never struck, which is not drawn.
    faults: &'a [Option<&'a str>],
    pairs: &'a BTreeSet<Pair>,
    ranks: &'a BTreeSet<Rank>,
    /// Those, and any that a wanted dial reached by mistake.
    busy: BTreeSet<Rank>,
    tell: &'a mut dyn FnMut(Note),
    /// How many dials and accepted connections have gone by, which numbers them as the survey did.
    dials: u32,
    accepts: usize,
    ends: FxHashMap<(Rank, Handle), (Topic, Option<End>)>,
    started: BTreeSet<Rank>,
    /// The time and rank of the event in hand.
    now: (u64, Option<Rank>),
    /// What the input in hand is about, if that is wanted. Its marks belong there too.
    context: Option<Topic>,
    /// The timer in hand, and the topics that have been told of it. One that leads to nothing is not shown.
    timer: Option<(String, Vec<Topic>)>,
    /// What the node has called its next write.
    label: Option<String>,
}

impl<'a> Picker<'a> {
    pub(super) fn new(
        survey: &'a Survey<'a>,
        origins: &'a [Option<(u32, Pair)>],
        faults: &'a [Option<&'a str>],
        pairs: &'a BTreeSet<Pair>,
        ranks: &'a BTreeSet<Rank>,
        tell: &'a mut dyn FnMut(Note),
    ) -> Self {
        Self {
            survey,
            origins,
            faults,
            pairs,
            ranks,
            busy: ranks.clone(),
            tell,
            dials: 0,
            accepts: 0,
            ends: FxHashMap::default(),
            started: BTreeSet::new(),
            now: (0, None),
            context: None,
            timer: None,
            label: None,
        }
    }

    pub(super) fn observe(&mut self, at: u64, event: Event<'_>) {
        self.now.0 = at;
        match event {
            Event::Output(rank, output) => self.output(rank, output),
            event => {
                (self.now.1, self.timer, self.label) = (None, None, None);
                match event {
                    Event::Start(rank) => self.start(rank),
                    Event::Input(rank, input) => self.input(rank, input),
                    Event::FaultStarts(index) => self.fault(index, Tone::Fault, ""),
                    Event::FaultEnds(index) => self.fault(index, Tone::Healed, " ends"),
                    _ => {}
                }
            }
        }
    }

    fn start(&mut self, rank: Rank) {
        (self.now.1, self.context) = (Some(rank), Some(Topic::Rank(rank)));
        if self.started.insert(rank) {
            self.say(Topic::Rank(rank), Tone::Quiet, format_args!("starts"));
        } else {
            self.ends.retain(|(owner, _), _| *owner != rank);
            self.say(Topic::Rank(rank), Tone::Warning, format_args!("restarts"));
        }
    }

    fn fault(&mut self, index: usize, tone: Tone, what: &str) {
        if let Some(&Some(fault)) = self.faults.get(index) {
            self.say(Topic::Faults, tone, format_args!("fault {}{what}: {fault}", index + 1));
        }
    }

    fn input(&mut self, rank: Rank, input: Input<&dyn Debug>) {
        use {Act::*, Handle::*, Signal::*, Tone::*};
        self.now.1 = Some(rank);
        let own = Topic::Rank(rank);
        match &input {
            // These answer the node at once, so they go on with the same matter.
            Input::Nonce { .. } | Input::Signed { .. } | Input::Verified { .. } => return,
            Input::Accepted { stream, .. } => self.accept(rank, Stream(stream.0)),
            Input::CmRequest { qp, .. } => self.accept(rank, QueuePair(qp.0)),
            _ => {}
        }
        self.context = None;
        if !self.busy.contains(&rank) {
            return;
        }
        macro_rules! on {
            ($handle:expr, $act:expr, $tone:expr, $($words:tt)*) => {
                self.context = self.on($handle, $act, $tone, format_args!($($words)*))
            };
        }
        match input {
            Input::Connected { stream, local } => {
                on!(Stream(stream.0), Local, Plain, "is connected, from {local}");
            }
            Input::DialFailed { stream, error, .. } => {
                on!(Stream(stream.0), Local, Bad, "dial fails: {error}");
            }
            Input::Accepted { stream, remote, .. } => {
                on!(Stream(stream.0), Hears(Open), Plain, "accepts from {remote}");
            }
            Input::Read { stream, bytes } => on!(Stream(stream.0), Reads(bytes.len()), Plain, ""),
            Input::End { stream } => on!(Stream(stream.0), Hears(Close), Plain, "reads the end"),
            Input::Broken { stream, error } => {
                on!(Stream(stream.0), Hears(Close), Bad, "connection breaks: {error}");
            }
            Input::CmRequest { qp, remote, .. } => {
                on!(QueuePair(qp.0), Hears(Open), Plain, "gets a request from {}", remote.ip());
            }
            Input::CmEstablished { qp, .. } => {
                on!(QueuePair(qp.0), Hears(Answer), Plain, "queue pair is established");
            }
            Input::CmRejected { qp, .. } => {
                on!(QueuePair(qp.0), Hears(Close), Warning, "is rejected")
            }
            Input::CmFailed { qp, error } => {
                on!(QueuePair(qp.0), Local, Bad, "request fails: {error}")
            }
            Input::CmDisconnected { qp } => {
                on!(QueuePair(qp.0), Hears(Close), Plain, "is disconnected")
            }
            Input::Completion { qp, completion } => match completion {
                Completion::Received(bytes) => {
                    on!(QueuePair(qp.0), Receives, Plain, "receives {}B", bytes.len());
                }
                Completion::SendFailed(error) => {
                    on!(QueuePair(qp.0), Local, Bad, "send fails: {error}")
                }
                Completion::ReceiveFailed(error) => {
                    on!(QueuePair(qp.0), Local, Bad, "receive fails: {error}");
                }
                _ => {}
            },
            Input::Datagram { from, bytes, .. } => {
                let (topic, act) = (self.datagram_topic(rank, from), GetsDatagram(digest(&bytes)));
                self.note(
                    topic,
                    None,
                    act,
                    Plain,
                    format_args!("gets {}B from {from}", bytes.len()),
                );
                self.context = Some(topic);
            }
            Input::Bound { port: Ok(port), .. } => {
                self.say(own, Quiet, format_args!("listens on port {port}"));
            }
            Input::DatagramBound { address: Ok(address), .. } => {
                self.say(own, Quiet, format_args!("binds {address}"));
            }
            Input::Bound { port: Err(error), .. }
            | Input::DatagramBound { address: Err(error), .. } => {
                self.say(own, Bad, format_args!("cannot listen: {error}"));
            }
            Input::AcceptFailed { error, .. } => {
                self.say(own, Bad, format_args!("cannot accept: {error}"));
            }
            Input::GotKey { rank: owner, key, .. } => {
                self.say(between(rank, owner), Quiet, format_args!("gets the key {key}"));
            }
            Input::GetKeyFailed { rank: owner, key } => {
                self.say(between(rank, owner), Bad, format_args!("cannot get the key {key}"));
            }
            Input::Fired(timer) => {
                self.timer = Some((format!("timer fires: {}", in_words(timer)), Vec::new()))
            }
            Input::Connect { peers, sends_follow: false } => {
                for peer in peers {
                    self.say(
                        between(rank, peer),
                        Quiet,
                        format_args!("application wants rank {peer}"),
                    );
                }
            }
            Input::Disconnect { peers } => {
                for peer in peers {
                    self.say(between(rank, peer), Quiet, format_args!("application disconnects"));
                }
            }
            Input::Send { peer, message } => {
                let (topic, len) = (between(rank, peer), message.payload.len());
                self.say(topic, Quiet, format_args!("application sends {len}B"));
                self.context = Some(topic);
            }
            _ => {}
        }
    }

    fn output(&mut self, rank: Rank, output: Output<&dyn Debug>) {
        use {Act::*, Handle::*, Signal::*, Tone::*};
        match output {
            Output::Dial { stream, peer, .. } => self.dial(rank, peer, Stream(stream.0)),
            Output::CmConnect { qp, peer, .. } => self.dial(rank, peer, QueuePair(qp.0)),
            _ => {}
        }
        if !self.busy.contains(&rank) {
            return;
        }
        macro_rules! on {
            ($handle:expr, $act:expr, $tone:expr, $($words:tt)*) => {{
                self.on($handle, $act, $tone, format_args!($($words)*));
            }};
        }
        let about = |peer: Option<Rank>| between(rank, peer.unwrap_or(rank));
        let label = self.label.take().unwrap_or_default();
        match output {
            Output::Label { text } => self.label = Some(format!(": {text}")),
            Output::Relay { peer } => {
                self.say(between(rank, peer), Good, format_args!("reaches rank {peer} by relay"));
            }
            Output::Dial { stream, to, .. } => {
                on!(Stream(stream.0), Signals(Open), Plain, "dials {to}")
            }
            Output::Write { stream, bytes } if !bytes.is_empty() => {
                on!(Stream(stream.0), Sends(bytes.len()), Plain, "writes {}B{label}", bytes.len());
            }
            Output::Shutdown { stream } => {
                on!(Stream(stream.0), Signals(Close), Plain, "shuts down")
            }
            Output::Close { stream } => on!(Stream(stream.0), Signals(Close), Plain, "closes"),
            Output::CmConnect { qp, to, .. } => {
                on!(QueuePair(qp.0), Signals(Open), Plain, "asks {to} for a queue pair");
            }
            Output::CmAccept { qp, .. } => on!(QueuePair(qp.0), Signals(Answer), Plain, "accepts"),
            Output::CmReject { qp, .. } => on!(QueuePair(qp.0), Signals(Close), Warning, "rejects"),
            Output::CloseQp { qp } => on!(QueuePair(qp.0), Signals(Close), Plain, "closes"),
            Output::PostReceives { qp, count: n, size } => {
                on!(QueuePair(qp.0), Local, Quiet, "posts {} of {size}B", count(n, "receive"));
            }
            Output::PostSend { qp, bytes } => {
                on!(QueuePair(qp.0), Sends(1), Plain, "posts a send of {}B{label}", bytes.len());
            }
            Output::SendTo { to, bytes, .. } => {
                let (topic, act) = (self.datagram_topic(rank, to), SendsDatagram(digest(&bytes)));
                self.note(
                    topic,
                    None,
                    act,
                    Plain,
                    format_args!("sends {}B to {to}{label}", bytes.len()),
                );
            }
            Output::LinkUp { peer, link, transport } => {
                // A link to the wrong rank shows with the peer that was claimed.
                let held = Handle::of(link).and_then(|handle| self.ends.get(&(rank, handle)));
                let topic = between(rank, peer);
                let end = held.filter(|(own, _)| *own == topic).and_then(|(_, end)| *end);
                self.note(
                    topic,
                    end,
                    Local,
                    Good,
                    format_args!("link up to rank {peer} ({transport})"),
                );
            }
            Output::LinkDown { link: Link::Datagram { to, .. } } => {
                self.say(self.datagram_topic(rank, to), Down, format_args!("link down"));
            }
            Output::LinkDown { link } => {
                Handle::of(link)
                    .into_iter()
                    .for_each(|handle| on!(handle, Local, Down, "link down"));
            }
            Output::Ready => self.say(Topic::Rank(rank), Quiet, format_args!("is ready")),
            Output::PeerRestarted { peer } => {
                self.say(
                    between(rank, peer),
                    Warning,
                    format_args!("learns that rank {peer} restarted"),
                );
            }
            Output::Deliver { peer, message } => {
                self.say(
                    between(rank, peer),
                    Quiet,
                    format_args!("delivers {}B", message.payload.len()),
                );
            }
            Output::Warn { peer, detail } => {
                self.say(about(peer), Warning, format_args!("{detail}"))
            }
            Output::Failed { peer, detail, .. } => {
                self.say(about(peer), Bad, format_args!("gives up: {detail}"));
            }
            Output::Violation { name, detail } => {
                self.say(Topic::Rank(rank), Bad, format_args!("{name}: {detail}"));
            }
            Output::Mark { name } => {
                if let Some(topic) = self.context {
                    self.say(topic, Mark, format_args!("{name}"));
                }
            }
            _ => {}
        }
    }

    fn dial(&mut self, rank: Rank, peer: Rank, handle: Handle) {
        self.hold(rank, handle, between(rank, peer), Some(End { dial: self.dials, dialler: true }));
        self.dials += 1;
    }

    fn accept(&mut self, rank: Rank, handle: Handle) {
        match self.origins.get(self.accepts).copied().flatten() {
            Some((dial, Pair(a, b))) => {
                self.hold(rank, handle, between(a, b), Some(End { dial, dialler: false }));
            }
            None => self.hold(rank, handle, Topic::Rank(rank), None),
        }
        self.accepts += 1;
    }

    fn hold(&mut self, rank: Rank, handle: Handle, topic: Topic, end: Option<End>) {
        if self.wants(topic) {
            self.busy.insert(rank);
            self.ends.insert((rank, handle), (topic, end));
        } else {
            self.ends.remove(&(rank, handle));
        }
    }

    fn wants(&self, topic: Topic) -> bool {
        match topic {
            Topic::Pair(pair) => self.pairs.contains(&pair),
            Topic::Rank(rank) => self.ranks.contains(&rank),
            Topic::Faults => true,
        }
    }

    fn datagram_topic(&self, rank: Rank, far: DatagramAddr) -> Topic {
        between(rank, self.survey.binder(self.now.0, rank, far).unwrap_or(rank))
    }

    /// Tells of an event on a connection, if it is wanted, and returns the connection's topic.
    fn on(&mut self, handle: Handle, act: Act, tone: Tone, words: Arguments) -> Option<Topic> {
        let &(topic, end) = self.ends.get(&(self.now.1?, handle))?;
        self.note(topic, end, act, tone, words);
        Some(topic)
    }

    fn say(&mut self, topic: Topic, tone: Tone, words: Arguments) {
        self.note(topic, None, Act::Local, tone, words);
    }

    fn note(&mut self, topic: Topic, end: Option<End>, act: Act, tone: Tone, words: Arguments) {
        if !self.wants(topic) {
            return;
        }
        let (at, rank) = (self.now.0.saturating_sub(self.survey.began), self.now.1);
        if let Some((text, told)) = self.timer.as_mut().filter(|(_, told)| !told.contains(&topic)) {
            told.push(topic);
            let (act, tone, text) = (Act::Local, Tone::Quiet, text.clone());
            (self.tell)(Note { at, rank, topic, end: None, act, tone, text });
            self.context = Some(topic);
        }
        (self.tell)(Note { at, rank, topic, end, act, tone, text: words.to_string() });
    }
}

/// A timer's name, such as `Retry(Rank(3))` or `tcp:retry:3`, without its punctuation.
fn in_words(timer: &dyn Debug) -> String {
    let (mut words, mut last) = (String::new(), ' ');
    for c in format!("{timer:?}").chars() {
        words.extend((c.is_uppercase() && last.is_lowercase()).then_some(' '));
        if c.is_alphanumeric() {
            words.extend(c.to_lowercase())
        } else {
            words.push(' ')
        }
        last = c;
    }
    words.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(super) fn between(rank: Rank, peer: Rank) -> Topic {
    if rank == peer { Topic::Rank(rank) } else { Topic::Pair(Pair::new(rank, peer)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_is_named_in_words() {
        assert_eq!(in_words(&format_args!("GiveUp {{ peer: Rank(3) }}")), "give up peer rank 3");
        assert_eq!(in_words(&format_args!("tcp:next-rail:3")), "tcp next rail 3");
    }
}
