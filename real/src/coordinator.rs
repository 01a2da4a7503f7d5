//! The one place that sees the whole job: it holds the fence, the cards and the verdict.
//!
//! ```text
//! Joining ── all have joined ──► Working ── done ──► Settling ── quiet ──► Ending ── all accounts
//!    └────── a failure, a dead rank, the time limit or Ctrl-C, in any stage ──┘
//! ```

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, SelectAll, StreamExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep_until};
use wireup_protocol::job::{Keys, Report, Verdict, Violation};
use wireup_protocol::text::duration;
use wireup_protocol::{Rank, Reason, Shared};

use crate::control::{Down, Downlink, Ending, Event, Join, Up};
use crate::fence::Fences;
use crate::job::Rules;
use crate::result::{Member, RealResult, conclude, fail};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The job has settled when no rank has heard from the network for this long.
const QUIET: Duration = Duration::from_millis(30);
/// A job that is still busy after so many answered waves never settles. They are counted and not
/// timed, so that a slow machine gives the same links.
const MOST_SETTLING_WAVES: u32 = 60;
/// For a job that has not finished. One that has waits for every account as long as the deadline.
const LONGEST_ENDING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Joining,
    Working,
    Settling,
    Ending,
}

#[derive(Default)]
struct Seat {
    member: Member,
    /// More than one if two processes claim the rank. Both must then hear how the job ends.
    down: Vec<UnboundedSender<Down>>,
    joined: bool,
    gone: bool,
    fixed_address: Option<SocketAddr>,
    card: Bytes,
    /// Heartbeats since it was last heard from. They are counted, so that a coordinator that was
    /// itself held up blames nobody.
    silence: u32,
    wave: u64,
    activity: u64,
}

pub(crate) struct Coordinator {
    rules: Rules,
    job: u32,
    seats: Vec<Seat>,
    verdict: Verdict,
    fences: Fences,
    keys: Keys,
    /// The first rank that has told of a signal.
    signalled: Option<Rank>,
    /// Where ranks join, if they do so over TCP.
    port: Option<u16>,
    stage: Stage,
    stage_ends: Instant,
    next_wave: Instant,
    wave: u64,
    /// How many ranks have yet to join, and to answer this wave.
    unjoined: usize,
    unanswered: usize,
    stirred: bool,
    settling_waves: u32,
    fixed_addresses: Shared<Vec<SocketAddr>>,
}

impl Coordinator {
    pub(crate) fn new(rules: Rules, job: u32, port: Option<u16>) -> Self {
        let (size, now) = (rules.workload.size() as usize, Instant::now());
        Self {
            seats: (0..size).map(|_| Seat::default()).collect(),
            verdict: Verdict::new(&rules.workload),
            stage: Stage::Joining,
            stage_ends: now + rules.join_within,
            next_wave: now + HEARTBEAT,
            wave: 0,
            unjoined: size,
            fences: Fences::new(size),
            keys: Keys::default(),
            signalled: None,
            port,
            unanswered: 0,
            stirred: false,
            settling_waves: 0,
            fixed_addresses: Shared::default(),
            rules,
            job,
        }
    }

    /// The ranks leave when this returns, since their connections then close.
    pub(crate) async fn run(mut self, mut events: UnboundedReceiver<Event>) -> RealResult {
        let mut messages: SelectAll<LocalBoxStream<(Rank, Up)>> = SelectAll::new();
        while !self.is_over() {
            tokio::select! {
                biased;
                Some((rank, message)) = messages.next() => self.hear(rank, message),
                Some(event) = events.recv() => match event {
                    Event::Admitted(rank, Downlink { mut up, down }) => {
                        let seat = &mut self.seats[rank.index()];
                        seat.down.retain(|down| !down.is_closed());
                        seat.down.push(down);
                        messages.push(stream::poll_fn(move |cx| up.poll_recv(cx)).map(move |up| (rank, up)).boxed_local());
                    }
                    Event::Gone(rank, why) => self.lose(rank, why),
                    Event::Interrupted => self.interrupt(),
                },
                () = sleep_until(self.stage_ends.min(self.next_wave)) => self.time_passes(),
            }
            self.advance();
        }
        let silent = self.seats.iter().position(|seat| seat.member.account.is_none());
        if let Some(rank) = silent.filter(|_| self.verdict.is_done() && !self.verdict.has_failed())
        {
            let detail = "it gave no account in time, so its links were not checked".to_owned();
            let name = Violation::UNFINISHED.into();
            self.verdict.report(Rank(rank as u32), Report::Violation { name, detail });
        }
        let members = self.seats.into_iter().map(|seat| seat.member).collect();
        let mut result = conclude(self.verdict, members, &self.rules);
        result.signalled = self.signalled;
        // A failure that the file allows is the protocol's, and that has not run.
        if self.unjoined > 0 && result.run.passed {
            fail(&mut result.run, "nothing was tested, since not every rank joined");
        }
        result
    }

    fn is_over(&self) -> bool {
        let has_answered = |seat: &Seat| seat.member.account.is_some() || seat.gone || !seat.joined;
        self.stage == Stage::Ending
            && (Instant::now() >= self.stage_ends || self.seats.iter().all(has_answered))
    }

    fn hear(&mut self, rank: Rank, message: Up) {
        let seat = &mut self.seats[rank.index()];
        seat.silence = 0;
        match message {
            Up::Join(join) => self.join(rank, join),
            Up::Put(card) => {
                seat.card = card.clone();
                if self.fences.any_has_ended() {
                    self.tell_all(&Down::Card(rank, card));
                }
            }
            Up::Fence => {
                let leaving = self.fences.enter(rank);
                self.leave_fence(leaving);
            }
            Up::PutKey(name, value) => {
                for asker in self.keys.put((rank, name.clone()), value.clone()) {
                    self.tell(asker, Down::GotKey((rank, name.clone()), value.clone()));
                }
            }
            Up::GetKey(key) => {
                if let Some(value) = self.keys.get(rank, &key) {
                    self.tell(rank, Down::GotKey(key, value));
                }
            }
            Up::AskForCards => self.tell(rank, Down::CardsSent),
            Up::Interrupted => {
                self.signalled.get_or_insert(rank);
                self.interrupt();
            }
            Up::Report(report) => {
                if report == Report::Ready {
                    let leaving = self.fences.ready(rank);
                    self.leave_fence(leaving);
                }
                self.verdict.report(rank, report);
            }
            Up::Pong { wave, activity } => {
                self.stirred |= std::mem::replace(&mut seat.activity, activity) != activity;
                if wave == self.wave && std::mem::replace(&mut seat.wave, wave) != wave {
                    self.unanswered -= 1;
                    self.wave_answered();
                }
            }
            Up::Account(account) => seat.member.account = Some(*account),
        }
    }

    fn join(&mut self, rank: Rank, join: Join) {
        let seat = &mut self.seats[rank.index()];
        (seat.member.host, seat.fixed_address) = (Some(join.host), join.fixed_address);
        if !std::mem::replace(&mut seat.joined, true) {
            self.unjoined -= 1;
        } else if join.incarnation == 0 {
            return self.fail(rank, Reason::Settings, "two processes claim this rank".to_owned());
        } else {
            self.fences.restart(rank);
            self.keys.forget(rank);
            self.verdict.report(rank, Report::Crashed { restarts: true });
        }
        match self.stage {
            Stage::Joining if self.unjoined == 0 => {
                let table: Option<Vec<_>> =
                    self.seats.iter().map(|seat| seat.fixed_address).collect();
                self.fixed_addresses = Shared::new(table.unwrap_or_default());
                self.tell_all(&self.start());
                self.enter(Stage::Working, self.rules.time_limit);
            }
            Stage::Joining => {}
            Stage::Working | Stage::Settling => {
                self.tell(rank, self.start());
                self.stage = Stage::Working;
                self.stage_ends = self.stage_ends.max(Instant::now() + self.rules.deadline);
            }
            Stage::Ending => self.tell(rank, Down::End(Ending::default())),
        }
    }

    fn start(&self) -> Down {
        Down::Start { job: self.job, fixed_addresses: self.fixed_addresses.clone() }
    }

    fn leave_fence(&self, ranks: Vec<Rank>) {
        if !ranks.is_empty() {
            let cards = Shared::new(self.seats.iter().map(|seat| seat.card.clone()).collect());
            let fenced = Down::Fenced(cards);
            ranks.into_iter().for_each(|rank| self.tell(rank, fenced.clone()));
        }
    }

    fn interrupt(&mut self) {
        self.end(Ending { hung: true, settled: false });
    }

    fn lose(&mut self, rank: Rank, why: String) {
        let seat = &mut self.seats[rank.index()];
        if !std::mem::replace(&mut seat.gone, true) && seat.member.account.is_none() {
            self.fail(rank, Reason::Crashed, why);
        }
    }

    fn fail(&mut self, rank: Rank, reason: Reason, detail: String) {
        self.verdict.report(rank, Report::Failed { peer: None, reason, detail });
    }

    fn advance(&mut self) {
        if self.verdict.has_failed() {
            self.end(Ending::default());
        } else if self.stage == Stage::Working && self.verdict.is_done() {
            self.enter(Stage::Settling, self.rules.deadline.max(LONGEST_ENDING));
            self.settling_waves = 0;
            self.send_wave();
            self.stirred = true;
        } else if self.stage == Stage::Working
            && let Some(turn) = self.verdict.next_turn()
        {
            self.tell(turn.from, Down::Turn(turn));
        }
    }

    fn time_passes(&mut self) {
        let (deadline, ranks) = (self.rules.deadline, (0..self.seats.len() as u32).map(Rank));
        if Instant::now() < self.stage_ends {
            for rank in ranks.filter(|rank| self.seats[rank.index()].joined).collect::<Vec<_>>() {
                self.seats[rank.index()].silence += 1;
                if HEARTBEAT * (self.seats[rank.index()].silence - 1) >= deadline.max(HEARTBEAT) {
                    self.lose(rank, format!("it has not answered for {}", duration(deadline)));
                }
            }
            return self.send_wave();
        }
        match self.stage {
            Stage::Joining => {
                let port = self
                    .port
                    .map(|port| format!("; a firewall must let it reach TCP port {port} there"));
                for rank in
                    ranks.filter(|rank| !self.seats[rank.index()].joined).collect::<Vec<_>>()
                {
                    self.fail(
                        rank,
                        Reason::TimedOut,
                        format!(
                            "it did not start, or could not reach rank 0, within {}{}",
                            duration(self.rules.join_within),
                            port.as_deref().unwrap_or_default()
                        ),
                    );
                }
            }
            Stage::Working => self.end(Ending { hung: true, settled: false }),
            Stage::Settling | Stage::Ending => self.end(Ending::default()),
        }
    }

    fn send_wave(&mut self) {
        (self.wave, self.unanswered, self.stirred) = (self.wave + 1, self.seats.len(), false);
        self.next_wave = Instant::now() + HEARTBEAT;
        self.tell_all(&Down::Ping(self.wave));
    }

    fn wave_answered(&mut self) {
        match (self.stage, self.unanswered, self.stirred) {
            (Stage::Settling, 0, true) if self.settling_waves == MOST_SETTLING_WAVES => {
                self.end(Ending::default())
            }
            (Stage::Settling, 0, true) => {
                self.settling_waves += 1;
                self.next_wave = Instant::now() + QUIET;
            }
            (Stage::Settling, 0, false) => self.end(Ending { hung: false, settled: true }),
            _ => {}
        }
    }

    fn end(&mut self, ending: Ending) {
        if self.stage != Stage::Ending {
            let has_connected = self.verdict.is_done() && !self.verdict.has_failed();
            let patience = if has_connected { self.rules.deadline } else { Duration::ZERO };
            self.enter(Stage::Ending, patience.max(LONGEST_ENDING));
            self.tell_all(&Down::End(ending));
        }
    }

    fn enter(&mut self, stage: Stage, longest: Duration) {
        (self.stage, self.stage_ends) = (stage, Instant::now() + longest);
    }

    /// A rank that cannot be told is reported as gone by whoever holds its connection.
    fn tell(&self, rank: Rank, message: Down) {
        self.seats[rank.index()].down.iter().for_each(|down| _ = down.send(message.clone()));
    }

    fn tell_all(&self, message: &Down) {
        (0..self.seats.len() as u32).for_each(|rank| self.tell(Rank(rank), message.clone()));
    }
}
