//! Everything between this rank and one other: which connections become links, when to dial
//! again, and when to give up.

use std::time::Duration;

use super::frame::{CHUNK, Frame};
use super::handshake::{Handshake, Hello, Me, Rejection};
use super::links::{Link, Links};
use super::plan::{Card, Nic, Rail, candidates};
use super::profiles::{ACKNOWLEDGE, RETRY, SILENCE, Settings, Timer};
use super::search::{Fate, HEAD_START, Phase, Search};
use super::session::{Action, Session};
use super::streams::{Handle, Streams};
use crate::selection::Figures;
use crate::text::duration;
use crate::wire::Malformed;
use crate::{Message, Out, Rank, Reason, Transport, WorkError};

/// A node has no clock, so time is counted in ticks, which run only while something is awaited.
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SECOND: u16 = 10;
/// Long enough to cover many frames, and well short of the silence that makes a link suspect.
const STATUS_DELAY: Duration = Duration::from_millis(20);
/// So many frames get their status at once, to keep the window open.
const STATUS_EVERY: u64 = 16;

/// The rest of the node, for the length of one event.
pub(super) struct Context<'a> {
    pub(super) me: Me,
    /// The peer's rank.
    pub(super) rank: Rank,
    pub(super) settings: &'a Settings,
    pub(super) card: &'a Card,
    pub(super) streams: &'a mut Streams,
    pub(super) out: &'a mut Out<Timer>,
}

impl<'a> Context<'a> {
    fn own_nic(&self, rail: Rail) -> Option<&'a Nic> {
        self.card.nics.get(usize::from(if self.me.rank < self.rank {
            rail.lower
        } else {
            rail.higher
        }))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Peer {
    wanted: bool,
    failed: bool,
    incarnation: Option<u32>,
    links: Links,
    search: Search,
    session: Session<Handle>,
    ticking: bool,
    /// Spent in need of the peer, without progress.
    waited_ticks: u32,
    /// Links lost since a message last made progress.
    losses: u8,
    stalls: u8,
}

/// Ticks of silence to put up with: one second, doubled for each time-out, up to eight.
fn patience(timeouts: u8) -> u16 {
    TICKS_PER_SECOND << timeouts.min(3)
}

impl Peer {
    pub(super) fn be_frugal(&mut self) {
        self.links.frugal = true;
    }

    pub(super) fn want(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.wanted, true) && self.search.phase == Phase::Idle {
            self.look_up(cx);
        }
    }

    pub(super) fn send(&mut self, message: Message, cx: &mut Context) {
        self.with_session(cx, |session, actions| session.send(message, actions));
    }

    pub(super) fn probe(&mut self, cx: &mut Context) {
        self.with_session(cx, Session::probe);
    }

    pub(super) fn acknowledge(&mut self, cx: &mut Context) {
        self.with_session(cx, Session::report);
    }

    pub(super) fn receive(
        &mut self,
        link: Handle,
        frame: Result<Frame, Malformed>,
        cx: &mut Context,
    ) {
        let before = self.session.unreported();
        let result =
            self.with_session(cx, |session, actions| session.receive(link, frame?, actions));
        if let Err(error) = result {
            self.lose(link, Fate::Lost, cx);
            return self.fail(Reason::Protocol, format!("rank {} sent {error}", cx.rank), cx);
        }
        if let Some(own) = self.links.get_mut(link).filter(|own| own.overdue) {
            own.overdue = self.session.is_overdue(link);
            if !own.overdue {
                cx.out.mark("slow link answered");
                self.close_stragglers(cx);
            }
        }
        match self.session.unreported() {
            1 if before == 0 => cx.out.set_timer(ACKNOWLEDGE.of_rank(cx.rank), STATUS_DELAY),
            STATUS_EVERY => cx.out.set_timer(ACKNOWLEDGE.of_rank(cx.rank), Duration::ZERO),
            _ => {}
        }
    }

    /// Runs after every event: keeps the search and the ticks going for as long as they are needed.
    pub(super) fn settle(&mut self, cx: &mut Context) {
        if self.failed {
            return;
        }
        if self.session.take_progress() {
            (self.waited_ticks, self.losses, self.stalls) = (0, 0, 0);
        }
        let needy = self.is_needy();
        if !needy {
            self.waited_ticks = 0;
        } else if !self.links.any_works() && self.search.phase == Phase::Idle {
            self.search_again(cx);
        }
        let watching = needy || self.search.is_dialling() || self.session.awaits_confirmation();
        match (std::mem::replace(&mut self.ticking, watching), watching) {
            (false, true) => {
                cx.out.set_timer(SILENCE.of_rank(cx.rank), TICK.min(cx.settings.deadline))
            }
            (true, false) => cx.out.cancel_timer(SILENCE.of_rank(cx.rank)),
            _ => {}
        }
    }

    pub(super) fn tick(&mut self, cx: &mut Context) {
        self.ticking = false;
        if self.is_needy() {
            self.waited_ticks += 1;
            if TICK * (self.waited_ticks + 1) > cx.settings.deadline {
                return self.give_up(cx);
            }
            // A rank that waits for an answer has nothing in flight to show it a dead link.
            if self.waited_ticks.is_multiple_of(TICKS_PER_SECOND.into()) {
                self.probe(cx);
            }
        }
        let mut overdue = Vec::new();
        for pair in self.search.pairs.iter_mut().filter(|pair| pair.dial.is_some()) {
            pair.idle_ticks += 1;
            if pair.idle_ticks >= patience(pair.timeouts) {
                pair.timeouts = (pair.timeouts + 1).min(3);
                overdue.extend(pair.dial);
            }
        }
        for stream in overdue {
            self.dial_timed_out(stream, cx);
        }
        for link in self.with_session(cx, Session::tick) {
            cx.out.mark("link overdue");
            self.stalls = self.stalls.saturating_add(1);
            let link = self.links.get_mut(link).expect("the session has the peer's links");
            link.overdue = true;
            let rail = link.rail;
            self.replace(rail, Fate::Stalled, cx);
        }
    }

    pub(super) fn looked_up(&mut self, card: &[u8], cx: &mut Context) {
        let Ok(theirs) = postcard::from_bytes::<Card>(card) else {
            return self.fail(
                Reason::Protocol,
                format!("rank {} published no readable addresses", cx.rank),
                cx,
            );
        };
        let me_lower = cx.me.rank < cx.rank;
        let (lower, higher) = if me_lower { (cx.card, &theirs) } else { (&theirs, cx.card) };
        let candidates = candidates(lower, higher, cx.settings.links_per_rail as u8);
        if candidates.is_empty() {
            let why = match [cx.card, &theirs].into_iter().find(|card| card.nics.is_empty()) {
                Some(card) => {
                    format!("{} has no interface that the profile and the filters allow", card.host)
                }
                None => format!(
                    "{} and {} have no transport or kind of address in common",
                    cx.card.host, theirs.host
                ),
            };
            return self.fail(Reason::Unreachable, why, cx);
        }
        for stale in self.search.update(candidates, &theirs, me_lower) {
            cx.streams.close(stale, cx.out);
        }
        // A transport that connects and then carries nothing would win every race with its fallback.
        if self.losses >= 2 && self.search.round == self.losses && self.search.has_fallback() {
            return self.dial_the_rest(cx);
        }
        self.search.phase = Phase::Planned;
        self.dial_due(cx);
        if self.search.is_dialling() {
            cx.out.set_timer(RETRY.of_rank(cx.rank), HEAD_START);
        } else {
            self.retry(cx);
        }
    }

    /// Moves the search to its next phase.
    pub(super) fn retry(&mut self, cx: &mut Context) {
        if self.failed
            || !(self.wanted || self.is_needy())
            || !self.search.is_worthwhile(&self.links)
        {
            self.search.phase = Phase::Idle;
        } else if self.search.phase == Phase::Planned {
            self.dial_the_rest(cx);
        } else {
            self.look_up(cx);
        }
    }

    pub(super) fn any_dial(&self) -> Option<Handle> {
        self.search
            .pairs
            .iter()
            .filter(|pair| pair.rail.transport != Transport::Cts)
            .find_map(|pair| pair.dial)
    }

    /// Whether this dial is its only hope of a link.
    pub(super) fn depends_on(&self, dial: Handle) -> bool {
        let mut dials = self.search.pairs.iter().filter_map(|pair| pair.dial);
        !self.links.any_works() && dials.next() == Some(dial) && dials.next().is_none()
    }

    /// A stream that it can do without, and whether closing that frees a source port.
    pub(super) fn spare(&self) -> Option<(Handle, bool)> {
        let mut pairs =
            self.search.pairs.iter().filter(|pair| pair.rail.transport != Transport::Cts);
        let is_linked = self.links.any_works();
        let dial = pairs.find_map(|pair| pair.straggler.or(pair.dial.filter(|_| is_linked)));
        let link = || self.links.spare().map(|link| (link.handle, link.dialled));
        dial.map(|dial| (dial, true)).or_else(link)
    }

    pub(super) fn give_up_spare(&mut self, stream: Handle, cx: &mut Context) {
        cx.out.mark("spare connection closed");
        if self.unlink(stream, cx).is_none() {
            self.drop_stream(stream, None, cx);
        }
    }

    pub(super) fn dial_advanced(&mut self, stream: Handle) {
        if let Some(pair) = self.search.dialled_on(stream) {
            pair.idle_ticks = 0;
        }
    }

    pub(super) fn dial_failed(&mut self, stream: Handle, fate: Fate, cx: &mut Context) {
        self.drop_stream(stream, Some(fate), cx);
        self.go_on_after(fate, cx);
    }

    fn dial_timed_out(&mut self, stream: Handle, cx: &mut Context) {
        // Closing an earlier dial may have closed this one.
        let Some(pair) = self.search.dialled_on(stream) else { return };
        cx.out.mark("dial timed out");
        let is_connecting = cx.streams.handshake(stream).is_some_and(Handshake::is_connecting);
        let fate = if is_connecting { Fate::Unanswered } else { Fate::HandshakeUnanswered };
        if pair.straggler.is_some() || self.links.any_works() || self.links.frugal {
            return self.dial_failed(stream, fate, cx);
        }
        pair.straggler = pair.dial.take();
        pair.fate = Some(fate);
        self.go_on_after(fate, cx);
    }

    fn close_stragglers(&mut self, cx: &mut Context) {
        for straggler in self.search.pairs.iter_mut().filter_map(|pair| pair.straggler.take()) {
            cx.streams.close(straggler, cx.out);
        }
    }

    fn go_on_after(&mut self, fate: Fate, cx: &mut Context) {
        // After a decline the peer's own dial is on its way, so there is no hurry. On a queue pair
        // the close may overtake the decline, and a flushed receive the close.
        let hopeless = !matches!(
            fate,
            Fate::Rejected(Rejection::Declined)
                | Fate::Closed
                | Fate::WorkFailed(WorkError::Flushed)
        ) && !self.search.is_dialling();
        if hopeless && self.search.phase == Phase::Planned {
            self.retry(cx);
        }
    }

    pub(super) fn proved(&mut self, stream: Handle, cx: &mut Context) {
        let Some((hello, incarnation)) = claims(stream, cx) else {
            return self.drop_stream(stream, None, cx);
        };
        if !self.meet(incarnation, cx) {
            return self.drop_stream(stream, None, cx);
        }

        let decides = cx.me.rank < cx.rank;
        let is_surplus = if decides {
            !self.links.have_room_for(hello.rail)
        } else {
            self.links.cannot_afford(hello.rail)
        };
        if is_surplus {
            cx.out.mark("surplus connection declined");
            if decides {
                cx.streams.shake(stream, cx.out, |handshake, io| handshake.decline(io));
            }
            self.drop_stream(stream, None, cx);
            if hello.again {
                self.probe(cx);
            }
        } else if cx.streams.shake(stream, cx.out, Handshake::go_on) == Some(true) {
            self.link(stream, hello, cx);
        }
    }

    pub(super) fn admitted(&mut self, stream: Handle, cx: &mut Context) {
        match claims(stream, cx) {
            Some((hello, incarnation)) if self.incarnation == Some(incarnation) => {
                self.link(stream, hello, cx)
            }
            _ => self.drop_stream(stream, None, cx),
        }
    }

    pub(super) fn lose(&mut self, link: Handle, fate: Fate, cx: &mut Context) {
        match self.unlink(link, cx) {
            // The search for another began when it became overdue.
            Some(Link { overdue: true, .. }) | None => {}
            Some(Link { rail, .. }) => self.replace(rail, fate, cx),
        }
    }

    /// Looks for another link, since the one on this rail has failed.
    fn replace(&mut self, rail: Rail, fate: Fate, cx: &mut Context) {
        if let Some(pair) = self.search.pairs.iter_mut().find(|pair| pair.rail == rail) {
            pair.fate = Some(fate);
        }
        self.losses = self.losses.saturating_add(1);
        if self.wanted || self.is_needy() {
            self.search_again(cx);
        }
    }

    fn is_needy(&self) -> bool {
        (self.wanted && !self.links.any_works()) || self.session.is_busy()
    }

    /// The card is read afresh for every round, since a restarted peer has a new port.
    fn look_up(&mut self, cx: &mut Context) {
        if std::mem::replace(&mut self.search.phase, Phase::Looking) != Phase::Looking {
            cx.out.cancel_timer(RETRY.of_rank(cx.rank));
            cx.out.get(cx.rank);
        }
    }

    /// At once after a first loss. Links that keep dying are backed off like dials that keep failing.
    fn search_again(&mut self, cx: &mut Context) {
        self.search.round = self.losses.saturating_sub(1);
        if self.search.round == 0 {
            self.look_up(cx);
        } else if self.search.phase != Phase::Looking {
            self.search.phase = Phase::Resting;
            cx.out.set_timer(RETRY.of_rank(cx.rank), self.search.back_off(false));
        }
    }

    fn dial_the_rest(&mut self, cx: &mut Context) {
        self.search.phase = Phase::Resting;
        self.dial_due(cx);
        cx.out.set_timer(RETRY.of_rank(cx.rank), self.search.back_off(self.links.any_works()));
    }

    fn dial_due(&mut self, cx: &mut Context) {
        for at in self.search.due(&self.links) {
            let again = self.search.round > 0 || self.losses > 0;
            let pair = &mut self.search.pairs[at];

            let Me { rank: from, incarnation, .. } = cx.me;
            let hello = Hello {
                from,
                to: cx.rank,
                incarnation,
                rail: pair.rail,
                again,
                timeouts: pair.timeouts,
            };
            let fabric = cx.own_nic(pair.rail).and_then(|nic| nic.fabric);
            let stream = cx.streams.dial(
                Handshake::dialled(cx.me, hello),
                pair.from,
                pair.to,
                fabric,
                cx.out,
            );
            (pair.dial, pair.idle_ticks) = (Some(stream), 0);
        }
    }

    /// Notes a proved incarnation, and says whether it is the newest.
    fn meet(&mut self, incarnation: u32, cx: &mut Context) -> bool {
        let known = *self.incarnation.get_or_insert(incarnation);
        if incarnation > known {
            cx.out.mark("peer restarted");
            self.incarnation = Some(incarnation);
            self.session = Session::default();
            while let Some(link) = self.links.first() {
                self.unlink(link, cx);
            }
            (self.waited_ticks, self.losses, self.stalls) = (0, 0, 0);
            if self.wanted {
                self.search_again(cx);
            }
            cx.out.peer_restarted(cx.rank);
        }
        incarnation >= known
    }

    fn link(&mut self, stream: Handle, hello: Hello, cx: &mut Context) {
        let rail = hello.rail;

        let Some(nic) = cx.own_nic(rail) else {
            return self.drop_stream(stream, None, cx);
        };
        let figures = Figures::new(nic.exclusivity, nic.bandwidth, nic.latency, CHUNK as u32);
        // The lower rank has chosen this connection, so it has let go of any in its way.
        while let Some(old) = self.links.in_the_way_of(rail) {
            cx.out.mark(if old.overdue { "silent link closed" } else { "link displaced" });
            self.unlink(old.handle, cx);
        }
        let dialled = self.search.forget(stream).is_some();
        self.links.push(Link { handle: stream, rail, dialled, overdue: false });
        self.close_stragglers(cx);
        let is_surplus = |other| rail.blocks(other) || self.links.cannot_afford(other);
        for pair in self.search.pairs.iter_mut().filter(|pair| is_surplus(pair.rail)) {
            if let Some(surplus) = pair.dial.take() {
                cx.streams.close(surplus, cx.out);
            }
        }
        if rail.transport == Transport::Tcp
            && self.search.pairs.iter().any(|pair| pair.rail.exclusivity > rail.exclusivity)
        {
            cx.out.mark("fell back to TCP");
        }
        if !rail.planned {
            cx.out.mark("makeshift rail used");
        }
        cx.streams.promote(stream, cx.rank, cx.out);
        cx.out.link_up(cx.rank, stream.into(), rail.transport);
        let patience = patience(hello.timeouts.saturating_add(self.stalls));
        self.with_session(cx, |session, actions| {
            session.attach(stream, figures, patience, actions)
        });
        if self.search.phase != Phase::Looking && !self.search.is_worthwhile(&self.links) {
            self.search.phase = Phase::Idle;
            cx.out.cancel_timer(RETRY.of_rank(cx.rank));
        }
    }

    fn unlink(&mut self, link: Handle, cx: &mut Context) -> Option<Link> {
        let removed = self.links.remove(link)?;
        cx.streams.close(link, cx.out);
        self.with_session(cx, |session, actions| session.detach(link, actions));
        Some(removed)
    }

    /// Closes a connection that is not a link.
    fn drop_stream(&mut self, stream: Handle, fate: Option<Fate>, cx: &mut Context) {
        if let Some(pair) = self.search.forget(stream) {
            pair.fate = fate.or(pair.fate);
        }
        cx.streams.close(stream, cx.out);
    }

    fn with_session<R>(
        &mut self,
        cx: &mut Context,
        step: impl FnOnce(&mut Session<Handle>, &mut Vec<Action<Handle>>) -> R,
    ) -> R {
        let mut actions = Vec::new();
        let result = step(&mut self.session, &mut actions);
        for action in actions {
            match action {
                Action::Send(link, frame) => {
                    frame.encode().for_each(|piece| cx.streams.write(link, piece, cx.out))
                }
                Action::Deliver(message) => cx.out.deliver(cx.rank, message),
                Action::Resent => cx.out.mark("chunk sent again"),
            }
        }
        result
    }

    fn give_up(&mut self, cx: &mut Context) {
        let (rank, deadline) = (cx.rank, duration(cx.settings.deadline));
        let (reason, pairs) = self.search.account();
        let (reason, summary) = if !self.links.any_works() && reason != Reason::Stalled {
            (reason, format!("no link to rank {rank} within {deadline}"))
        } else {
            (
                Reason::Stalled,
                format!("a transfer with rank {rank} made no progress for {deadline}"),
            )
        };
        self.fail(
            reason,
            if pairs.is_empty() { summary } else { format!("{summary}. Tried {pairs}") },
            cx,
        );
    }

    fn fail(&mut self, reason: Reason, detail: String, cx: &mut Context) {
        if !std::mem::replace(&mut self.failed, true) {
            cx.out.cause("gave-up").fail(cx.rank, reason, detail);
        }
    }
}

fn claims(stream: Handle, cx: &mut Context) -> Option<(Hello, u32)> {
    let handshake = cx.streams.handshake(stream)?;
    let (mut hello, incarnation) = (handshake.hello()?, handshake.peer_incarnation());
    let nic = cx.own_nic(hello.rail)?;
    (hello.rail.transport, hello.rail.exclusivity) = (nic.transport, nic.exclusivity);
    Some((hello, incarnation))
}
