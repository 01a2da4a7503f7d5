//! The collector through which a node speaks.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use smallvec::SmallVec;

use crate::{
    Bytes, DatagramAddr, Link, ListenerId, Mac, Message, Output, Port, QpId, QpParams, Rank,
    Reason, SocketId, StreamId, Transport,
};

/// Collects a node's [`Output`]s and numbers its new handles. A driver keeps one for each node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Out<T> {
    outputs: Vec<Output<T>>,
    dials: Numbers,
    listeners: Numbers,
    queue_pairs: Numbers,
    sockets: u32,
    /// With more than one, each peer's dials are numbered apart from the others'.
    pub(crate) lanes: u32,
}

impl<T> Default for Out<T> {
    fn default() -> Self {
        Self {
            outputs: Vec::new(),
            dials: Numbers::default(),
            listeners: Numbers::default(),
            queue_pairs: Numbers::default(),
            sockets: 0,
            lanes: 1,
        }
    }
}

impl<T> Out<T> {
    /// For drivers: the outputs that have not been carried out yet.
    pub fn outputs(&mut self) -> &mut Vec<Output<T>> {
        &mut self.outputs
    }

    /// Stops a node that loops while it asks for things, before it has used up all memory.
    #[inline(always)]
    fn push(&mut self, make: impl FnOnce() -> Output<T>) {
        const MOST_PER_INPUT: usize = 1 << 22;
        assert!(
            self.outputs.len() < MOST_PER_INPUT,
            "an endless loop: {MOST_PER_INPUT} outputs for one input"
        );
        // An output is large, so it is made in its place and not copied there.
        self.outputs.extend(std::iter::once_with(make));
    }

    /// See [`Output::Listen`].
    pub fn listen(&mut self, port: Port, backlog: u32) -> ListenerId {
        let listener = ListenerId(self.listeners.take());
        self.push(|| Output::Listen { listener, port, backlog });
        listener
    }

    /// See [`Output::ListenAt`].
    pub fn listen_at(&mut self, ip: IpAddr, port: Port, backlog: u32) -> ListenerId {
        let listener = ListenerId(self.listeners.take());
        self.push(|| Output::ListenAt { listener, ip, port, backlog });
        listener
    }

    /// See [`Output::CloseListener`].
    pub fn close_listener(&mut self, listener: ListenerId) {
        self.listeners.give_back(listener.0);
        self.push(|| Output::CloseListener { listener });
    }

    /// See [`Output::Dial`].
    pub fn dial(&mut self, peer: Rank, to: SocketAddr, from: Option<IpAddr>) -> StreamId {
        let stream = StreamId(self.dials.take_in_lane(peer, self.lanes) * 2);
        self.push(|| Output::Dial { stream, peer, to, from });
        stream
    }

    /// See [`Output::Write`].
    pub fn write(&mut self, stream: StreamId, bytes: impl Into<Bytes>) {
        self.push(|| Output::Write { stream, bytes: bytes.into() });
    }

    /// See [`Output::WatchWritable`].
    pub fn watch_writable(&mut self, stream: StreamId) {
        self.push(|| Output::WatchWritable { stream });
    }

    /// See [`Output::Shutdown`].
    pub fn shutdown(&mut self, stream: StreamId) {
        self.push(|| Output::Shutdown { stream });
    }

    /// See [`Output::Close`].
    pub fn close(&mut self, stream: StreamId) {
        self.dials.give_back_if_even(stream.0);
        self.push(|| Output::Close { stream });
    }

    /// See [`Output::Bind`].
    pub fn bind(&mut self, ip: IpAddr, rdma: bool) -> SocketId {
        let socket = SocketId(self.sockets);
        self.sockets += 1;
        self.push(|| Output::Bind { socket, ip, rdma });
        socket
    }

    /// See [`Output::SendTo`].
    pub fn send_to(&mut self, socket: SocketId, to: DatagramAddr, bytes: impl Into<Bytes>) {
        self.push(|| Output::SendTo { socket, to, bytes: bytes.into() });
    }

    /// See [`Output::CmListen`].
    pub fn cm_listen(&mut self, port: Port) -> ListenerId {
        let listener = ListenerId(self.listeners.take());
        self.push(|| Output::CmListen { listener, port });
        listener
    }

    /// See [`Output::CmConnect`].
    pub fn cm_connect(
        &mut self,
        peer: Rank,
        to: SocketAddr,
        from: IpAddr,
        private: impl Into<Bytes>,
        params: QpParams,
    ) -> QpId {
        let qp = QpId(self.queue_pairs.take_in_lane(peer, self.lanes) * 2);
        self.push(|| Output::CmConnect { qp, peer, to, from, private: private.into(), params });
        qp
    }

    /// See [`Output::CmAccept`].
    pub fn cm_accept(&mut self, qp: QpId, private: impl Into<Bytes>, params: QpParams) {
        self.push(|| Output::CmAccept { qp, private: private.into(), params });
    }

    /// See [`Output::CmReject`].
    pub fn cm_reject(&mut self, qp: QpId, private: impl Into<Bytes>) {
        self.push(|| Output::CmReject { qp, private: private.into() });
    }

    /// See [`Output::PostReceives`].
    pub fn post_receives(&mut self, qp: QpId, count: u32, size: u32) {
        self.push(|| Output::PostReceives { qp, count, size });
    }

    /// See [`Output::PostSend`].
    pub fn post_send(&mut self, qp: QpId, bytes: impl Into<Bytes>) {
        self.push(|| Output::PostSend { qp, bytes: bytes.into() });
    }

    /// See [`Output::CloseQp`].
    pub fn close_qp(&mut self, qp: QpId) {
        self.queue_pairs.give_back_if_even(qp.0);
        self.push(|| Output::CloseQp { qp });
    }

    /// See [`Output::Credits`].
    pub fn credits(&mut self, link: Link, held: u32, granted: u32, starved: bool) {
        self.push(|| Output::Credits { link, held, granted, starved });
    }

    /// See [`Output::Put`].
    pub fn put(&mut self, card: impl Into<Bytes>) {
        self.push(|| Output::Put { card: card.into() });
    }

    /// See [`Output::Fence`].
    pub fn fence(&mut self) {
        self.push(|| Output::Fence);
    }

    /// See [`Output::Get`].
    pub fn get(&mut self, rank: Rank) {
        self.push(|| Output::Get { rank });
    }

    /// See [`Output::PutKey`].
    pub fn put_key(&mut self, key: impl Into<String>, value: impl Into<Bytes>) {
        self.push(|| Output::PutKey { key: key.into(), value: value.into() });
    }

    /// See [`Output::GetKey`].
    pub fn get_key(&mut self, rank: Rank, key: impl Into<String>) {
        self.push(|| Output::GetKey { rank, key: key.into() });
    }

    /// See [`Output::Nonce`].
    pub fn nonce(&mut self, token: u64) {
        self.push(|| Output::Nonce { token });
    }

    /// See [`Output::Sign`].
    pub fn sign(&mut self, token: u64, data: impl Into<Bytes>) {
        self.push(|| Output::Sign { token, data: data.into() });
    }

    /// See [`Output::Verify`].
    pub fn verify(&mut self, token: u64, data: impl Into<Bytes>, mac: Mac) {
        self.push(|| Output::Verify { token, data: data.into(), mac });
    }

    /// See [`Output::SetTimer`].
    pub fn set_timer(&mut self, timer: T, after: Duration) {
        self.push(|| Output::SetTimer { timer, after });
    }

    /// See [`Output::CancelTimer`].
    pub fn cancel_timer(&mut self, timer: T) {
        self.push(|| Output::CancelTimer { timer });
    }

    /// See [`Output::Ready`].
    pub fn ready(&mut self) {
        self.push(|| Output::Ready);
    }

    /// See [`Output::LinkUp`].
    pub fn link_up(&mut self, peer: Rank, link: Link, transport: Transport) {
        self.push(|| Output::LinkUp { peer, link, transport });
    }

    /// See [`Output::LinkDown`].
    pub fn link_down(&mut self, link: Link) {
        self.push(|| Output::LinkDown { link });
    }

    /// See [`Output::Relay`].
    pub fn relay(&mut self, peer: Rank) {
        self.push(|| Output::Relay { peer });
    }

    /// See [`Output::PeerRestarted`].
    pub fn peer_restarted(&mut self, peer: Rank) {
        self.push(|| Output::PeerRestarted { peer });
    }

    /// See [`Output::Failed`].
    pub fn fail(
        &mut self,
        peer: impl Into<Option<Rank>>,
        reason: Reason,
        detail: impl Into<String>,
    ) {
        self.push(|| Output::Failed { peer: peer.into(), reason, detail: detail.into() });
    }

    /// See [`Output::Deliver`].
    pub fn deliver(&mut self, peer: Rank, message: Message) {
        self.push(|| Output::Deliver { peer, message });
    }

    /// See [`Output::Warn`].
    pub fn warn(&mut self, peer: impl Into<Option<Rank>>, detail: impl Into<String>) {
        self.push(|| Output::Warn { peer: peer.into(), detail: detail.into() });
    }

    /// See [`Output::Violation`].
    pub fn violation(&mut self, name: impl Into<Cow<'static, str>>, detail: impl Into<String>) {
        self.push(|| Output::Violation { name: name.into(), detail: detail.into() });
    }

    /// See [`Output::Cause`]. Use it as in `out.cause("no-reply").warn(peer, "...")`.
    pub fn cause(&mut self, name: impl Into<Cow<'static, str>>) -> &mut Self {
        self.push(|| Output::Cause { name: name.into() });
        self
    }

    /// See [`Output::Count`].
    pub fn count(&mut self, name: impl Into<Cow<'static, str>>, by: u64) {
        self.push(|| Output::Count { name: name.into(), by });
    }

    /// See [`Output::Label`]. Use it as in `out.label("hello").write(stream, bytes)`.
    pub fn label(&mut self, text: impl Into<Cow<'static, str>>) -> &mut Self {
        self.push(|| Output::Label { text: text.into() });
        self
    }

    /// See [`Output::Mark`].
    pub fn mark(&mut self, name: impl Into<Cow<'static, str>>) {
        self.push(|| Output::Mark { name: name.into() });
    }
}

/// Hands out the lowest free number, so that a node that returns to a state holds the same handles.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Numbers {
    taken: SmallVec<[u64; 2]>,
}

impl Numbers {
    #[inline]
    fn take(&mut self) -> u32 {
        let word = self.taken.iter().position(|&word| word != u64::MAX).unwrap_or_else(|| {
            self.taken.push(0);
            self.taken.len() - 1
        });
        let bit = self.taken[word].trailing_ones();
        self.taken[word] |= 1 << bit;
        word as u32 * u64::BITS + bit
    }

    /// The lowest free one of every `lanes`-th.
    #[inline]
    fn take_in_lane(&mut self, peer: Rank, lanes: u32) -> u32 {
        if lanes == 1 {
            return self.take();
        }
        let mut number = peer.0 % lanes;
        loop {
            let (word, bit) = ((number / u64::BITS) as usize, 1 << (number % u64::BITS));
            self.taken.resize(self.taken.len().max(word + 1), 0);
            if self.taken[word] & bit == 0 {
                self.taken[word] |= bit;
                return number;
            }
            number += lanes;
        }
    }

    /// Odd handles are the driver's.
    fn give_back_if_even(&mut self, handle: u32) {
        if handle.is_multiple_of(2) {
            self.give_back(handle / 2);
        }
    }

    fn give_back(&mut self, number: u32) {
        if let Some(word) = self.taken.get_mut((number / u64::BITS) as usize) {
            *word &= !(1 << (number % u64::BITS));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_free_number_is_reused() {
        let mut numbers = Numbers::default();
        assert!((0..200).all(|expected| numbers.take() == expected));
        numbers.give_back(130);
        numbers.give_back(7);
        assert_eq!([numbers.take(), numbers.take(), numbers.take()], [7, 130, 200]);
    }
}
