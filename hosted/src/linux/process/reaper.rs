//! Waiting for one thread to stop or die, while what befalls others is kept for later.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;
use wireup_protocol::text::duration;

use crate::linux::error::{OrStop, Result, Stop};
use crate::linux::sys;

/// How often a wait is interrupted, to see whether a thread spins or is stuck.
const TICK: Duration = Duration::from_millis(4);

pub(crate) struct Reaper {
    /// Raw statuses, by thread.
    stops: BTreeMap<Pid, i32>,
    deaths: BTreeMap<Pid, i32>,
    patience: Duration,
}

impl Reaper {
    pub(crate) fn new(patience: Duration) -> Result<Self> {
        sys::start_ticking(TICK.as_micros() as i64).or_stop("set a timer")?;
        Ok(Self { stops: BTreeMap::new(), deaths: BTreeMap::new(), patience })
    }

    /// The status of a thread's next stop, or none if a tick comes first.
    pub(super) fn stop_or_tick(&mut self, tid: Pid) -> Result<Option<i32>> {
        loop {
            if let Some(status) = self.stops.remove(&tid) {
                return Ok(Some(status));
            } else if self.deaths.contains_key(&tid) {
                return Err(Stop::Gone);
            } else if !self.collect(Some(tid))? {
                return Ok(None);
            }
        }
    }

    /// For a thread that is in Linux, in a call that should not block.
    pub(super) fn stop_of(&mut self, tid: Pid) -> Result<i32> {
        self.first_stop_of(&[tid])
    }

    pub(super) fn first_stop_of(&mut self, tids: &[Pid]) -> Result<i32> {
        let found = |own: &mut Self| match tids.iter().find_map(|tid| own.stops.remove(tid)) {
            None if own.deaths.contains_key(&tids[0]) => Some(Err(Stop::Gone)),
            status => status.map(Ok),
        };
        self.wait(if let [tid] = tids { Some(*tid) } else { None }, found)?
    }

    pub(crate) fn death_of(&mut self, tid: Pid) -> Result<i32> {
        self.stops.remove(&tid);
        self.wait(None, |own| own.deaths.remove(&tid))
    }

    /// Those that nobody has asked for. Most are of orphans, which process 1 must reap.
    pub(crate) fn take_deaths(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.deaths).into_keys().collect()
    }

    /// Ticks are counted and not timed, so a suspended process is not taken for a stuck one.
    pub(super) fn must_be_patient(&self, ticks: u32, doing: &str) -> Result<()> {
        if TICK * ticks <= self.patience {
            return Ok(());
        }
        let help = "if it only needs longer, raise `patience` under [hosting]";
        Err(Stop::Fatal(format!("a thread {doing} for {}; {help}", duration(self.patience))))
    }

    fn wait<T>(
        &mut self,
        tid: Option<Pid>,
        mut found: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T> {
        let mut ticks = 0;
        loop {
            if let Some(found) = found(self) {
                return Ok(found);
            }
            ticks += u32::from(!self.collect(tid)?);
            self.must_be_patient(ticks, "was held up in Linux")?;
        }
    }

    /// Says whether anything came before the next tick. To wait for any thread, Linux goes through
    /// all of them. But a main thread's death is told only once the others' have been taken.
    fn collect(&mut self, tid: Option<Pid>) -> Result<bool> {
        match sys::wait_for(tid, 0) {
            Err(Errno::EINTR) => {
                self.collect_all();
                Ok(false)
            }
            found => {
                self.keep(found.or_stop("wait for a thread")?.expect("it has waited"));
                Ok(true)
            }
        }
    }

    /// Takes all that has happened. After a process has ended, that reaps the dead among its orphans.
    pub(crate) fn collect_all(&mut self) {
        while let Ok(Some(found)) = sys::wait_for(None, libc::WNOHANG) {
            self.keep(found);
        }
    }

    fn keep(&mut self, (tid, status): (Pid, i32)) {
        let kept = if libc::WIFSTOPPED(status) { &mut self.stops } else { &mut self.deaths };
        kept.insert(tid, status);
    }
}
