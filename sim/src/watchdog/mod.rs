//! Does work on a thread of its own, so that a node that never returns costs only that thread.
//!
//! A slow call cannot be told from an endless one, so giving up on one is never a verdict.

mod heartbeat;

use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) use self::heartbeat::{Heartbeat, Panic, catch};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How long to wait for one call into a node.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// Why work was left unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Abandoned {
    /// The caller asked for it.
    Stopped,
    /// One call into a node outlasted the patience.
    Stuck,
}

/// It keeps its thread from one piece of work to the next.
#[derive(Default)]
pub(crate) struct Watchdog {
    worker: Option<Worker>,
}

type Work = Box<dyn FnOnce(&Heartbeat) + Send>;

struct Worker {
    orders: Sender<Work>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    heartbeat: Heartbeat,
    demote: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Watchdog {
    /// Waits for `work`, and meanwhile calls `look` many times a second. If the system has no
    /// thread to spare, the work is done unwatched.
    pub(crate) fn run<T: Send + 'static>(
        &mut self,
        patience: Duration,
        work: impl FnOnce(&Heartbeat) -> T + Send + 'static,
        mut look: impl FnMut() -> ControlFlow<()>,
    ) -> Result<T, Abandoned> {
        let Some(worker) = self.worker.take().or_else(Worker::spawn) else {
            return Ok(work(&Heartbeat::default()));
        };
        let (report, finished) = mpsc::channel();
        let order: Work = Box::new(move |heartbeat| _ = report.send(work(heartbeat)));
        worker.orders.send(order).expect("a worker lives until it is dropped");
        let mut last_call = None;
        // Looks are counted and not timed, so a suspended process is not taken for a stuck one.
        let mut looks = 0;
        loop {
            match finished.recv_timeout(LOOK_EVERY) {
                Ok(value) => {
                    self.worker = Some(worker);
                    return Ok(value);
                }
                Err(RecvTimeoutError::Disconnected) => panic!("the watched thread panicked"),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if look().is_break() {
                return Err(Abandoned::Stopped);
            }
            let call = worker.shared.heartbeat.current_call();
            looks = if call.is_some() && call == last_call { looks + 1 } else { 0 };
            last_call = call;
            if LOOK_EVERY * looks > patience {
                return Err(Abandoned::Stuck);
            }
        }
    }
}

impl Worker {
    fn spawn() -> Option<Self> {
        let (orders, ordered) = mpsc::channel::<Work>();
        let shared = Arc::new(Shared::default());
        let own = Arc::clone(&shared);
        let spawned = std::thread::Builder::new().spawn(move || {
            own.demote.get_or_init(demoter);
            ordered.into_iter().for_each(|work| work(&own.heartbeat));
        });
        spawned.ok().map(|_| Self { orders, shared })
    }
}

impl Drop for Worker {
    /// A thread cannot be killed. One that is stuck is left to spin at the lowest priority.
    fn drop(&mut self) {
        self.shared.heartbeat.abandon();
        if self.shared.heartbeat.current_call().is_some()
            && let Some(demote) = self.shared.demote.get()
        {
            demote();
        }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A function that lowers the calling thread's priority.
#[cfg(target_os = "linux")]
fn demoter() -> Box<dyn Fn() + Send + Sync> {
    let thread = rustix::thread::gettid();
    Box::new(move || _ = rustix::process::setpriority_process(Some(thread), 19))
}

#[cfg(not(target_os = "linux"))]
fn demoter() -> Box<dyn Fn() + Send + Sync> {
    Box::new(|| ())
}
