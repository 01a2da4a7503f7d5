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
use wireup_protocol::job::{Report, Verdict};
use wireup_protocol::text::duration;
use wireup_protocol::{Rank, Reason, Shared};

use crate::control::{Down, Downlink, Ending, Event, Join, Up};
use crate::job::Rules;
use crate::result::{Member, RealResult, conclude};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The job has settled when no rank has heard from the network for this long.
const QUIET: Duration = Duration::from_millis(30);
const LONGEST_SETTLING: Duration = Duration::from_secs(2);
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
    in_fence: bool,
    entered: bool,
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
    stage: Stage,
    stage_ends: Instant,
    next_wave: Instant,
    wave: u64,
    /// How many ranks have yet to join, to enter the fence, and to answer this wave.
    unjoined: usize,
    unfenced: usize,
    unanswered: usize,
    stirred: bool,
    fixed_addresses: Shared<Vec<SocketAddr>>,
}

impl Coordinator {
    pub(crate) fn new(rules: Rules, job: u32) -> Self {
        let (size, now) = (rules.workload.size() as usize, Instant::now());
        Self {
            seats: (0..size).map(|_| Seat::default()).collect(),
            verdict: Verdict::new(&rules.workload),
            stage: Stage::Joining,
            stage_ends: now + rules.deadline,
            next_wave: now + HEARTBEAT,
            wave: 0,
            unjoined: size,
            unfenced: size,
            unanswered: 0,
            stirred: false,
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
                    Event::Interrupted => self.end(Ending { hung: true, settled: false }),
                },
                () = sleep_until(self.stage_ends.min(self.next_wave)) => self.time_passes(),
            }
            self.advance();
        }
        conclude(
            self.verdict,
            self.seats.into_iter().map(|seat| seat.member).collect(),
            &self.rules,
        )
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
                if self.unfenced == 0 {
                    self.tell_all(&Down::Card(rank, card));
                }
            }
            Up::Fence => {
                seat.in_fence = true;
                self.enter_fence(rank);
            }
            Up::Report(report) => {
                if report == Report::Ready {
                    self.enter_fence(rank);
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

    /// A rank that is ready has passed the fence, or has none.
    fn enter_fence(&mut self, rank: Rank) {
        let is_first_time = !std::mem::replace(&mut self.seats[rank.index()].entered, true);
        self.unfenced -= usize::from(is_first_time);
        if self.unfenced == 0 && (is_first_time || self.seats[rank.index()].in_fence) {
            let fenced = Down::Fenced(Shared::new(
                self.seats.iter().map(|seat| seat.card.clone()).collect(),
            ));
            for waiting in self.seats.iter_mut().filter(|seat| seat.in_fence) {
                waiting.in_fence = false;
                waiting.down.iter().for_each(|down| _ = down.send(fenced.clone()));
            }
        }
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
            self.enter(Stage::Settling, LONGEST_SETTLING);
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
                for rank in
                    ranks.filter(|rank| !self.seats[rank.index()].joined).collect::<Vec<_>>()
                {
                    self.fail(
                        rank,
                        Reason::TimedOut,
                        format!(
                            "it did not start, or could not reach rank 0, within {}",
                            duration(deadline)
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
            (Stage::Settling, 0, true) => self.next_wave = Instant::now() + QUIET,
            (Stage::Settling, 0, false) => self.end(Ending { hung: false, settled: true }),
            _ => {}
        }
    }

    fn end(&mut self, ending: Ending) {
        if self.stage != Stage::Ending {
            self.enter(Stage::Ending, LONGEST_ENDING);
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
