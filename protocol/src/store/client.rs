//! A rank's connection to the store. No failure to make it is final.
//!
//! ```text
//! Dialling(first address) ─fails─► Dialling(next) ─all fail─► Pausing ─► Dialling(first address)
//!        └──────────── connects ───────┴─► Connected
//! ```

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{ADDRESS, MAGIC, Query};
use crate::family::{Timer, TimerKind};
use crate::wire::{Unread, note};
use crate::{Bytes, Input, NetError, Out, Rank, Reason, StreamId};

const RETRY: TimerKind = TimerKind("store-retry");
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Client {
    name: String,
    addresses: Vec<SocketAddr>,
    state: State,
    pause: Duration,
    /// From 50 to 150: the share of each pause that this rank takes, in percent.
    jitter: u32,
    last_error: Option<NetError>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum State {
    Pausing,
    Dialling { stream: StreamId, nth: usize },
    Connected { stream: StreamId, unread: Unread },
    Lost,
}

impl Client {
    pub(super) fn new(name: &str, addresses: Vec<IpAddr>, port: u16, seed: u64) -> Self {
        Self {
            name: name.to_owned(),
            addresses: addresses.into_iter().map(|ip| SocketAddr::new(ip, port)).collect(),
            state: State::Pausing,
            pause: FIRST_PAUSE,
            jitter: 50 + (seed % 101) as u32,
            last_error: None,
        }
    }

    pub(super) fn dial(&mut self, out: &mut Out<Timer>) {
        self.dial_nth(0, out);
    }

    fn dial_nth(&mut self, nth: usize, out: &mut Out<Timer>) {
        if let Some(&to) = self.addresses.get(nth) {
            self.state = State::Dialling { stream: out.dial(Rank(0), to, None), nth };
            return;
        }
        self.state = State::Pausing;
        // A name does not come to resolve in the model, so there would be nothing to try.
        if !self.addresses.is_empty() {
            out.mark("store dialled again");
            out.set_timer(RETRY.only(), self.pause * self.jitter / 100);
            self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        matches!(self.state, State::Connected { .. } | State::Lost)
    }

    pub(super) fn send(&self, query: &Query, out: &mut Out<Timer>) {
        if let State::Connected { stream, .. } = self.state {
            out.write(stream, note(query));
        }
    }

    /// Gives back an input that is not the client's.
    pub(super) fn handle(
        &mut self,
        input: Input<Timer>,
        answer: &mut Option<Bytes>,
        out: &mut Out<Timer>,
    ) -> Option<Input<Timer>> {
        let about = input.stream();
        match (input, &mut self.state) {
            (Input::Fired(Timer { kind: RETRY, .. }), _) => self.dial(out),
            (Input::Connected { .. }, &mut State::Dialling { stream, .. })
                if about == Some(stream) =>
            {
                self.state = State::Connected { stream, unread: Unread::default() };
                (self.pause, self.last_error) = (FIRST_PAUSE, None);
                self.send(&Query::Join { magic: MAGIC }, out);
            }
            (Input::DialFailed { error, .. }, &mut State::Dialling { stream, nth })
                if about == Some(stream) =>
            {
                out.close(stream);
                self.last_error = Some(error);
                self.dial_nth(nth + 1, out);
            }
            (input, State::Connected { stream, unread }) if about == Some(*stream) => {
                let read = match input {
                    Input::Read { bytes, .. } => {
                        unread.push(bytes);
                        unread.take_note().ok()
                    }
                    _ => None,
                };
                match read {
                    Some(card) => *answer = card,
                    None => {
                        out.close(*stream);
                        self.state = State::Lost;
                    }
                }
            }
            (input, _) => return Some(input),
        }
        None
    }

    /// A rank notices that the connection has broken only when it next needs the store.
    pub(super) fn fail_if_lost(&self, out: &mut Out<Timer>) {
        if self.state == State::Lost {
            let detail = "the connection to the store broke";
            out.cause("store-lost").fail(Rank(0), Reason::Reset, detail);
        }
    }

    /// Why it has not connected.
    pub(super) fn trouble(&self) -> String {
        let name = &self.name;
        match (self.addresses.first(), self.last_error) {
            (None, _) => format!("{ADDRESS} is {name}, which does not resolve"),
            (Some(to), None) => format!("its dial to the store at {to} has had no answer"),
            (Some(to), Some(error)) => format!("it keeps dialling the store at {to} ({error})"),
        }
    }
}
