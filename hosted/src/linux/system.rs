//! All that the programs' calls act on, and the starts and ends of processes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use nix::unistd::Pid;
use rand_chacha::ChaCha8Rng;
use wireup_sim::hosting::{Cluster, Job};

use super::Micros;
use super::error::Result;
use super::files::{Identities, Placeholders, Poller};
use super::host::{Account, Hosts};
use super::journal::{Entry, Journal};
use super::process::{
    Futexes, Launch, Launcher, On, Origin, Processes, Processor, Reaper, Scheduler, Thread,
    Threads, Timers, Wait,
};
use super::programs::{End, Programs};
use super::sys;

pub(crate) struct System<'a> {
    pub(crate) job: &'a Job,
    pub(crate) cluster: Cluster<'a>,
    pub(crate) hosts: Hosts<'a>,
    pub(crate) programs: Programs,
    pub(crate) processes: Processes,
    pub(crate) threads: Threads,
    pub(crate) futexes: Futexes,
    pub(crate) timers: Timers,
    pub(crate) placeholders: Placeholders,
    pub(crate) identities: Identities,
    pub(crate) poller: Rc<Poller>,
    pub(crate) reaper: Reaper,
    pub(crate) processor: Processor,
    pub(crate) journal: Journal<'a>,
    /// For the programs' own random bytes.
    pub(crate) random: ChaCha8Rng,
    /// The processes that may have been sent a signal.
    pub(crate) signalled: BTreeSet<Pid>,
    launcher: Launcher,
}

impl<'a> System<'a> {
    pub(crate) fn new(
        job: &'a Job,
        cluster: Cluster<'a>,
        account: &'a Account,
        trace: Option<&'a mut dyn Write>,
    ) -> Result<Self> {
        let identities = Identities::new();
        let hosts = Hosts::new(job, account)?;
        identities.await_the_clock();
        let poller = Rc::new(Poller::new()?);
        let [for_threads, random] = cluster.random_streams();
        Ok(Self {
            programs: Programs::new(job),
            processes: Processes::default(),
            threads: Threads::new(Scheduler::new(job.scheduler, for_threads), poller.clone()),
            futexes: Futexes::default(),
            timers: Timers::default(),
            placeholders: Placeholders::new(poller.clone())?,
            reaper: Reaper::new(job.patience)?,
            processor: Processor::default(),
            journal: Journal::new(trace),
            signalled: BTreeSet::new(),
            launcher: Launcher::new()?,
            job,
            cluster,
            hosts,
            identities,
            poller,
            random,
        })
    }

    pub(crate) fn now(&self) -> Micros {
        self.cluster.now()
    }

    pub(crate) fn record(
        &mut self,
        [pid, tid]: [Pid; 2],
        what: &'static str,
        fd: Option<i32>,
        result: Option<i64>,
    ) {
        let host = &self.cluster.host(self.processes[pid].host).host.name;
        self.journal.record(Entry { at: self.cluster.now(), host, pid, tid, what, fd, result });
    }

    /// Such as `orted on node1`.
    pub(crate) fn name(&self, pid: Pid) -> String {
        let record = self.processes.record(pid);
        format!("{} on {}", record.name(), record.host)
    }

    /// Starts a command with these standard streams.
    pub(crate) fn launch(
        &mut self,
        origin: Origin,
        command: &[String],
        streams: [OwnedFd; 3],
    ) -> Result<Pid> {
        let view = self.cluster.host(origin.host);
        let mut env: BTreeMap<String, String> = self.hosts.environment();
        env.extend(BTreeMap::clone(&view.host.env));
        env.extend(BTreeMap::clone(&self.job.starts[origin.program].env));
        let launch = Launch {
            namespaces: self.hosts.namespaces(&self.cluster, origin.host)?,
            directory: &self.job.directory,
            open_files: view.open_files,
            command,
            env,
            streams,
        };
        let tracee = self.launcher.launch(launch, &mut self.reaper)?;
        let (pid, now) = (tracee.tid, self.now());
        self.processes.start(pid, &origin, &view.host.name, command, now)?;
        let mut thread = Thread::new(tracee, pid);
        thread.begin_call(now);
        let delay = self.cluster.start_delay(origin.host);
        self.threads.park(thread, Wait { on: On::Delay, until: Some(now + delay) })?;
        Ok(pid)
    }

    pub(crate) fn kill(&mut self, pid: Pid) -> Result<()> {
        let _ = sys::send_signal(pid, None, libc::SIGKILL);
        self.end_process(pid)
    }

    /// Waits for a process that is dying, and tells all who wait for it.
    pub(crate) fn end_process(&mut self, pid: Pid) -> Result<()> {
        // Linux reports the main thread last.
        for tid in self.processes[pid].threads.clone() {
            if tid != pid {
                self.reaper.death_of(tid)?;
            }
            self.forget_thread(tid);
        }
        let status = self.reaper.death_of(pid)?;
        self.reaper.collect_all();
        let now = self.now();
        self.record([pid; 2], "end", None, Some((status & !0x80).into()));
        self.signalled.extend(self.processes.relatives(pid));
        if let Some(program) =
            self.processes[pid].listed().filter(|_| !self.processes[pid].has_executed)
        {
            self.programs.doom(program, End::Missing, None);
        }
        let (listed, status) = self.processes.end(pid, status, now);
        listed.inspect(|&program| self.programs.end(program, status));
        self.timers.forget(pid, true);
        self.after_a_death(pid);
        Ok(())
    }

    pub(crate) fn forget_thread(&mut self, tid: Pid) {
        self.threads.remove(tid);
        self.futexes.leave(tid);
    }

    /// Linux wakes its own waiters when a thread dies, and knows nothing of ours.
    pub(crate) fn after_a_death(&mut self, pid: Pid) {
        let now = self.now();
        for tid in self.futexes.take_changed() {
            self.threads.wake_from_futex(tid, now);
        }
        self.threads.wake_all(now, |on| match *on {
            On::Child => true,
            On::Vfork(child) | On::Session(child) => child == pid && !self.processes.is_alive(pid),
            _ => false,
        });
    }
}
