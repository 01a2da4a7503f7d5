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
use super::streams::Io;
use crate::wire::Unread;
use crate::{Bytes, Mac, Nonce, Rank, Transport};

const MAGIC: &[u8; 6] = b"WIREUP";
const HELLO: usize = 44;
const CHALLENGE: usize = 53;
const REFUSAL: usize = 6;
const PREAMBLE: usize = 8;

/// Every version starts its hello with this, and keeps the form of a refusal. On a queue pair both
/// also travel as private data.
pub(super) fn preamble(version: u16) -> Vec<u8> {
    [&MAGIC[..], &version.to_be_bytes()].concat()
}

pub(super) fn check_preamble(bytes: &[u8], own: u16) -> Result<(), Rejection> {
    match bytes
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::first_chunk)
        .map(|&version| u16::from_be_bytes(version))
    {
        Some(version) if version == own => Ok(()),
        Some(version) => Err(Rejection::WrongVersion(version.into())),
        None => Err(Rejection::Junk),
    }
}

pub(super) fn version_refusal(own: u16) -> Vec<u8> {
    [&b"XV"[..], &u32::from(own).to_be_bytes()].concat()
}

pub(super) fn refusal(bytes: &[u8]) -> Rejection {
    match bytes.first_chunk::<REFUSAL>().copied() {
        Some([b'X', b'W', rank @ ..]) => Rejection::WrongRank(Rank(u32::from_be_bytes(rank))),
        Some([b'X', b'V', version @ ..]) => Rejection::WrongVersion(u32::from_be_bytes(version)),
        _ => Rejection::Junk,
    }
}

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
    pub(super) fn encode(self, version: u16, nonce: Nonce) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HELLO + 24);
        bytes.put_slice(&preamble(version));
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
        // The acceptor learns the rest of the rail from its own card.
        let rail = Rail {
            lower,
            higher,
            lane,
            planned: bytes.get_u8() != 0,
            transport: Transport::Tcp,
            exclusivity: 0,
        };
        Self { from, to, incarnation, rail, again: bytes.get_u8() != 0, timeouts: bytes.get_u8() }
    }
}

/// Why a handshake led to no link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
pub(super) enum Rejection {
    #[error("reached rank {0} instead")]
    WrongRank(Rank),
    #[error("reached a rank that speaks version {0} of the handshake")]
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
    pub(super) version: u16,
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
    state: State,
    hello: Option<Hello>,
    peer_incarnation: u32,
    /// The hello, then the acceptor's incarnation and nonce.
    transcript: Vec<u8>,
}

impl Handshake {
    pub(super) fn dialled(me: Me, hello: Hello) -> Self {
        Self { state: State::Connecting, hello: Some(hello), ..Self::accepted(me) }
    }

    pub(super) fn accepted(me: Me) -> Self {
        Self {
            me,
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

    pub(super) fn connected(&mut self, io: &mut Io) -> Step {
        io.nonce();
        self.enter(State::MakingHello)
    }

    pub(super) fn nonce(&mut self, nonce: Nonce, io: &mut Io) -> Step {
        match (self.state, self.hello) {
            (State::MakingHello, Some(hello)) => {
                self.transcript = hello.encode(self.me.version, nonce);
                io.write(self.transcript.clone());
                self.enter(State::AwaitingChallenge)
            }
            (State::MakingNonce, _) => {
                self.transcript.put_u32(self.me.incarnation);
                self.transcript.put_slice(&nonce);
                io.sign(self.signed_by(b'A'));
                self.enter(State::MakingChallenge)
            }
            _ => Step::Waiting,
        }
    }

    pub(super) fn signed(&mut self, mac: Mac, io: &mut Io) -> Step {
        match self.state {
            State::MakingChallenge => {
                io.write([b"C", &self.transcript[HELLO..], &mac].concat());
                self.enter(State::AwaitingProof)
            }
            State::MakingProof => {
                self.state = State::HoldingProof(mac);
                Step::Proved
            }
            _ => Step::Waiting,
        }
    }

    pub(super) fn verified(&mut self, valid: bool, io: &mut Io) -> Step {
        match self.state {
            State::CheckingChallenge | State::CheckingProof if !valid => {
                Step::Rejected(Rejection::WrongKey)
            }
            State::CheckingChallenge => {
                io.sign(self.signed_by(b'D'));
                self.enter(State::MakingProof)
            }
            State::CheckingProof => Step::Proved,
            _ => Step::Waiting,
        }
    }

    /// Continues a proved handshake, and says whether the connection is now a link.
    pub(super) fn go_on(&mut self, io: &mut Io) -> bool {
        let decides = self.peer().is_some_and(|peer| self.me.rank < peer);
        if let State::HoldingProof(mac) = self.state {
            io.write(mac.to_vec());
            self.state = State::AwaitingDecision;
            return decides;
        }
        if decides {
            io.write(&b"A"[..]);
        }
        true
    }

    /// Tells a dialler that its proved connection is not wanted.
    pub(super) fn decline(&self, io: &mut Io) {
        if !self.is_dial() {
            io.write(&b"R"[..]);
        }
    }

    /// Takes the next message of the handshake, if all of it has arrived.
    pub(super) fn read(&mut self, unread: &mut Unread, io: &mut Io) -> Step {
        let step = match self.state {
            State::AwaitingHello => self.read_hello(unread, io),
            State::AwaitingChallenge => self.read_challenge(unread, io),
            State::AwaitingProof => unread.take_array().map(|mac| {
                io.verify(self.signed_by(b'D'), mac);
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

    fn read_hello(&mut self, unread: &mut Unread, io: &mut Io) -> Option<Step> {
        if let Err(rejection) = check_preamble(&unread.peek::<PREAMBLE>()?, self.me.version) {
            if rejection != Rejection::Junk {
                io.write(version_refusal(self.me.version));
            }
            return Some(Step::Rejected(rejection));
        }
        let bytes = unread.take_array()?;
        let hello = Hello::decode(&bytes);
        if hello.to != self.me.rank || hello.from == self.me.rank || hello.from.0 >= self.me.size {
            io.write([&b"XW"[..], &self.me.rank.0.to_be_bytes()].concat());
            return Some(Step::Rejected(Rejection::WrongRank(self.me.rank)));
        }
        (self.hello, self.peer_incarnation) = (Some(hello), hello.incarnation);
        self.transcript = bytes.to_vec();
        io.nonce();
        Some(self.enter(State::MakingNonce))
    }

    fn read_challenge(&mut self, unread: &mut Unread, io: &mut Io) -> Option<Step> {
        let rejection = match unread.peek()? {
            [b'C'] => {
                let challenge: [u8; CHALLENGE] = unread.take_array()?;
                let (said, mac) = challenge[1..].split_last_chunk()?;
                self.peer_incarnation = u32::from_be_bytes(*said.first_chunk()?);
                self.transcript.put_slice(said);
                io.verify(self.signed_by(b'A'), *mac);
                return Some(self.enter(State::CheckingChallenge));
            }
            [b'X'] => refusal(&unread.take_array::<REFUSAL>()?),
            _ => Rejection::Junk,
        };
        Some(Step::Rejected(rejection))
    }

    /// The role comes first, so that one end's MAC cannot be reflected as the other's.
    fn signed_by(&self, role: u8) -> Bytes {
        [&[role][..], &self.transcript].concat().into()
    }

    fn enter(&mut self, state: State) -> Step {
        self.state = state;
        Step::Waiting
    }
}
