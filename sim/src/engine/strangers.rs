//! Outsiders who dial a rank. Together they are one process, and a second client of the kernel.
//!
//! On a stream a stranger says its piece once connected, reads whatever comes, and leaves when the
//! rank closes. On a queue pair its piece is the private data, and it never sends.

use bytes::Bytes;
use wireup_protocol::Rank;

use super::client::Door;
use super::notes::Notes;
use super::process_of;
use crate::kernel::{
    Context, End, Fd, Interest, Kernel, Pipe, ProcessId, QpEvent, Received, Source,
};
use crate::model::faults::StrangerSends;

const JUNK_LEN: usize = 64;

#[derive(Clone, Hash)]
struct Visit {
    fault: usize,
    target: Rank,
    sends: StrangerSends,
    is_on_a_stream: bool,
    /// Until it has said them.
    words: Option<Bytes>,
}

#[derive(Clone, Hash)]
pub(super) struct Strangers {
    process: ProcessId,
    /// By descriptor. The last is never none.
    visits: Vec<Option<Visit>>,
}

impl Strangers {
    pub(super) fn new(process: ProcessId) -> Self {
        Self { process, visits: Vec::new() }
    }

    /// `hello` is what a rank of another job would send.
    pub(super) fn visit<P: Pipe>(
        &mut self,
        kernel: &mut Kernel<P>,
        (fault, sends): (usize, StrangerSends),
        (target, door): (Rank, Door),
        hello: &Bytes,
    ) {
        let cx = &mut kernel.cx;
        let socket = (self.process, Fd(self.visits.len() as u32));
        let mut dice = cx.choices.dice_of(socket.0, socket.1).split(fault as u64);
        let words = match sends {
            StrangerSends::Nothing | StrangerSends::Close => Bytes::new(),
            StrangerSends::Junk => (0..JUNK_LEN).map(|_| dice.roll() as u8).collect(),
            StrangerSends::OtherJob => hello.clone(),
            StrangerSends::Partial => hello.slice(..hello.len() / 2),
        };
        let host = cx.processes.host(process_of(target));
        let mut visit = Visit { fault, target, sends, is_on_a_stream: false, words: None };
        let stays = match door {
            Door::Streams(port) => {
                kernel.tcp.connect_from_outside(cx, socket, host, port);
                visit.is_on_a_stream = true;
                visit.words = Some(words);
                true
            }
            Door::QueuePairs(port) => {
                kernel.rdma.connect_from_outside(cx, socket, (host, port), words)
            }
            Door::Datagrams(fd) => {
                kernel.datagrams.send_from_outside(
                    cx,
                    self.process,
                    (process_of(target), fd),
                    words,
                );
                false
            }
        };
        self.visits.extend(stays.then_some(Some(visit)));
    }

    pub(super) fn wake<P: Pipe>(
        &mut self,
        kernel: &mut Kernel<P>,
        notes: &mut Notes,
        source: Source,
    ) {
        let ends = match source {
            Source::Stream(socket) => self.look_at_stream(kernel, notes, socket),
            Source::QueuePair(end, channel) => {
                let unasked = |_: &Context, _| unreachable!("nobody dials a stranger");
                let event = kernel.rdma.next_event(&mut kernel.cx, end, channel, unasked);
                event.and_then(|(fd, event)| {
                    let stays = self.on(fd).sends != StrangerSends::Close;
                    (!(stays && matches!(event, QpEvent::Established(_)))).then_some(fd)
                })
            }
            _ => unreachable!("a stranger only dials"),
        };
        ends.into_iter().for_each(|fd| self.end_visit(kernel, fd));
    }

    /// Returns the descriptor if the visit is over.
    fn look_at_stream<P: Pipe>(
        &mut self,
        kernel: &mut Kernel<P>,
        notes: &mut Notes,
        socket: End,
    ) -> Option<Fd> {
        let Kernel { tcp, cx, .. } = kernel;
        let (process, fd) = tcp.holder(socket).expect("a closed socket wakes nobody");
        let visit = self.on(fd);
        if tcp.poll(socket).error || visit.sends == StrangerSends::Close {
            return Some(fd);
        }
        loop {
            match tcp.recv(cx, socket) {
                Received::Bytes(_) => {}
                Received::WouldBlock => break,
                Received::End | Received::Failed => return Some(fd),
            }
        }
        if let Some(words) = visit.words.take() {
            if visit.sends == StrangerSends::Partial {
                notes.half_a_hello(visit.target, visit.fault);
            }
            *tcp.interest(socket) = Interest::READ;
            tcp.send(process, fd, words);
        }
        None
    }

    /// The strangers of one fault go away.
    pub(super) fn leave<P: Pipe>(&mut self, kernel: &mut Kernel<P>, fault: usize) {
        let own = (0..).map(Fd).zip(&self.visits);
        let own = own.filter(|(_, visit)| visit.as_ref().is_some_and(|visit| visit.fault == fault));
        for fd in own.map(|(fd, _)| fd).collect::<Vec<_>>() {
            self.end_visit(kernel, fd);
        }
    }

    fn on(&mut self, fd: Fd) -> &mut Visit {
        self.visits[fd.0 as usize].as_mut().expect("each open descriptor has a visit")
    }

    fn end_visit<P: Pipe>(&mut self, kernel: &mut Kernel<P>, fd: Fd) {
        if self.on(fd).is_on_a_stream {
            kernel.tcp.close(&mut kernel.cx, self.process, fd);
        } else {
            kernel.rdma.close(&mut kernel.cx, self.process, fd, Bytes::new());
        }
        self.visits[fd.0 as usize] = None;
        while self.visits.pop_if(|visit| visit.is_none()).is_some() {}
    }
}
