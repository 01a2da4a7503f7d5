//! A job of two ranks, driven by hand through the public interface.
#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::collections::BTreeSet;
use std::net::SocketAddr;

use wireup_protocol::builtin::{Builtin, Profile, Settings, Timer};
use wireup_protocol::host::{Host, Interface};
use wireup_protocol::job::{
    ExchangeRequest, Mailbox, Order, Pattern, RankHost, Report, Request, SecretRequest,
    StreamRequest, Workload,
};
use wireup_protocol::{
    Boot, Bytes, Input, JobKey, ListenerId, Message, Output, Rank, Shared, StreamId,
};

/// The first handles that a node dials and accepts on.
pub(crate) const DIALLED: StreamId = StreamId(0);
pub(crate) const ACCEPTED: StreamId = StreamId(1);

/// A node and the part of a driver that needs no network.
#[derive(Clone)]
pub(crate) struct Process {
    host: RankHost<Builtin>,
    rank: u8,
    pub(crate) key: JobKey,
    nonces: u128,
    card: Bytes,
    peer_card: Bytes,
    pub(crate) open: BTreeSet<StreamId>,
    unsent: Vec<u8>,
    /// Every output, but for the bytes that were written.
    pub(crate) said: Vec<Output<Timer>>,
}

fn address(rank: u8) -> SocketAddr {
    ([10, 0, 0, rank + 1], 7000).into()
}

pub(crate) fn message() -> Message {
    Message { tag: 7, payload: Bytes::from_static(b"payload") }
}

/// Two ranks that have passed the fence.
pub(crate) fn job(profile: Profile, open_files: Option<u32>) -> [Process; 2] {
    let [mut a, mut b] = [0, 1].map(|rank| Process::start(profile, rank, open_files));
    (a.peer_card, b.peer_card) = (b.card.clone(), a.card.clone());
    [a, b]
}

/// Has `dialler` send a message on a new connection, and carries bytes until both ends are
/// quiet. Returns what each of them wrote, turn by turn.
pub(crate) fn converse(dialler: &mut Process, acceptor: &mut Process) -> [Vec<Vec<u8>>; 2] {
    dialler.dial();
    acceptor.accept(ACCEPTED);
    let (mut dialler_wrote, mut acceptor_wrote) = (Vec::new(), Vec::new());
    loop {
        let there = dialler.take_written();
        acceptor.read(ACCEPTED, &there);
        let back = acceptor.take_written();
        dialler.read(DIALLED, &back);
        if there.is_empty() && back.is_empty() {
            return [dialler_wrote, acceptor_wrote];
        }
        dialler_wrote.push(there);
        acceptor_wrote.push(back);
    }
}

impl Process {
    fn start(profile: Profile, rank: u8, open_files: Option<u32>) -> Self {
        let eth0 = Interface::new("eth0", [format!("{}/24", address(rank).ip()).parse().unwrap()]);
        let host = Host::new(format!("node{rank}"), vec![Interface::loopback(), eth0]);
        let mut boot = Boot::new(Rank(rank.into()), 2, Shared::new(host));
        boot.open_files = open_files;
        boot.fixed_addresses = Shared::new(vec![address(0), address(1)]);
        let settings = Shared::new(Settings::new(profile));
        // The tests send the messages themselves.
        let idle =
            Shared::new(Workload::new(2, Pattern::Pairs(Vec::new()), Order::AtOnce, Vec::new()));
        let mut mail = Mailbox::default();
        let mut process = Self {
            host: RankHost::start(&settings, &boot, &idle, &mut mail),
            rank,
            key: JobKey::new(&[1; 32]),
            nonces: u128::from(rank) << 64,
            card: Bytes::new(),
            peer_card: Bytes::new(),
            open: BTreeSet::new(),
            unsent: Vec::new(),
            said: Vec::new(),
        };
        process.follow_up(&mut mail);
        process
    }

    pub(crate) fn dial(&mut self) {
        let peer = Rank((1 - self.rank).into());
        self.feed(Input::Connect { peers: vec![peer], sends_follow: true });
        self.feed(Input::Send { peer, message: message() });
        self.feed(Input::Connected { stream: DIALLED, local: address(self.rank) });
    }

    pub(crate) fn accept(&mut self, stream: StreamId) {
        self.open.insert(stream);
        let (local, remote) = (address(self.rank), address(1 - self.rank));
        self.feed(Input::Accepted { listener: ListenerId(0), stream, local, remote });
    }

    pub(crate) fn read(&mut self, stream: StreamId, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.feed(Input::Read { stream, bytes: Bytes::copy_from_slice(bytes) });
        }
    }

    pub(crate) fn take_written(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unsent)
    }

    pub(crate) fn links(&self) -> usize {
        self.said.iter().filter(|output| matches!(output, Output::LinkUp { .. })).count()
    }

    pub(crate) fn delivered(&self) -> Vec<Message> {
        let message = |output: &Output<Timer>| match output {
            Output::Deliver { message, .. } => Some(message.clone()),
            _ => None,
        };
        self.said.iter().filter_map(message).collect()
    }

    /// Like any driver, it gives no event for a stream that the node has closed.
    pub(crate) fn feed(&mut self, input: Input<Timer>) {
        if input.stream().is_none_or(|stream| self.open.contains(&stream)) {
            let mut mail = Mailbox::default();
            self.host.handle(input, &mut mail);
            self.follow_up(&mut mail);
        }
    }

    fn follow_up(&mut self, mail: &mut Mailbox<Timer>) {
        loop {
            for mut output in std::mem::take(&mut mail.outputs) {
                self.said.extend((!matches!(output, Output::Write { .. })).then(|| output.clone()));
                if let Some(request) = self.host.admit(&mut output, mail) {
                    self.perform(request, mail);
                }
            }
            let Some(input) = mail.next_input() else { break };
            self.host.handle(input, mail);
        }
        let is_misuse =
            |it: &Report| matches!(it, Report::Violation { name, .. } if name == "bad-handle");
        assert!(!mail.reports.iter().any(is_misuse), "{:?}", mail.reports);
    }

    fn perform(&mut self, request: Request<Timer>, mail: &mut Mailbox<Timer>) {
        match request {
            Request::Exchange(ExchangeRequest::Put { card }) => self.card = card,
            Request::Exchange(ExchangeRequest::Fence) => mail.inputs.push_back(Input::Fenced),
            Request::Exchange(ExchangeRequest::Get { rank }) => {
                mail.inputs.push_back(Input::Got { rank, card: self.peer_card.clone() })
            }
            Request::Secret(request) => mail.answers.push_back(match request {
                SecretRequest::Nonce { token } => {
                    self.nonces += 1;
                    Input::Nonce { token, nonce: self.nonces.to_be_bytes() }
                }
                SecretRequest::Sign { token, data } => {
                    Input::Signed { token, mac: self.key.sign(&data) }
                }
                SecretRequest::Verify { token, data, mac } => {
                    Input::Verified { token, valid: self.key.verify(&data, &mac) }
                }
            }),
            Request::SetTimer { timer, after } if after.is_zero() => {
                mail.inputs.push_back(Input::Fired(timer))
            }
            Request::Stream(StreamRequest::Listen { listener, .. }) => mail
                .inputs
                .push_back(Input::Bound { listener, port: Ok(address(self.rank).port()) }),
            Request::Stream(StreamRequest::Dial { stream, .. }) => _ = self.open.insert(stream),
            Request::Stream(StreamRequest::Close { stream }) => _ = self.open.remove(&stream),
            Request::Stream(StreamRequest::Write { bytes, .. }) => self.unsent.extend(bytes),
            _ => {}
        }
    }
}
