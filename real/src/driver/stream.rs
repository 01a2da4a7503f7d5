//! One stream: its dial, the bytes that wait to be written, and its reads.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use wireup_protocol::{Input, StreamId};

use crate::net::{Dialling, net_error};

pub(super) struct Stream<S> {
    state: State<S>,
    pub(super) waker: Waker,
    unsent: VecDeque<Bytes>,
    pub(super) shutting_down: bool,
    pub(super) wants_writable: bool,
    has_ended: bool,
    /// A write failed, and the node has yet to be told.
    error: Option<io::Error>,
}

enum State<S> {
    Dialling(Dialling<S>),
    Open(S),
    /// The node has been told of a failure.
    Dead,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream<S> {
    pub(super) fn dialling(dial: Option<Dialling<S>>, waker: Waker) -> Self {
        Self::new(dial.map_or(State::Dead, State::Dialling), waker)
    }

    pub(super) fn accepted(stream: S, waker: Waker) -> Self {
        Self::new(State::Open(stream), waker)
    }

    fn new(state: State<S>, waker: Waker) -> Self {
        Self {
            state,
            waker,
            unsent: VecDeque::new(),
            shutting_down: false,
            wants_writable: false,
            has_ended: false,
            error: None,
        }
    }

    pub(super) fn queue(&mut self, bytes: Bytes) {
        if matches!(self.state, State::Open(_)) && !bytes.is_empty() {
            self.unsent.push_back(bytes);
        }
    }

    /// Writes what the kernel will take, and says whether nothing is left.
    pub(super) fn flush(&mut self) -> bool {
        let State::Open(stream) = &mut self.state else { return true };
        let cx = &mut Context::from_waker(&self.waker);
        while !self.unsent.is_empty() {
            let pieces: Vec<IoSlice> =
                self.unsent.iter().take(64).map(|piece| IoSlice::new(piece)).collect();
            match Pin::new(&mut *stream).poll_write_vectored(cx, &pieces) {
                Poll::Pending => return false,
                Poll::Ready(Ok(written)) => advance(&mut self.unsent, written),
                Poll::Ready(Err(error)) => {
                    self.unsent.clear();
                    self.error = Some(error);
                    self.waker.wake_by_ref();
                }
            }
        }
        if self.shutting_down && Pin::new(stream).poll_shutdown(cx).is_ready() {
            self.shutting_down = false;
        }
        true
    }

    /// The next thing to tell the node, if there is one.
    pub(super) fn poll<T>(&mut self, stream: StreamId, buffer: &mut [u8]) -> Option<Input<T>> {
        let is_flushed = self.flush();
        let cx = &mut Context::from_waker(&self.waker);
        let error = match &mut self.state {
            State::Dead => return None,
            State::Dialling(dial) => {
                let Poll::Ready(result) = dial.poll_unpin(cx) else { return None };
                let (state, input) = match result {
                    Ok((open, local)) => (State::Open(open), Input::Connected { stream, local }),
                    Err(error) => (
                        State::Dead,
                        Input::DialFailed { stream, error: net_error(&error), at_once: false },
                    ),
                };
                self.state = state;
                return Some(input);
            }
            State::Open(_)
                if is_flushed
                    && self.error.is_none()
                    && std::mem::take(&mut self.wants_writable) =>
            {
                return Some(Input::Writable { stream });
            }
            State::Open(_) if self.has_ended => self.error.take()?,
            // What came before a failed write is still worth reading.
            State::Open(open) => {
                let mut read = ReadBuf::new(buffer);
                match (Pin::new(open).poll_read(cx, &mut read), read.filled()) {
                    (Poll::Ready(Err(error)), _) => error,
                    (Poll::Ready(Ok(())), []) if self.error.is_none() => {
                        self.has_ended = true;
                        return Some(Input::End { stream });
                    }
                    (_, []) => self.error.take()?,
                    (_, bytes) => {
                        return Some(Input::Read { stream, bytes: Bytes::copy_from_slice(bytes) });
                    }
                }
            }
        };
        self.state = State::Dead;
        Some(Input::Broken { stream, error: net_error(&error) })
    }
}

fn advance(unsent: &mut VecDeque<Bytes>, mut written: usize) {
    while let Some(first) = unsent.front_mut() {
        if first.len() > written {
            return first.advance(written);
        }
        written -= first.len();
        unsent.pop_front();
    }
}
