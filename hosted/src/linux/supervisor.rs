//! The main loop: settle what has happened, pick a thread, and take it one step on.

use std::fs::File;
use std::io::Write;

use nix::unistd::Pid;
use wireup_protocol::job::hosted::{Hosted, LiveProcess, Thread as ThreadState};
use wireup_sim::hosting::{Cluster, Ending, Finished, Job, News};

use super::error::{OrStop, Result, Stop};
use super::files::{Object, Token};
use super::host::Account;
use super::process::{Effort, Event, On, Origin, Signals, Thread, Unwinder, Wait};
use super::programs::End;
use super::system::System;
use super::{Micros, calls, traps};

/// A job that is busy for ever would take days to reach its time limit.
const MOST_CALLS: u64 = 50_000_000;
/// Of the stack of a thread that cannot be simulated.
const CALLS_NAMED: usize = 4;
const KILLED: i32 = 128 + libc::SIGKILL;

pub(super) fn supervise<'a>(
    job: &'a Job,
    cluster: Cluster<'a>,
    account: &'a Account,
    trace: Option<&'a mut (dyn Write + '_)>,
) -> Result<Finished> {
    let trace = trace.map(|lines| lines as &mut dyn Write);
    let system = System::new(job, cluster, account, trace)?;
    let mut supervisor = Supervisor { system, unwinder: Unwinder::default() };
    match supervisor.run() {
        Ok(elapsed) => Ok(supervisor.conclude(elapsed, None)),
        // What the programs have printed so far may say why.
        Err(Stop::Fatal(why)) => {
            let now = supervisor.system.now();
            Ok(supervisor.conclude(now, Some(why)))
        }
        Err(other) => Err(other),
    }
}

struct Supervisor<'a> {
    system: System<'a>,
    unwinder: Unwinder,
}

impl Supervisor<'_> {
    /// Returns how long the run took.
    fn run(&mut self) -> Result<Micros> {
        let limit = self.system.cluster.time_limit();
        // A fault at time 0 is in force before any program starts.
        self.system.cluster.advance(0);
        loop {
            traps::turn_on();
            self.settle()?;
            let system = &mut self.system;
            let now = system.now();
            if system.programs.have_ended() || now >= limit {
                return Ok(now.min(limit));
            } else if system.journal.calls >= MOST_CALLS {
                let help = "if the job is busy for ever, lower time_limit";
                return Err(Stop::Fatal(format!(
                    "the programs made {MOST_CALLS} system calls; {help}"
                )));
            }
            if let Some(thread) = system.threads.pick(now) {
                self.step(thread)?;
                continue;
            }
            let deadlines = [
                system.threads.next_deadline(),
                system.timers.next(),
                system.programs.next_start(),
            ];
            match deadlines.into_iter().flatten().min() {
                Some(next) => system.cluster.advance(next.min(limit)),
                None if system.cluster.await_news(limit) => {}
                None => return Ok(if system.cluster.is_waiting() { limit } else { now }),
            }
        }
    }

    /// Wakes every thread that has reason to wake, in an order that depends only on the run so far.
    fn settle(&mut self) -> Result<()> {
        let now = self.system.now();
        for news in self.system.cluster.take_news() {
            self.take(news)?;
        }
        while let Some(program) = self.system.programs.take_due(now) {
            self.start(program)?;
        }
        let system = &mut self.system;
        calls::fire_timers(system);
        while let Some(pid) = system.signalled.pop_first() {
            calls::review_signals(system, pid)?;
        }
        if let Some(tid) =
            system.reaper.take_deaths().into_iter().find(|&tid| system.threads.has(tid))
        {
            let pid = system.threads.get(tid).expect("it is listed").pid;
            return Err(self.killed_from_outside(pid));
        }
        // One that is woken lets go of its files, which may close them.
        while self.take_ready_files()? {}
        let system = &mut self.system;
        system.threads.wake_due(now);
        system.threads.wake_those_outside_calls(&mut system.reaper, now)
    }

    fn take_ready_files(&mut self) -> Result<bool> {
        let system = &mut self.system;
        let ready = system.poller.ready()?;
        for &token in &ready {
            match token {
                Token::Thread(tid) => system.threads.wake(tid, system.cluster.now()),
                Token::Output(pipe) => system.programs.drain(&system.poller, pipe),
                Token::Closed(key) => match system.placeholders.remove(key) {
                    Object::Socket(socket) => system.cluster.sockets().close(socket.id),
                    Object::Timer => system.timers.remove_file(key),
                    Object::Netlink(_) | Object::Signals { .. } => {}
                },
            }
        }
        Ok(!ready.is_empty())
    }

    fn take(&mut self, news: News) -> Result<()> {
        let system = &mut self.system;
        let now = system.now();
        match news {
            News::Socket { id, has_more } => {
                if let Some(key) = system.placeholders.of_socket(id) {
                    system.placeholders.show(
                        key,
                        system.cluster.sockets().readiness(id),
                        has_more,
                        None,
                    );
                }
            }
            News::Resume => system.threads.wake_all(now, |on| matches!(on, On::Resume)),
            News::Restart(crash) => {
                system.programs.restart(crash, now);
                system.threads.wake_all(now, |on| matches!(on, On::Session(_)));
            }
            News::Crash { fault, host, process } => {
                let doomed = system.processes.on_host(host, process);
                let restart = system.cluster.restarts(fault).then_some(fault);
                for program in doomed.iter().filter_map(|&pid| system.processes[pid].listed()) {
                    system.programs.doom(program, End::Killed, restart);
                }
                if system.cluster.is_dark(host) {
                    system.hosts.forget(host);
                }
                for pid in doomed {
                    system.cluster.strike(fault);
                    system.kill(pid)?;
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, program: usize) -> Result<()> {
        let system = &mut self.system;
        let start = &system.job.starts[program];
        if let Some(crash) = system.cluster.downed_by(start.host) {
            system.programs.doom(
                program,
                End::Killed,
                system.cluster.restarts(crash).then_some(crash),
            );
            system.programs.end(program, KILLED);
            return Ok(());
        }
        let streams = [
            File::open(super::host::NULL).or_stop("open /dev/null")?.into(),
            system.programs.pipe(&system.poller, program, 0)?,
            system.programs.pipe(&system.poller, program, 1)?,
        ];
        system
            .launch(Origin { host: start.host, program, client: None }, &start.command, streams)
            .map(drop)
    }

    /// Either answers the thread's call, or lets it run to its next.
    fn step(&mut self, mut thread: Box<Thread>) -> Result<()> {
        let system = &mut self.system;
        let (pid, process) = (thread.pid, &system.processes[thread.pid]);
        if process.is_stopped
            || system.cluster.is_paused(process.host, system.processes.record(pid).name())
        {
            return system.threads.park(thread, Wait { on: On::Resume, until: None });
        }
        let next = if thread.call.is_some() {
            calls::answer(system, &mut thread)
        } else {
            self.resume(&mut thread)
        };
        let system = &mut self.system;
        match next {
            Ok(None) => system.threads.put_back(thread, system.cluster.now()),
            Ok(Some(wait)) => system.threads.park(thread, wait)?,
            Err(Stop::Gone) if !system.processes.is_alive(pid) => {}
            Err(Stop::Gone) if !system.processes[pid].threads.contains(&thread.tracee.tid) => {}
            Err(Stop::Gone) => {
                let record = system.processes[pid].record;
                let failure = self.killed_from_outside(pid);
                self.system.end_process(pid)?;
                // The supervisor itself carries out every SIGKILL that a program sends.
                if self.system.processes.records[record].status == Some(KILLED) {
                    return Err(failure);
                }
            }
            Err(Stop::Fatal(why)) => {
                let stack = self.unwinder.stack(thread.tracee.tid);
                let names = stack.iter().filter_map(|frame| frame.function.as_deref());
                let names: Vec<&str> = names.take(CALLS_NAMED).collect();
                let place = if names.is_empty() {
                    String::new()
                } else {
                    format!(" (in {})", names.join(" < "))
                };
                return Err(Stop::Fatal(format!("{}: {why}{place}", system.name(pid))));
            }
            Err(other) => return Err(other),
        }
        Ok(())
    }

    fn resume(&mut self, thread: &mut Thread) -> Result<Option<Wait>> {
        let ids = [thread.pid, thread.tracee.tid];
        let wait = |on| Ok(Some(Wait { on, until: None }));
        thread.is_signalled = false;
        loop {
            let system = &mut self.system;
            match thread.tracee.run(&mut system.reaper)? {
                Event::Call => {
                    thread.begin_call(system.now());
                    return Ok(None);
                }
                Event::Signal(libc::SIGSEGV) => {
                    match system.processor.emulate(&mut thread.tracee, system.cluster.now())? {
                        Some(true) => {
                            return Ok(calls::charge(system, thread, Effort::Look, "rdtsc"));
                        }
                        Some(false) => {}
                        None => self.deliver(thread, libc::SIGSEGV)?,
                    }
                }
                Event::Signal(signal) => self.deliver(thread, signal)?,
                Event::Stopped => {
                    system.processes[thread.pid].is_stopped = true;
                    system.signalled.extend(system.processes.relatives(thread.pid));
                    system.threads.wake_all(system.cluster.now(), |on| matches!(on, On::Child));
                    return Ok(None);
                }
                Event::Spinning(memory) => {
                    system.record(ids, "spin", None, None);
                    return wait(On::Memory(memory));
                }
                Event::OpeningFifo => return wait(On::Fifo),
            }
        }
    }

    fn deliver(&mut self, thread: &mut Thread, signal: i32) -> Result<()> {
        let (pid, tid) = (thread.pid, thread.tracee.tid);
        self.system.record([pid, tid], "signal", None, Some(signal.into()));
        if Signals::read(tid).is_some_and(|signals| signals.crashes_on(signal)) {
            let stack = self.unwinder.stack(tid);
            let record = self.system.processes[pid].record;
            self.system.processes.records[record].stack = stack;
        }
        thread.tracee.pass_on(signal)
    }

    fn killed_from_outside(&self, pid: Pid) -> Stop {
        let name = self.system.name(pid);
        Stop::Fatal(format!(
            "{name} was killed from outside the simulation, perhaps for lack of memory"
        ))
    }

    fn conclude(mut self, elapsed: Micros, unfinished: Option<String>) -> Finished {
        self.system.programs.drain_all(&self.system.poller);
        let is_stuck = unfinished.is_none() && !self.system.programs.have_ended();
        let live = if is_stuck { self.system.processes.all() } else { Vec::new() };
        let live = live.into_iter().map(|pid| self.describe(pid)).collect();
        let System { job, cluster, programs, processes, threads, journal, .. } = self.system;
        let failed = programs.failure().map(|(program, _)| (program, job.starts[program].host));
        let end = programs.failure().and_then(|(_, end)| end);
        let (was_killed, was_missing) = (end == Some(End::Killed), end == Some(End::Missing));
        let mut hosted = Hosted::default();
        hosted.programs = programs.into_results(job, &cluster);
        hosted.processes = processes.records;
        hosted.scheduler = threads.scheduler_name().to_owned();
        hosted.calls = journal.calls;
        let digest = journal.digest();
        hosted.denied = journal.denied;
        cluster.conclude(Ending {
            hosted,
            failed,
            was_killed,
            was_missing,
            unfinished,
            live,
            elapsed,
            digest,
        })
    }

    fn describe(&mut self, pid: Pid) -> (usize, LiveProcess) {
        let record = self.system.processes.record(pid);
        let mut process = LiveProcess::default();
        process.host = record.host.clone();
        process.pid = record.pid;
        process.command = record.command.clone();
        for tid in self.system.processes[pid].threads.clone() {
            let mut thread = ThreadState::default();
            thread.tid = tid.as_raw();
            thread.state = calls::describe(&mut self.system, tid);
            // No code of an `ssh` has run.
            if self.system.processes[pid].session.is_none() {
                thread.stack = self.unwinder.stack(tid);
            }
            process.threads.push(thread);
        }
        (self.system.processes[pid].host, process)
    }
}
