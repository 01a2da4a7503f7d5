//! A TCP socket that has dialled or was accepted. It holds what has arrived, so that a program can
//! peek at it, and so that a read is short only where Linux's would be.

use std::collections::VecDeque;
use std::net::SocketAddr;

use wireup_protocol::NetError;

use super::calls::Readiness;
use super::keep_alive::Vigil;
use crate::kernel::{AlarmId, Context, End, FastPipe, Interest, Received, Tcp};
use crate::model::time::Micros;

/// With the kernel's window on top, about what Linux's buffer soon grows to.
const RECEIVE_BUFFER: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Dialling,
    /// `connect` has yet to say that it got through.
    JustOpened,
    Open,
    DialFailed,
    Broken,
}

pub(super) struct Stream {
    pub(super) end: End,
    pub(super) remote: SocketAddr,
    pub(super) phase: Phase,
    /// Its connection's place in the result. A stranger's has none.
    pub(super) record: Option<usize>,
    /// Whether its connection joins two hosts.
    pub(super) is_remote: bool,
    pub(super) unread: VecDeque<u8>,
    pub(super) has_had_fin: bool,
    pub(super) is_shut_for_reading: bool,
    pub(super) is_shut_for_writing: bool,
    pub(super) vigil: Vigil,
    /// The next probe, and when it is.
    pub(super) alarm: Option<(AlarmId, Micros)>,
}

/// What a look at the kernel has found.
#[derive(Default)]
pub(super) struct Change {
    pub(super) opened: bool,
    pub(super) failed: Option<NetError>,
    pub(super) has_more_to_read: bool,
}

impl Stream {
    pub(super) fn new(end: End, remote: SocketAddr, phase: Phase, record: Option<usize>) -> Self {
        Self {
            end,
            remote,
            phase,
            record,
            is_remote: false,
            unread: VecDeque::new(),
            has_had_fin: false,
            is_shut_for_reading: false,
            is_shut_for_writing: false,
            vigil: Vigil::default(),
            alarm: None,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::JustOpened | Phase::Open)
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.phase, Phase::DialFailed | Phase::Broken)
    }

    /// Takes in what the kernel has, and asks to be woken for the next change.
    pub(super) fn catch_up(&mut self, tcp: &mut Tcp<FastPipe>, cx: &mut Context) -> Change {
        let mut change = Change::default();
        if self.has_failed() {
            return change;
        }
        let error = tcp.error(self.end);
        if self.phase == Phase::Dialling && error.is_none() && !tcp.is_dialling(self.end) {
            self.phase = Phase::JustOpened;
            change.opened = true;
        }
        while !self.has_had_fin && (self.unread.len() < RECEIVE_BUFFER || error.is_some()) {
            match tcp.recv(cx, self.end) {
                Received::Bytes(bytes) => self.unread.extend(&bytes[..]),
                Received::End => self.has_had_fin = true,
                Received::Failed | Received::WouldBlock => break,
            }
            change.has_more_to_read = true;
        }
        if change.opened || change.has_more_to_read {
            self.vigil.hear(cx.timeline.now());
        }
        if error.is_some() {
            self.phase = if self.is_open() { Phase::Broken } else { Phase::DialFailed };
            change.failed = error;
        }
        *tcp.interest(self.end) = Interest {
            read: error.is_none() && !self.has_had_fin && self.unread.len() < RECEIVE_BUFFER,
            write: error.is_none() && tcp.send_room(self.end) == 0,
            error: error.is_none(),
        };
        tcp.rearm(cx, self.end);
        change
    }

    pub(super) fn readiness(&self, tcp: &Tcp<FastPipe>) -> Readiness {
        let has_ended = self.has_had_fin || self.is_shut_for_reading || self.has_failed();
        let cannot_send = self.is_shut_for_writing || self.has_failed();
        Readiness {
            read: has_ended || !self.unread.is_empty(),
            write: cannot_send || (self.is_open() && tcp.send_room(self.end) > 0),
            error: false,
            peer_has_finished: self.has_had_fin && !self.has_failed(),
            hang_up: has_ended && cannot_send,
        }
    }

    pub(super) fn take(&mut self, most: usize, peek: bool) -> Vec<u8> {
        let len = most.min(self.unread.len());
        let (front, back) = self.unread.as_slices();
        let in_front = len.min(front.len());
        let bytes = [&front[..in_front], &back[..len - in_front]].concat();
        if !peek {
            self.unread.drain(..len);
        }
        bytes
    }
}
