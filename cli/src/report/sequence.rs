//! The steps of a sequence diagram, with each arrival joined to its departure. The page and the
//! terminal both draw these.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use wireup_protocol::Rank;

use super::pair::Pair;

/// A datagram that this many others have overtaken is taken for lost.
const DATAGRAMS_REMEMBERED: usize = 1024;
/// A user's node may say anything, at any length.
const LONGEST_TEXT: usize = 400;

/// What a step is about. A pair's diagram shows its own steps, its two ranks' and the faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Pair(Pair),
    Rank(Rank),
    Faults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Tone {
    Plain,
    Quiet,
    Good,
    Mark,
    Warning,
    /// A link has gone down.
    Down,
    Bad,
    Fault,
    Healed,
}

/// One end of a stream or a queue pair.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct End {
    pub(super) dial: u32,
    pub(super) dialler: bool,
}

/// What an end tells the other at most once.
#[derive(Clone, Copy)]
pub(super) enum Signal {
    Open,
    Answer,
    Close,
}

#[derive(Clone, Copy)]
pub(super) enum Act {
    Local,
    Signals(Signal),
    Hears(Signal),
    /// So many bytes on a stream, or 1 message on a queue pair.
    Sends(usize),
    /// Bytes, which may be split or joined in any way. Its words are made here.
    Reads(usize),
    Receives,
    /// With a digest of its content.
    SendsDatagram(u64),
    GetsDatagram(u64),
}

/// An event in words.
pub(super) struct Note {
    /// In nanoseconds since the run began.
    pub(super) at: u64,
    pub(super) rank: Option<Rank>,
    pub(super) topic: Topic,
    pub(super) end: Option<End>,
    pub(super) act: Act,
    pub(super) tone: Tone,
    pub(super) text: String,
}

#[derive(Serialize)]
pub(super) struct Step {
    /// Its place among all the steps of the run that were picked.
    pub(super) id: u64,
    #[serde(serialize_with = "as_moment")]
    pub(super) at: u64,
    /// None for a fault.
    pub(super) rank: Option<Rank>,
    pub(super) tone: Tone,
    pub(super) text: String,
    /// The pair's connections are numbered from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) connection: Option<usize>,
    /// Set if something leaves here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) flight: Option<Flight>,
    /// Set if something arrives here: who sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) from: Option<Rank>,
    /// How many steps of the same topic were left out just before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) skipped: Option<u64>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Flight {
    pub(super) to: Rank,
    /// The step at which all of it had arrived; none if that never happened.
    pub(super) arrival: Option<u64>,
}

/// A departure's step and rank.
type Departure = (u64, Rank);

/// What one end has sent to the other.
#[derive(Default)]
struct Flow {
    signals: [Option<Departure>; 3],
    sent: usize,
    arrived: usize,
    /// Each with the amount that had been sent by its end.
    under_way: VecDeque<(usize, Departure)>,
    /// The bytes read since the last step, while a write has only partly arrived.
    partly_read: Option<usize>,
}

/// The steps of one topic. A long one keeps its start and its end.
#[derive(Default)]
struct Thread {
    head: Vec<Step>,
    tail: VecDeque<Step>,
    skipped: u64,
    connections: FxHashMap<u32, usize>,
    flows: FxHashMap<End, Flow>,
    datagrams: VecDeque<(u64, Departure)>,
}

pub(super) struct Sequence<'a> {
    /// How many steps a topic may keep.
    room: &'a dyn Fn(Topic) -> usize,
    threads: BTreeMap<Topic, Thread>,
    next_id: u64,
}

impl<'a> Sequence<'a> {
    pub(super) fn new(room: &'a dyn Fn(Topic) -> usize) -> Self {
        Self { room, threads: BTreeMap::new(), next_id: 0 }
    }

    /// Takes notes in order of time.
    pub(super) fn add(&mut self, Note { at, rank, topic, end, act, tone, text }: Note) {
        let thread = self.threads.entry(topic).or_default();
        let next = thread.connections.len() + 1;
        let connection = end.map(|end| *thread.connections.entry(end.dial).or_insert(next));
        let (id, text) = (self.next_id, clipped(text, LONGEST_TEXT));
        let mut step =
            Step { id, at, rank, tone, text, connection, flight: None, from: None, skipped: None };
        if let Act::Reads(len) = act {
            step.text = format!("reads {len}B");
        }
        let shown = match (topic, rank) {
            (Topic::Pair(pair), Some(rank)) => {
                thread.join(&mut step, rank, pair.other(rank), end, act)
            }
            _ => true,
        };
        if shown {
            self.next_id += 1;
            thread.keep(step, (self.room)(topic));
        }
    }

    pub(super) fn finish(self) -> BTreeMap<Topic, Vec<Step>> {
        let steps = |Thread { mut head, mut tail, skipped, .. }| {
            if let Some(first) = tail.front_mut() {
                first.skipped = (skipped > 0).then_some(skipped);
            }
            head.extend(tail);
            head
        };
        self.threads.into_iter().map(|(topic, thread)| (topic, steps(thread))).collect()
    }
}

impl Thread {
    /// Joins a step to the departures that it completes, and says whether it is worth showing.
    fn join(
        &mut self,
        step: &mut Step,
        rank: Rank,
        peer: Rank,
        end: Option<End>,
        act: Act,
    ) -> bool {
        let (here, pending) = ((step.id, rank), Some(Flight { to: peer, arrival: None }));
        let far = |end: End| End { dialler: !end.dialler, ..end };
        let mut departures = Vec::new();
        match (act, end) {
            (Act::Signals(signal), Some(end)) => {
                self.flows.entry(end).or_default().signals[signal as usize].get_or_insert(here);
                // An end that has closed hears of no close, so an unheard one is not lost.
                step.flight = pending.filter(|_| !matches!(signal, Signal::Close));
            }
            (Act::Hears(signal), Some(end)) => {
                departures.extend(
                    self.flows.entry(far(end)).or_default().signals[signal as usize].take(),
                );
            }
            (Act::Sends(amount), Some(end)) => {
                let flow = self.flows.entry(end).or_default();
                flow.sent += amount;
                // By two real hosts' clocks, it may have arrived already.
                if flow.sent > flow.arrived {
                    flow.under_way.push_back((flow.sent, here));
                    step.flight = pending;
                }
            }
            (Act::Receives, Some(end)) => {
                departures = self.flows.entry(far(end)).or_default().arrive(1)
            }
            (Act::Reads(len), Some(end)) => {
                let flow = self.flows.entry(far(end)).or_default();
                departures = flow.arrive(len);
                // A long write shows when it starts to arrive and when it is whole.
                match (&mut flow.partly_read, flow.under_way.front()) {
                    (Some(unshown), Some(_)) if departures.is_empty() => {
                        *unshown += len;
                        return false;
                    }
                    (None, Some(&(_, (_, sender)))) if departures.is_empty() => {
                        (step.text, step.from) = (format!("reads the first {len}B"), Some(sender));
                        flow.partly_read = Some(0);
                    }
                    (unshown, _) => {
                        step.text = format!("reads {}B", len + unshown.take().unwrap_or(0))
                    }
                }
            }
            (Act::SendsDatagram(content), _) => {
                self.datagrams.truncate(DATAGRAMS_REMEMBERED);
                self.datagrams.push_front((content, here));
                step.flight = pending;
            }
            (Act::GetsDatagram(content), _) => {
                // Of identical datagrams, the earlier were most likely repeated because they were lost.
                let latest =
                    self.datagrams.iter().position(|&(c, (_, by))| (c, by) == (content, peer));
                departures
                    .extend(latest.and_then(|at| self.datagrams.remove(at)).map(|(_, sent)| sent));
                step.from = Some(peer);
            }
            _ => {}
        }
        for (id, sender) in departures {
            step.from = Some(sender);
            if let Some(departure) = self.find(id) {
                departure.flight = Some(Flight { to: rank, arrival: Some(step.id) });
            }
        }
        true
    }

    fn find(&mut self, id: u64) -> Option<&mut Step> {
        match self.head.binary_search_by_key(&id, |step| step.id) {
            Ok(at) => self.head.get_mut(at),
            Err(_) => self.tail.get_mut(self.tail.binary_search_by_key(&id, |step| step.id).ok()?),
        }
    }

    fn keep(&mut self, step: Step, room: usize) {
        if self.head.len() < room / 2 {
            return self.head.push(step);
        }
        self.tail.push_back(step);
        if self.head.len() + self.tail.len() > room {
            self.tail.pop_front();
            self.skipped += 1;
        }
    }
}

impl Flow {
    /// Returns the departures that have now arrived whole.
    fn arrive(&mut self, amount: usize) -> Vec<Departure> {
        self.arrived += amount;
        let whole = self.under_way.partition_point(|&(end, _)| end <= self.arrived);
        self.under_way.drain(..whole).map(|(_, departure)| departure).collect()
    }
}

pub(super) fn clipped(mut text: String, longest: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(longest) {
        text.replace_range(end.., "...");
    }
    text
}

/// A time to the microsecond, since steps that are minutes into a run may be that close.
pub(super) fn moment(nanos: u64) -> String {
    match nanos / 1000 {
        micros @ ..1000 => format!("{micros} us"),
        micros @ ..1_000_000 => format!("{}.{:03} ms", micros / 1000, micros % 1000),
        micros => format!("{}.{:06} s", micros / 1_000_000, micros % 1_000_000),
    }
}

fn as_moment<S: Serializer>(nanos: &u64, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&moment(*nanos))
}
