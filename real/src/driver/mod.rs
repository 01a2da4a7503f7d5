//! Runs one rank's node over any [`Net`]: it carries out what the node asks, and tells it what happens.

mod ledger;
mod process;
#[cfg_attr(not(feature = "verbs"), path = "rdma/absent.rs")]
mod rdma;
mod sockets;
mod stream;
mod timers;
mod wakers;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::time::{Instant, Sleep, sleep_until};
use wireup_protocol::job::Report;
use wireup_protocol::{Boot, Input, JobKey, Node, Nonce, Output, Rank, Reason};

pub(crate) use self::process::Process;
use self::sockets::Sockets;
use self::timers::Timers;
use crate::clock::Clock;
use crate::control::{Account, Down, Ending, Join, Up, Uplink};
use crate::job::Job;
use crate::net::Net;
use crate::record::Log;

/// After so many events the runtime gets to look for more, and the control connection is served.
const EVENTS_PER_TURN: usize = 256;

/// Everything that a rank needs besides its job.
pub(crate) struct Surroundings<S> {
    pub(crate) net: S,
    pub(crate) boot: Boot,
    pub(crate) fixed_address: Option<SocketAddr>,
    pub(crate) key: JobKey,
    pub(crate) nonces: Box<dyn FnMut() -> Nonce>,
    pub(crate) clock: Clock,
    pub(crate) log: Log,
    pub(crate) uplink: Uplink,
}

/// Plays a rank until the coordinator lets it go, and says whether the job had ended by then.
pub(crate) async fn run<N: Node, S: Net>(job: &Job<N>, surroundings: Surroundings<S>) -> bool {
    let Surroundings { net, mut boot, fixed_address, key, nonces, clock, mut log, mut uplink } =
        surroundings;
    let _ = uplink.up.send(Up::Join(Join {
        incarnation: boot.incarnation,
        host: boot.host.clone(),
        fixed_address,
    }));
    let mut sockets = Sockets::new(net, job.rdma_options(&boot.host));
    let account = loop {
        match uplink.down.recv().await {
            None => return false,
            Some(Down::Ping(wave)) => _ = uplink.up.send(Up::Pong { wave, activity: 0 }),
            Some(Down::End(_)) => break Account::default(),
            Some(Down::Start { job: number, fixed_addresses }) => {
                (boot.job, boot.fixed_addresses) = (number, fixed_addresses);
                log.start(clock.now(), &boot);
                let process = Process::<N>::start(&job.config, &job.workload, boot);
                let (timers, cards, answers, outputs) =
                    (Timers::new(), Vec::new(), VecDeque::new(), Vec::new());
                let (sockets, uplink) = (&mut sockets, &mut uplink);
                let driver = Driver {
                    process,
                    sockets,
                    timers,
                    cards,
                    early_gets: None,
                    key,
                    nonces,
                    clock,
                    log,
                    uplink,
                    answers,
                    outputs,
                    activity: 0,
                    drop_datagrams: job.drop_datagrams,
                };
                let Some(account) = driver.run().await else { return false };
                break account;
            }
            Some(_) => {}
        }
    };
    let _ = uplink.up.send(Up::Account(account.into()));
    // Closing the sockets any sooner would look like failure to the ranks that are still running.
    while uplink.down.recv().await.is_some() {}
    true
}

struct Driver<'a, N: Node, S: Net> {
    process: Process<N>,
    sockets: &'a mut Sockets<S>,
    timers: Timers<N::Timer>,
    cards: Vec<Bytes>,
    /// Some while in the fence. A peer may leave it and dial before the cards have got here. The
    /// look-up that follows then blocks this rank, as it would in a launcher's library.
    early_gets: Option<Vec<Rank>>,
    key: JobKey,
    nonces: Box<dyn FnMut() -> Nonce>,
    clock: Clock,
    log: Log,
    uplink: &'a mut Uplink,
    /// They come before any other input.
    answers: VecDeque<Input<N::Timer>>,
    outputs: Vec<Output<N::Timer>>,
    activity: u64,
    drop_datagrams: f64,
}

impl<N: Node, S: Net> Driver<'_, N, S> {
    async fn run(mut self) -> Option<Account> {
        self.carry_out();
        self.drain();
        let mut alarm = pin!(sleep_until(Instant::now()));
        let ending = poll_fn(|cx| self.poll(cx, alarm.as_mut())).await?;
        self.log.end(self.clock.now(), ending);
        Some(self.process.end(ending))
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut alarm: std::pin::Pin<&mut Sleep>,
    ) -> Poll<Option<Ending>> {
        self.sockets.woken.task.register(cx.waker());
        while let Poll::Ready(message) = self.uplink.down.poll_recv(cx) {
            match message {
                None => return Poll::Ready(None),
                Some(Down::End(ending)) => return Poll::Ready(Some(ending)),
                Some(message) => self.obey(message),
            }
        }
        for _ in 0..EVENTS_PER_TURN {
            if self.early_gets.as_ref().is_some_and(|ranks| !ranks.is_empty()) {
                return Poll::Pending;
            }
            let heard = self.sockets.next().inspect(|_| self.activity += 1);
            let Some(input) =
                heard.or_else(|| self.timers.pop_due(Instant::now()).map(Input::Fired))
            else {
                let Some(due) = self.timers.next_due() else { return Poll::Pending };
                // An alarm that is early only causes a look, which is cheaper than moving it each time.
                if due < alarm.deadline() || alarm.is_elapsed() {
                    alarm.as_mut().reset(due);
                }
                if alarm.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
                continue;
            };
            self.feed(input);
        }
        // A flood on the sockets must not keep the timers from firing.
        if let Some(timer) = self.timers.pop_due(Instant::now()) {
            self.feed(Input::Fired(timer));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn obey(&mut self, message: Down) {
        match message {
            Down::Fenced(cards) => {
                self.cards = cards.to_vec();
                self.early_gets.take().into_iter().flatten().for_each(|rank| self.look_up(rank));
                self.drain();
                self.feed(Input::Fenced);
            }
            Down::Card(rank, card) => {
                self.cards.get_mut(rank.index()).into_iter().for_each(|known| *known = card.clone())
            }
            Down::Turn(turn) => {
                let now = self.clock.now();
                self.log.turn(now, turn);
                self.process.take_turn(now, turn);
                self.drain();
            }
            Down::Ping(wave) => self.tell(Up::Pong { wave, activity: self.activity }),
            Down::Start { .. } | Down::End(_) => {}
        }
    }

    fn feed(&mut self, input: Input<N::Timer>) {
        self.process.inputs.push_front(input);
        self.drain();
    }

    /// Gives the node every input that follows at once from what it asked.
    fn drain(&mut self) {
        while let Some(input) = self.answers.pop_front().or_else(|| self.process.inputs.pop_front())
        {
            let now = self.clock.now();
            self.log.input(now, &input);
            self.process.handle(now, input);
            self.carry_out();
        }
        self.sockets.flush();
        if let Some(error) = self.log.take_error() {
            let detail = format!("cannot write its recording: {error}");
            self.process.reports.push(Report::Failed {
                peer: None,
                reason: Reason::System,
                detail,
            });
        }
        if let Some(detail) = self.sockets.rdma.shortage.take() {
            // First, because whatever the node made of it is only a consequence.
            self.process
                .reports
                .insert(0, Report::Failed { peer: None, reason: Reason::LockedMemory, detail });
        }
        std::mem::take(&mut self.process.reports)
            .into_iter()
            .for_each(|report| self.tell(Up::Report(report)));
    }

    fn carry_out(&mut self) {
        let mut outputs = std::mem::take(&mut self.outputs);
        self.log.outputs(self.process.outputs());
        self.process.drain(self.log.last_stamp(), &mut outputs);
        outputs.drain(..).for_each(|output| self.perform(output));
        self.outputs = outputs;
    }

    fn perform(&mut self, output: Output<N::Timer>) {
        match output {
            Output::Put { card } => self.tell(Up::Put(card)),
            Output::Fence => {
                self.early_gets.get_or_insert_default();
                self.tell(Up::Fence);
            }
            Output::Get { rank } => self.look_up(rank),
            Output::Nonce { token } => {
                self.answers.push_back(Input::Nonce { token, nonce: (self.nonces)() })
            }
            Output::Sign { token, data } => {
                self.answers.push_back(Input::Signed { token, mac: self.key.sign(&data) })
            }
            Output::Verify { token, data, mac } => self
                .answers
                .push_back(Input::Verified { token, valid: self.key.verify(&data, &mac) }),
            Output::SetTimer { timer, after } => self.timers.set(timer, after),
            Output::CancelTimer { timer } => self.timers.cancel(&timer),
            Output::SendTo { .. } if self.drops_datagram() => {}
            output => self.sockets.perform(output, &mut self.process.inputs),
        }
    }

    fn drops_datagram(&mut self) -> bool {
        let mut draw = || u128::from_be_bytes((self.nonces)()) as f64 / u128::MAX as f64;
        self.drop_datagrams > 0.0 && draw() < self.drop_datagrams
    }

    fn look_up(&mut self, rank: Rank) {
        if let Some(early) = &mut self.early_gets {
            return early.push(rank);
        }
        let card = self.cards.get(rank.index()).cloned().unwrap_or_default();
        self.process.inputs.push_back(Input::Got { rank, card });
    }

    /// If the coordinator has gone, the other direction shows it.
    fn tell(&self, message: Up) {
        let _ = self.uplink.up.send(message);
    }
}
