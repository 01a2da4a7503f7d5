//! The threads that are not running: those that can, and what the others wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use nix::unistd::Pid;

use super::idleness::Idleness;
use super::reaper::Reaper;
use super::scheduler::Scheduler;
use super::spin::Footprint;
use super::tracee::Tracee;
use crate::linux::Micros;
use crate::linux::error::Result;
use crate::linux::files::{Poller, Token};

/// A call that has not been answered. It is tried again each time that its thread is woken.
#[derive(Default)]
pub(crate) struct Pending {
    pub(crate) began: Micros,
    /// How many bytes it has moved, or whatever else its handler must remember.
    pub(crate) done: usize,
    pub(crate) has_waited: bool,
    /// By another thread, for a futex.
    pub(crate) was_woken: bool,
    /// The file that it waits on, which stays open though another thread closes its descriptor.
    pub(crate) held: Option<(i32, OwnedFd)>,
    /// The signals that are blocked while it waits, if not the thread's own.
    pub(crate) mask: Option<u64>,
}

pub(crate) struct Thread {
    pub(crate) tracee: Tracee,
    pub(crate) pid: Pid,
    pub(crate) call: Option<Pending>,
    pub(crate) wait: Option<Wait>,
    /// Whether it is the one to take a pending signal.
    pub(crate) is_signalled: bool,
    /// Its processor time.
    pub(crate) busy: Micros,
    /// The cores that it believes it may run on, if not all.
    pub(crate) cores: Option<Vec<u8>>,
    pub(crate) idleness: Idleness,
}

pub(crate) struct Wait {
    pub(crate) on: On,
    pub(crate) until: Option<Micros>,
}

/// A file of a thread's, and the events of `poll` that it waits for.
pub(crate) struct Watched {
    pub(crate) file: OwnedFd,
    pub(crate) events: i16,
}

pub(crate) enum On {
    Time,
    Files(Vec<Watched>),
    Futex,
    Lock,
    Child,
    Signal,
    /// Until this child has started a program or ended.
    Vfork(Pid),
    /// An `ssh`, for the process that it has started.
    Session(Pid),
    Fifo,
    Memory(Footprint),
    /// The cost of its idle calls.
    Idleness,
    /// A late start.
    Delay,
    /// The end of a pause, or SIGCONT.
    Resume,
}

impl Thread {
    pub(crate) fn new(tracee: Tracee, pid: Pid) -> Box<Self> {
        Box::new(Self {
            tracee,
            pid,
            call: None,
            wait: None,
            is_signalled: false,
            busy: 0,
            cores: None,
            idleness: Idleness::default(),
        })
    }

    pub(crate) fn begin_call(&mut self, now: Micros) {
        self.call = Some(Pending { began: now, ..Pending::default() });
    }
}

pub(crate) struct Threads {
    all: BTreeMap<Pid, Box<Thread>>,
    scheduler: Scheduler,
    deadlines: BTreeSet<(Micros, Pid)>,
    /// Those that wait outside any call that the supervisor answers, so that it must look at them.
    outside_calls: BTreeSet<Pid>,
    poller: Rc<Poller>,
}

impl Threads {
    pub(crate) fn new(scheduler: Scheduler, poller: Rc<Poller>) -> Self {
        let (deadlines, outside_calls) = Default::default();
        Self { all: BTreeMap::new(), scheduler, deadlines, outside_calls, poller }
    }

    pub(crate) fn scheduler_name(&self) -> &'static str {
        self.scheduler.name()
    }

    pub(crate) fn has(&self, tid: Pid) -> bool {
        self.all.contains_key(&tid)
    }

    pub(crate) fn get(&self, tid: Pid) -> Option<&Thread> {
        self.all.get(&tid).map(|thread| &**thread)
    }

    pub(crate) fn get_mut(&mut self, tid: Pid) -> Option<&mut Thread> {
        self.all.get_mut(&tid).map(|thread| &mut **thread)
    }

    /// Takes out the thread that is to run.
    pub(crate) fn pick(&mut self, now: Micros) -> Option<Box<Thread>> {
        self.scheduler
            .pick(now)
            .map(|tid| self.all.remove(&tid).expect("only listed threads are ready"))
    }

    /// For one that can go on.
    pub(crate) fn put_back(&mut self, thread: Box<Thread>, now: Micros) {
        let tid = thread.tracee.tid;
        self.scheduler.add(tid, now);
        if thread.is_signalled {
            self.scheduler.hurry(tid);
        }
        self.all.insert(tid, thread);
    }

    pub(crate) fn park(&mut self, mut thread: Box<Thread>, wait: Wait) -> Result<()> {
        let tid = thread.tracee.tid;
        match &wait.on {
            On::Files(files) => {
                for Watched { file, events } in files {
                    self.poller.add(file.as_fd(), *events, Token::Thread(tid))?;
                }
            }
            On::Fifo | On::Memory(_) => _ = self.outside_calls.insert(tid),
            _ => {}
        }
        self.deadlines.extend(wait.until.map(|until| (until, tid)));
        thread.wait = Some(wait);
        self.all.insert(tid, thread);
        Ok(())
    }

    pub(crate) fn wake(&mut self, tid: Pid, now: Micros) {
        if self.end_wait(tid) {
            self.scheduler.add(tid, now);
        }
    }

    pub(crate) fn wake_from_futex(&mut self, tid: Pid, now: Micros) {
        let thread = self.all.get_mut(&tid).expect("a futex's waiter is listed");
        thread.call.as_mut().expect("it is in its call").was_woken = true;
        if thread.wait.as_ref().is_some_and(|wait| matches!(wait.on, On::Futex)) {
            self.wake(tid, now);
        }
    }

    /// It runs next, so that no other thread of its process takes the signal.
    pub(crate) fn wake_for_signal(&mut self, tid: Pid, now: Micros) {
        let thread = self.all.get_mut(&tid).expect("its process lists it");
        thread.is_signalled = true;
        let on = thread.wait.as_ref().map(|wait| &wait.on);
        if !matches!(on, Some(On::Vfork(_) | On::Fifo | On::Delay | On::Resume)) {
            self.wake(tid, now);
            self.scheduler.hurry(tid);
        }
    }

    pub(crate) fn wake_all(&mut self, now: Micros, is_over: impl Fn(&On) -> bool) {
        let waiting =
            self.all.iter().filter(|(_, it)| it.wait.as_ref().is_some_and(|it| is_over(&it.on)));
        for tid in waiting.map(|(&tid, _)| tid).collect::<Vec<_>>() {
            self.wake(tid, now);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Micros> {
        self.deadlines.first().map(|&(until, _)| until)
    }

    pub(crate) fn wake_due(&mut self, now: Micros) {
        while let Some(&(_, tid)) = self.deadlines.first().filter(|(until, _)| *until <= now) {
            self.wake(tid, now);
        }
    }

    pub(crate) fn wake_those_outside_calls(
        &mut self,
        reaper: &mut Reaper,
        now: Micros,
    ) -> Result<()> {
        for tid in self.outside_calls.clone() {
            let thread = &self.all[&tid];
            let is_over = match &thread.wait {
                Some(Wait { on: On::Memory(memory), .. }) => memory.has_changed(),
                _ => thread.tracee.has_opened_fifo(reaper)?,
            };
            if is_over {
                self.wake(tid, now);
            }
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, tid: Pid) {
        self.end_wait(tid);
        self.scheduler.forget(tid);
        self.all.remove(&tid);
    }

    /// Says whether it was waiting.
    fn end_wait(&mut self, tid: Pid) -> bool {
        let Some(wait) = self.all.get_mut(&tid).and_then(|thread| thread.wait.take()) else {
            return false;
        };
        if let On::Files(files) = &wait.on {
            files.iter().for_each(|watched| self.poller.remove(watched.file.as_fd()));
        }
        wait.until.map(|until| self.deadlines.remove(&(until, tid)));
        self.outside_calls.remove(&tid);
        true
    }
}
