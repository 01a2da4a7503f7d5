//! The search for rails to one peer: which pairs to dial when, and how each has fared.
//!
//! ```text
//!        look the peer up        dial the plan              dial every other free pair
//! Idle ──────────────────► Looking ─────────► Planned ─────────────────────────────────► Resting
//!                             ▲                  after 10 ms, or once the plan has failed   │
//!                             └────────────────────────── back-off ─────────────────────────┘
//! ```

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::handshake::Rejection;
use super::links::Links;
use super::plan::{Candidate, Card, Rail};
use super::streams::Handle;
use crate::text::list;
use crate::{NetError, Reason, Transport, WorkError};

/// The head start of the planned pairs. It keeps a job with n interfaces from making n² dials.
pub(super) const HEAD_START: Duration = Duration::from_millis(10);
/// After this many rounds, about half a minute, a peer with a link gets no more spare rails.
const SPARE_ROUNDS: u8 = 12;
/// Makeshift pairs are given up sooner.
const MAKESHIFT_ROUNDS: u8 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    #[default]
    Idle,
    Looking,
    Planned,
    Resting,
}

/// How the last try on a pair ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
pub(super) enum Fate {
    #[error("{0}")]
    Failed(NetError),
    #[error("{0}")]
    WorkFailed(WorkError),
    #[error("no answer to the dial")]
    Unanswered,
    #[error("connected, but the handshake got no answer")]
    HandshakeUnanswered,
    #[error("closed during the handshake")]
    Closed,
    #[error("{0}")]
    Rejected(Rejection),
    #[error("was a link until it was closed or reset")]
    Lost,
    #[error("became a link, but what was sent on it never arrived")]
    Stalled,
}

impl Fate {
    fn reason(self) -> Reason {
        match self {
            Self::Failed(error) => error.into(),
            Self::WorkFailed(error) => error.into(),
            Self::Unanswered | Self::HandshakeUnanswered => Reason::TimedOut,
            Self::Closed | Self::Lost => Reason::Reset,
            Self::Rejected(Rejection::WrongRank(_) | Rejection::WrongKey) => Reason::WrongPeer,
            Self::Rejected(_) => Reason::Protocol,
            Self::Stalled => Reason::Stalled,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pair {
    pub(super) rail: Rail,
    pub(super) from: IpAddr,
    pub(super) to: SocketAddr,
    first_choice: bool,
    pub(super) dial: Option<Handle>,
    /// The first dial that timed out, kept open beside later ones in case the path is only slow.
    pub(super) straggler: Option<Handle>,
    /// Since the dial last got anywhere.
    pub(super) idle_ticks: u16,
    pub(super) timeouts: u8,
    pub(super) fate: Option<Fate>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Search {
    pub(super) phase: Phase,
    pub(super) round: u8,
    pub(super) pairs: Vec<Pair>,
}

impl Search {
    /// Takes the pairs of a peer's newest card, and returns the dials that it makes pointless.
    pub(super) fn update(
        &mut self,
        candidates: Vec<Candidate>,
        card: &Card,
        me_lower: bool,
    ) -> Vec<Handle> {
        let pair = |Candidate { rail, lower, higher, first_choice }| {
            let (from, to) = if me_lower { (lower, higher) } else { (higher, lower) };
            let to = SocketAddr::new(to, card.port(rail.transport));
            Pair {
                rail,
                from,
                to,
                first_choice,
                dial: None,
                straggler: None,
                idle_ticks: 0,
                timeouts: 0,
                fate: None,
            }
        };
        let fresh: Vec<Pair> = candidates.into_iter().map(pair).collect();
        let ends = |pair: &Pair| (pair.rail, pair.from, pair.to);
        if fresh.iter().map(ends).eq(self.pairs.iter().map(ends)) {
            return Vec::new();
        }
        std::mem::replace(&mut self.pairs, fresh).iter().flat_map(Pair::dials).collect()
    }

    /// The pairs to dial in this phase, as indices.
    pub(super) fn due(&self, links: &Links) -> Vec<usize> {
        let makeshifts =
            self.phase == Phase::Resting && (!links.any_works() || self.round < MAKESHIFT_ROUNDS);
        let due = |&at: &usize| {
            let pair = &self.pairs[at];
            let its_turn =
                if pair.first_choice { self.phase == Phase::Planned } else { makeshifts };
            its_turn && pair.dial.is_none() && links.have_room_for(pair.rail)
        };
        let mut due: Vec<usize> = (0..self.pairs.len()).filter(due).collect();
        // When descriptors are short only the first dials are made, so each pair gets to be first.
        let turn = usize::from(self.round).checked_rem(due.len()).unwrap_or(0);
        due.rotate_left(turn);
        due
    }

    pub(super) fn is_worthwhile(&self, links: &Links) -> bool {
        let hopeful = |pair: &Pair| {
            self.round < if pair.first_choice { SPARE_ROUNDS } else { MAKESHIFT_ROUNDS }
        };
        // Most dials are still wanted, so looking at those first spares asking about every pair.
        let dialled = self.pairs.iter().filter(|pair| pair.dial.is_some());
        !links.any_works()
            || dialled
                .chain(&self.pairs)
                .any(|pair| hopeful(pair) && links.have_room_for(pair.rail))
    }

    /// Ends a round and says how long to rest: doubling, up to a second while there is no link.
    pub(super) fn back_off(&mut self, linked: bool) -> Duration {
        let rest = Duration::from_millis(10 << self.round.min(10));
        self.round = self.round.saturating_add(1);
        if linked { rest } else { rest.min(Duration::from_secs(1)) }
    }

    pub(super) fn has_fallback(&self) -> bool {
        self.pairs.windows(2).any(|two| two[0].rail.exclusivity != two[1].rail.exclusivity)
    }

    pub(super) fn is_dialling(&self) -> bool {
        self.pairs.iter().any(|pair| pair.dial.is_some())
    }

    pub(super) fn dialled_on(&mut self, stream: Handle) -> Option<&mut Pair> {
        self.pairs.iter_mut().find(|pair| pair.dial == Some(stream))
    }

    /// Forgets a dial or a straggler, and returns its pair.
    pub(super) fn forget(&mut self, stream: Handle) -> Option<&mut Pair> {
        let pair = self.pairs.iter_mut().find(|pair| pair.dials().any(|dial| dial == stream))?;
        pair.dial.take_if(|dial| *dial == stream);
        pair.straggler.take_if(|dial| *dial == stream);
        Some(pair)
    }

    /// The kind of failure, and each pair tried with how it ended.
    pub(super) fn account(&self) -> (Reason, String) {
        let mut by_fate: BTreeMap<Fate, Vec<String>> = BTreeMap::new();
        let fate = |pair: &Pair| pair.fate.or(pair.dial.map(|_| Fate::Unanswered));
        for pair in self.pairs.iter().filter(|pair| pair.rail.lane == 0) {
            if let Some(fate) = fate(pair) {
                by_fate.entry(fate).or_default().push(pair.to_string());
            }
        }
        let likeliest = self
            .pairs
            .iter()
            .filter(|pair| fate(pair).is_some())
            .min_by_key(|pair| !pair.first_choice);
        let reason = likeliest.and_then(fate).map_or(Reason::TimedOut, Fate::reason);
        let groups: Vec<_> =
            by_fate.iter().map(|(fate, pairs)| format!("{}: {fate}", list(pairs))).collect();
        (reason, groups.join("; "))
    }
}

impl Pair {
    pub(super) fn dials(&self) -> impl Iterator<Item = Handle> + use<> {
        self.dial.into_iter().chain(self.straggler)
    }
}

impl std::fmt::Display for Pair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} -> {}", self.from, self.to.ip())?;
        if self.rail.transport == Transport::Tcp {
            Ok(())
        } else {
            write!(f, " ({})", self.rail.transport)
        }
    }
}
