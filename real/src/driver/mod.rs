//! Runs one rank's node over any [`Net`]: it carries out what the node asks, and tells it what happens.

mod ledger;
mod process;
#[cfg_attr(not(feature = "verbs"), path = "rdma/absent.rs")]
mod rdma;
mod sockets;
mod stream;
mod timers;
mod wakers;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::time::{Instant, Sleep, sleep_until};
use wireup_protocol::job::{DatagramRequest, ExchangeRequest, Report, Request, SecretRequest};
use wireup_protocol::{Boot, Input, JobKey, Node, Nonce, Rank, Reason};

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

                let (sockets, uplink) = (&mut sockets, &mut uplink);
                let driver = Driver {
                    process,
                    sockets,
                    timers: Timers::new(),
                    cards: Vec::new(),
                    open_fences: 0,
                    early_gets: Vec::new(),
                    key,
                    nonces,
                    clock,
                    log,
                    uplink,
                    activity: 0,
                    drop_datagrams: job.drop_datagrams,
                    dropped_datagram: false,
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
    /// The one without a name ends the idle time before a phase.
    timers: Timers<Option<N::Timer>>,
    cards: Vec<Bytes>,
    open_fences: u64,
    /// A peer may leave a fence and dial before the cards have got here. The look-up that follows
    /// then blocks this rank, as it would in a launcher's library.
    early_gets: Vec<Rank>,
    key: JobKey,
    nonces: Box<dyn FnMut() -> Nonce>,
    clock: Clock,
    log: Log,
    uplink: &'a mut Uplink,
    activity: u64,
    drop_datagrams: f64,
    dropped_datagram: bool,
}

impl<N: Node, S: Net> Driver<'_, N, S> {
    async fn run(mut self) -> Option<Account> {
        self.carry_out();
        self.drain();
        let mut alarm = pin!(sleep_until(Instant::now()));
        let ending = poll_fn(|cx| self.poll(cx, alarm.as_mut())).await?;
        self.log.end(self.clock.now(), ending);
        Some(Account { dropped_datagram: self.dropped_datagram, ..self.process.end(ending) })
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
            if !self.early_gets.is_empty() {
                return Poll::Pending;
            }
            if let Some(input) = self.sockets.next() {
                self.activity += 1;
                self.feed(input);
            } else if !self.fire_timer() {
                let Some(due) = self.timers.next_due() else { return Poll::Pending };
                // An alarm that is early only causes a look, which is cheaper than moving it each time.
                if due < alarm.deadline() || alarm.is_elapsed() {
                    alarm.as_mut().reset(due);
                }
                if alarm.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
            }
        }
        // A flood on the sockets must not keep the timers from firing.
        self.fire_timer();
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Says whether one was due.
    fn fire_timer(&mut self) -> bool {
        match self.timers.pop_due(Instant::now()) {
            None => return false,
            Some(Some(timer)) => self.feed(Input::Fired(timer)),
            Some(None) => {
                let now = self.clock.now();
                self.log.phase(now);
                self.process.end_idling(now);
                self.drain();
            }
        }
        true
    }

    fn obey(&mut self, message: Down) {
        match message {
            Down::Fenced(cards) => {
                self.cards = cards.to_vec();
                self.open_fences = self.open_fences.saturating_sub(1);
                self.answer_early_gets();
                self.feed(Input::Fenced);
            }
            Down::CardsSent => self.answer_early_gets(),
            Down::Card(rank, card) => {
                self.cards.get_mut(rank.index()).into_iter().for_each(|known| *known = card.clone())
            }
            Down::Turn(turn) => {
                let now = self.clock.now();
                self.log.turn(now, turn);
                self.process.take_turn(now, turn);
                self.drain();
            }
            Down::GotKey((rank, key), value) => self.feed(Input::GotKey { rank, key, value }),
            Down::Ping(wave) => self.tell(Up::Pong { wave, activity: self.activity }),
            Down::Start { .. } | Down::End(_) => {}
        }
    }

    fn feed(&mut self, input: Input<N::Timer>) {
        self.process.mail.inputs.push_front(input);
        self.drain();
    }

    /// Gives the node every input that follows at once from what it asked.
    fn drain(&mut self) {
        while let Some(input) = self.process.mail.next_input() {
            let now = self.clock.now();
            self.log.input(now, &input);
            self.process.handle(now, input);
            self.carry_out();
        }
        self.sockets.flush();
        if let Some(error) = self.log.take_error() {
            let detail = format!("cannot write its recording: {error}");
            let name = wireup_protocol::job::Violation::UNFINISHED.into();
            self.process.mail.reports.push(Report::Violation { name, detail: detail.clone() });
            self.process.mail.reports.push(Report::Failed {
                peer: None,
                reason: Reason::System,
                detail,
            });
        }
        if let Some(report) = self.sockets.rdma.shortage.take() {
            // First, because whatever the node made of it is only a consequence.
            self.process.mail.reports.insert(0, report);
        }
        for report in std::mem::take(&mut self.process.mail.reports) {
            match report {
                Report::Idle(idle) => self.timers.set(None, idle),
                report => self.tell(Up::Report(report)),
            }
        }
    }

    fn carry_out(&mut self) {
        let mut outputs = std::mem::take(&mut self.process.mail.outputs);
        self.log.outputs(&outputs);
        for output in outputs.drain(..) {
            if let Some(request) = self.process.admit(self.log.last_stamp(), output) {
                self.perform(request);
            }
        }
        self.process.mail.outputs = outputs;
    }

    fn perform(&mut self, request: Request<N::Timer>) {
        match request {
            Request::Stream(request) => {
                self.sockets.stream_call(request, &mut self.process.mail.inputs)
            }
            Request::Datagram(DatagramRequest::SendTo { .. }) if self.drops_datagram() => {
                self.dropped_datagram = true
            }
            Request::Datagram(request) => {
                self.sockets.datagram_call(request, &mut self.process.mail.inputs)
            }
            Request::QueuePair(request) => {
                self.sockets.rdma.qp_call(request, &mut self.process.mail.inputs)
            }
            Request::Exchange(ExchangeRequest::Put { card }) => self.tell(Up::Put(card)),
            Request::Exchange(ExchangeRequest::Fence) => {
                self.open_fences += 1;
                self.tell(Up::Fence);
            }
            Request::Exchange(ExchangeRequest::Get { rank }) => self.look_up(rank),
            Request::Exchange(ExchangeRequest::PutKey { key, value }) => {
                self.tell(Up::PutKey(key, value))
            }
            Request::Exchange(ExchangeRequest::GetKey { rank, key }) => {
                self.tell(Up::GetKey((rank, key)))
            }
            Request::Secret(request) => self.process.mail.answers.push_back(match request {
                SecretRequest::Nonce { token } => Input::Nonce { token, nonce: (self.nonces)() },
                SecretRequest::Sign { token, data } => {
                    Input::Signed { token, mac: self.key.sign(&data) }
                }
                SecretRequest::Verify { token, data, mac } => {
                    Input::Verified { token, valid: self.key.verify(&data, &mac) }
                }
            }),
            Request::SetTimer { timer, after } => self.timers.set(Some(timer), after),
            Request::CancelTimer { timer } => self.timers.cancel(&Some(timer)),
            // The ledger has it, and nobody here knows who is really at the other end.
            Request::Link { .. } => {}
        }
    }

    fn drops_datagram(&mut self) -> bool {
        let mut draw = || u128::from_be_bytes((self.nonces)()) as f64 / u128::MAX as f64;
        self.drop_datagrams > 0.0 && draw() < self.drop_datagrams
    }

    fn look_up(&mut self, rank: Rank) {
        if self.open_fences == 0 {
            return self.answer_get(rank);
        }
        // A later fence may need this rank to serve its peers, so the wait is only for the newest cards.
        if !self.cards.is_empty() && self.early_gets.is_empty() {
            self.tell(Up::AskForCards);
        }
        self.early_gets.push(rank);
    }

    fn answer_early_gets(&mut self) {
        std::mem::take(&mut self.early_gets).into_iter().for_each(|rank| self.answer_get(rank));
        self.drain();
    }

    fn answer_get(&mut self, rank: Rank) {
        let card = self.cards.get(rank.index()).cloned().unwrap_or_default();
        self.process.mail.inputs.push_back(Input::Got { rank, card });
    }

    /// If the coordinator has gone, the other direction shows it.
    fn tell(&self, message: Up) {
        let _ = self.uplink.up.send(message);
    }
}
