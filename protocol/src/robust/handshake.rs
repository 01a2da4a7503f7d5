//! Who is at the other end of a connection, proved with the job key and not with addresses.
//!
//! ```text
//! dialler                                       acceptor
//!   hello: version, ranks, incarnation, rail, nonce ──►
//!   ◄── C, incarnation, nonce, MAC("A", transcript)        or X and a reason
//!   MAC("D", transcript) ──►
//!   ◄── A or R                                  only from an acceptor of the lower rank
//! ```
//!
//! The lower rank alone decides whether a proved connection becomes a link, so the two ends
//! cannot disagree. As the dialler it says yes by sending its MAC.

use bytes::{Buf, BufMut};

use super::plan::Rail;
use crate::builtin::Timer;
use crate::wire::Unread;
use crate::{Bytes, Mac, Nonce, Out, Rank, StreamId};

const MAGIC: &[u8; 6] = b"WIREUP";
const VERSION: u16 = 1;
const HELLO: usize = 44;
const CHALLENGE: usize = 53;
const REFUSAL: usize = 6;

/// What a dialler says of itself and of the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Hello {
    pub(super) from: Rank,
    pub(super) to: Rank,
    pub(super) incarnation: u32,
    pub(super) rail: Rail,
    /// Whether this is no first try, so that a link which the acceptor still holds may be stale.
    pub(super) again: bool,
    /// How often dials on this pair have timed out. A slow path gets more time as a link too.
    pub(super) timeouts: u8,
}

impl Hello {
    pub(super) fn encode(self, nonce: Nonce) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HELLO + 24);
        bytes.put_slice(MAGIC);
        bytes.put_u16(VERSION);
        bytes.put_u32(self.from.0);
        bytes.put_u32(self.to.0);
        bytes.put_u32(self.incarnation);
        bytes.put_u16(self.rail.lower);
        bytes.put_u16(self.rail.higher);
        bytes.put_slice(&[
            self.rail.lane,
            self.rail.planned.into(),
            self.again.into(),
            self.timeouts,
        ]);
        bytes.put_slice(&nonce);
        bytes
    }

    fn decode(bytes: &[u8; HELLO]) -> Self {
        let mut bytes = &bytes[8..];
        let (from, to, incarnation) =
            (Rank(bytes.get_u32()), Rank(bytes.get_u32()), bytes.get_u32());
        let (lower, higher, lane) = (bytes.get_u16(), bytes.get_u16(), bytes.get_u8());
        let rail = Rail { lower, higher, lane, planned: bytes.get_u8() != 0 };
        Self { from, to, incarnation, rail, again: bytes.get_u8() != 0, timeouts: bytes.get_u8() }
    }
}

/// Why a handshake led to no link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
pub(super) enum Rejection {
    #[error("reached rank {0} instead")]
    WrongRank(Rank),
    #[error("reached a rank that speaks version {0} of the handshake, not {VERSION}")]
    WrongVersion(u32),
    #[error("reached a process without this job's key")]
    WrongKey,
    #[error("reached something that speaks another protocol")]
    Junk,
    #[error("declined, because the peer has a link on one of the interfaces")]
    Declined,
}

/// What the owner of a handshake must act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Waiting,
    /// The other end holds the job key. The owner closes, or calls [`Handshake::go_on`].
    Proved,
    /// The lower rank said yes.
    Admitted,
    Rejected(Rejection),
}

/// The rank at this end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Me {
    pub(super) rank: Rank,
    pub(super) size: u32,
    pub(super) incarnation: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    Connecting,
    MakingHello,
    AwaitingChallenge,
    CheckingChallenge,
    MakingProof,
    HoldingProof(Mac),
    AwaitingDecision,
    AwaitingHello,
    MakingNonce,
    MakingChallenge,
    AwaitingProof,
    CheckingProof,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Handshake {
    me: Me,
    stream: StreamId,
    state: State,
    hello: Option<Hello>,
    peer_incarnation: u32,
    /// The hello, then the acceptor's incarnation and nonce.
    transcript: Vec<u8>,
}

impl Handshake {
    pub(super) fn dialled(me: Me, stream: StreamId, hello: Hello) -> Self {
        Self { state: State::Connecting, hello: Some(hello), ..Self::accepted(me, stream) }
    }

    pub(super) fn accepted(me: Me, stream: StreamId) -> Self {
        Self {
            me,
            stream,
            state: State::AwaitingHello,
            hello: None,
            peer_incarnation: 0,
            transcript: Vec::new(),
        }
    }

    /// The hello, once there is one. It is only a claim until the handshake is proved.
    pub(super) fn hello(&self) -> Option<Hello> {
        self.hello
    }

    pub(super) fn is_dial(&self) -> bool {
        self.hello.is_some_and(|hello| hello.from == self.me.rank)
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.state == State::Connecting
    }

    pub(super) fn peer(&self) -> Option<Rank> {
        self.hello.map(|hello| if self.is_dial() { hello.to } else { hello.from })
    }

    pub(super) fn peer_incarnation(&self) -> u32 {
        self.peer_incarnation
    }

    pub(super) fn connected(&mut self, out: &mut Out<Timer>) -> Step {
        out.nonce(self.token());
        self.enter(State::MakingHello)
    }

    pub(super) fn nonce(&mut self, nonce: Nonce, out: &mut Out<Timer>) -> Step {
        match (self.state, self.hello) {
            (State::MakingHello, Some(hello)) => {
                self.transcript = hello.encode(nonce);
                out.write(self.stream, self.transcript.clone());
                self.enter(State::AwaitingChallenge)
            }
            (State::MakingNonce, _) => {
                self.transcript.put_u32(self.me.incarnation);
                self.transcript.put_slice(&nonce);
                out.sign(self.token(), self.signed_by(b'A'));
                self.enter(State::MakingChallenge)
            }
            _ => Step::Waiting,
        }
    }

    pub(super) fn signed(&mut self, mac: Mac, out: &mut Out<Timer>) -> Step {
        match self.state {
            State::MakingChallenge => {
                out.write(self.stream, [b"C", &self.transcript[HELLO..], &mac].concat());
                self.enter(State::AwaitingProof)
            }
            State::MakingProof => {
                self.state = State::HoldingProof(mac);
                Step::Proved
            }
            _ => Step::Waiting,
        }
    }

    pub(super) fn verified(&mut self, valid: bool, out: &mut Out<Timer>) -> Step {
        match self.state {
            State::CheckingChallenge | State::CheckingProof if !valid => {
                Step::Rejected(Rejection::WrongKey)
            }
            State::CheckingChallenge => {
                out.sign(self.token(), self.signed_by(b'D'));
                self.enter(State::MakingProof)
            }
            State::CheckingProof => Step::Proved,
            _ => Step::Waiting,
        }
    }

    /// Continues a proved handshake, and says whether the connection is now a link.
    pub(super) fn go_on(&mut self, out: &mut Out<Timer>) -> bool {
        let decides = self.peer().is_some_and(|peer| self.me.rank < peer);
        if let State::HoldingProof(mac) = self.state {
            out.write(self.stream, mac.to_vec());
            self.state = State::AwaitingDecision;
            return decides;
        }
        if decides {
            out.write(self.stream, &b"A"[..]);
        }
        true
    }

    /// Tells a dialler that its proved connection is not wanted.
    pub(super) fn decline(&self, out: &mut Out<Timer>) {
        if !self.is_dial() {
            out.write(self.stream, &b"R"[..]);
        }
    }

    /// Takes the next message of the handshake, if all of it has arrived.
    pub(super) fn read(&mut self, unread: &mut Unread, out: &mut Out<Timer>) -> Step {
        let step = match self.state {
            State::AwaitingHello => self.read_hello(unread, out),
            State::AwaitingChallenge => self.read_challenge(unread, out),
            State::AwaitingProof => unread.take_array().map(|mac| {
                out.verify(self.token(), self.signed_by(b'D'), mac);
                self.enter(State::CheckingProof)
            }),
            State::AwaitingDecision => unread.take_array().map(|[decision]| match decision {
                b'A' => Step::Admitted,
                b'R' => Step::Rejected(Rejection::Declined),
                _ => Step::Rejected(Rejection::Junk),
            }),
            _ => None,
        };
        step.unwrap_or(Step::Waiting)
    }

    fn read_hello(&mut self, unread: &mut Unread, out: &mut Out<Timer>) -> Option<Step> {
        // Every version starts with these eight bytes, and keeps the form of a refusal.
        let [magic @ .., high, low] = unread.peek::<8>()?;
        if magic != *MAGIC {
            return Some(Step::Rejected(Rejection::Junk));
        }
        let version = u16::from_be_bytes([high, low]);
        if version != VERSION {
            self.refuse(b'V', VERSION.into(), out);
            return Some(Step::Rejected(Rejection::WrongVersion(version.into())));
        }
        let bytes = unread.take_array()?;
        let hello = Hello::decode(&bytes);
        if hello.to != self.me.rank || hello.from == self.me.rank || hello.from.0 >= self.me.size {
            self.refuse(b'W', self.me.rank.0, out);
            return Some(Step::Rejected(Rejection::WrongRank(self.me.rank)));
        }
        (self.hello, self.peer_incarnation) = (Some(hello), hello.incarnation);
        self.transcript = bytes.to_vec();
        out.nonce(self.token());
        Some(self.enter(State::MakingNonce))
    }

    fn read_challenge(&mut self, unread: &mut Unread, out: &mut Out<Timer>) -> Option<Step> {
        let rejection = match unread.peek()? {
            [b'C'] => {
                let challenge: [u8; CHALLENGE] = unread.take_array()?;
                let (said, mac) = challenge[1..].split_last_chunk()?;
                self.peer_incarnation = u32::from_be_bytes(*said.first_chunk()?);
                self.transcript.put_slice(said);
                out.verify(self.token(), self.signed_by(b'A'), *mac);
                return Some(self.enter(State::CheckingChallenge));
            }
            [b'X'] => match unread.take_array::<REFUSAL>()? {
                [_, b'W', rank @ ..] => Rejection::WrongRank(Rank(u32::from_be_bytes(rank))),
                [_, b'V', version @ ..] => Rejection::WrongVersion(u32::from_be_bytes(version)),
                _ => Rejection::Junk,
            },
            _ => Rejection::Junk,
        };
        Some(Step::Rejected(rejection))
    }

    fn refuse(&self, why: u8, own: u32, out: &mut Out<Timer>) {
        out.write(self.stream, [&[b'X', why][..], &own.to_be_bytes()].concat());
    }

    /// The role comes first, so that one end's MAC cannot be reflected as the other's.
    fn signed_by(&self, role: u8) -> Bytes {
        [&[role][..], &self.transcript].concat().into()
    }

    fn token(&self) -> u64 {
        self.stream.0.into()
    }

    fn enter(&mut self, state: State) -> Step {
        self.state = state;
        Step::Waiting
    }
}
