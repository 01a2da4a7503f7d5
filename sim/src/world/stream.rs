//! A stream as its process sees it: reads that come late and in pieces, writes, and closes.

use std::net::IpAddr;

use bytes::Bytes;
use wireup_protocol::job::LinkEnd;
use wireup_protocol::{Input, NetError, Node, Rank, StreamId};

use super::connection::{Endpoint, Stage, Told};
use super::{Wake, World};
use crate::clock::Micros;
use crate::scenario::spec::Milestone;
use crate::sockets::{End, Read, Side, Sockets};

/// A process mostly reads at once, and now and then up to this late.
const LONGEST_LAG: Micros = 3;
/// One wake in this many is late, and one read in this many is short.
const ODDS: u64 = 4;
const LARGEST_READ: usize = 256 << 10;
const SEND_BUFFER: usize = 256 << 10;

impl Endpoint {
    fn is_writable(&self) -> bool {
        self.wants_writable && self.flow.backlog <= SEND_BUFFER
    }

    pub(super) fn has_news(&self) -> bool {
        match self.told {
            Told::Nothing => self.was_established || self.error.is_some(),
            Told::Open => {
                self.error.is_some() || self.unread > 0 || self.fin_arrived || self.is_writable()
            }
            Told::End => self.error.is_some() || self.is_writable(),
            Told::Failure => false,
        }
    }

    /// Whether it is open with nothing to send or to read.
    fn is_at_rest(&self) -> bool {
        self.stage == Stage::Established
            && self.stream.is_some()
            && self.flow.queue.is_empty()
            && !self.has_news()
    }
}

impl<N: Node, S: Sockets> World<'_, '_, N, S> {
    /// Wakes an end's owner, if there is anything to tell it.
    #[inline]
    pub(super) fn notify(&mut self, end: End) {
        let endpoint = &mut self.connections[end];
        if endpoint.poll_pending || endpoint.stream.is_none() || !endpoint.has_news() {
            return;
        }
        let Some(owner) = endpoint.owner else { return self.stranger_reacts(end) };
        endpoint.poll_pending = true;
        let lag = endpoint.flow.dice.up_to(ODDS * LONGEST_LAG - 1);
        self.wake(owner, if lag < LONGEST_LAG { lag + 1 } else { 0 }, Wake::Poll(end));
    }

    /// Tells an end's owner one thing.
    pub(super) fn poll(&mut self, rank: Rank, end: End) {
        if !self.connections.exists(end) {
            return;
        }
        self.connections[end].poll_pending = false;
        if let Some(input) = self.news(end) {
            if matches!(input, Input::Connected { .. }) {
                self.milestone(rank, Milestone::Connect);
            }
            self.feed(rank, input);
        }
        if self.connections.exists(end) {
            self.notify(end);
        }
    }

    pub(super) fn write(&mut self, rank: Rank, stream: StreamId, bytes: Bytes) {
        let Some(end) = self.connected_end(rank, stream, "wrote to") else { return };
        let endpoint = &mut self.connections[end];
        if endpoint.stage == Stage::Established && !endpoint.shut_down && !bytes.is_empty() {
            endpoint.flow.backlog += bytes.len();
            self.sockets.write(end, bytes);
        }
    }

    pub(super) fn watch_writable(&mut self, rank: Rank, stream: StreamId) {
        if let Some(end) = self.connected_end(rank, stream, "watched") {
            self.connections[end].wants_writable = true;
            self.notify(end);
        }
    }

    pub(super) fn shutdown(&mut self, rank: Rank, stream: StreamId) {
        if let Some(end) = self.connected_end(rank, stream, "shut down") {
            self.connections[end].shut_down = true;
            self.sockets.shutdown(end);
        }
    }

    pub(super) fn close(&mut self, rank: Rank, stream: StreamId) {
        let Some(end) = self.processes[rank.index()].streams.remove(stream.0) else {
            return self.violation(
                rank,
                "bad-handle",
                format!("it closed stream {}, which is not open", stream.0),
            );
        };
        self.inputs.retain(|input| input.stream() != Some(stream));
        // A dial that failed at once never had a descriptor.
        if self.connections[end].stage != Stage::Absent {
            self.close_file(rank);
        }
        self.let_go(end, false);
    }

    /// Takes an end from its owner. The kernel closes it properly, unless the power went.
    pub(super) fn let_go(&mut self, end: End, silently: bool) {
        if end.side == Side::Dialler && self.connections[end].stage != Stage::Absent {
            self.release_port(end);
        }
        let endpoint = &mut self.connections[end];
        (endpoint.stream, endpoint.link) = (None, None);
        if endpoint.stage == Stage::Established && !silently {
            endpoint.stage = Stage::Lingering;
            self.sockets.close(end);
            self.reap(end);
        } else {
            self.fail_end(end, NetError::Reset);
        }
    }

    /// Lists the ends of links, and the streams that are dead and were never closed.
    pub(super) fn audit_streams(
        &mut self,
        links: &mut Vec<LinkEnd>,
        leaks: &mut Vec<(Rank, IpAddr)>,
    ) {
        let with_links =
            self.connections.all().filter(|(_, connection)| connection.ends[0].link.is_some());
        let mut cut: Vec<End> = with_links.map(|(end, _)| end).collect();
        links.reserve(2 * cut.len());
        // Its ends may not have noticed yet, but a link that nothing can cross is not alive.
        cut.retain(|&end| self.way(end).is_none() || self.way(end.other()).is_none());
        let is_whole = |end: &End| cut.binary_search_by_key(&end.slot, |cut| cut.slot).is_err();
        for (dialler, connection) in self.connections.all() {
            let at_rest = connection.ends.iter().all(Endpoint::is_at_rest);
            for (endpoint, side) in connection.ends.iter().zip([Side::Dialler, Side::Acceptor]) {
                let (Some(rank), Some(_)) = (endpoint.owner, endpoint.stream) else { continue };
                let addr = connection.address(side);
                if endpoint.told >= Told::End && endpoint.link.is_none() {
                    leaks.push((rank, connection.address(End { side, ..dialler }.other().side)));
                } else if let Some((peer, transport)) = endpoint
                    .link
                    .filter(|_| endpoint.stage == Stage::Established && is_whole(&dialler))
                {
                    let mut link = LinkEnd::new(dialler.slot.into(), rank, peer, transport, addr);
                    link.interface = self
                        .fabric
                        .topology
                        .holder_on(endpoint.host, addr)
                        .map_or(0, |nic| nic.index);
                    link.at_rest = at_rest;
                    links.push(link);
                }
            }
        }
    }

    #[inline]
    pub(super) fn connected_end(
        &mut self,
        rank: Rank,
        stream: StreamId,
        verb: &str,
    ) -> Option<End> {
        let end = self.processes[rank.index()].streams.get(stream.0);
        let is_connected = |end: &Endpoint| end.was_established && end.told != Told::Nothing;
        let end = end.filter(|&end| is_connected(&self.connections[end]));
        if end.is_none() {
            self.misused_stream(rank, stream, verb);
        }
        end
    }

    #[cold]
    fn misused_stream(&mut self, rank: Rank, stream: StreamId, verb: &str) {
        self.violation(
            rank,
            "bad-handle",
            format!("it {verb} stream {}, which is not connected", stream.0),
        );
    }

    #[inline]
    fn news(&mut self, end: End) -> Option<Input<N::Timer>> {
        let local = self.connections.of(end).from;
        let endpoint = &mut self.connections[end];
        let stream = endpoint.stream.filter(|_| endpoint.has_news())?;
        let (told, input) = match (endpoint.told, endpoint.error) {
            (Told::Nothing, Some(error)) => {
                (Told::Failure, Input::DialFailed { stream, error, at_once: false })
            }
            (Told::Nothing, None) => (Told::Open, Input::Connected { stream, local }),
            (_, Some(error)) => (Told::Failure, Input::Broken { stream, error }),
            (told, None) if endpoint.is_writable() => {
                endpoint.wants_writable = false;
                (told, Input::Writable { stream })
            }
            (told, None) => {
                let dice = &mut endpoint.flow.dice;
                let available = endpoint.unread.clamp(1, LARGEST_READ);
                let most = if let Some(agenda) = &self.agenda {
                    available.min(agenda.read_at_most)
                } else if dice.up_to(ODDS - 1) == 0 {
                    1 + dice.up_to(available as u64 - 1) as usize
                } else {
                    available
                };
                match self.sockets.read(end, most) {
                    Read::Bytes(bytes) => {
                        endpoint.unread -= bytes.len();
                        (told, Input::Read { stream, bytes })
                    }
                    Read::End => (Told::End, Input::End { stream }),
                    Read::Nothing => {
                        unreachable!("the socket layer was given what the world counts as unread")
                    }
                }
            }
        };
        endpoint.told = told;
        Some(input)
    }
}
