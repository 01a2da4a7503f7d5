//! Watching a node's code from outside: it may panic, or never return.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: RefCell<Option<Panic>> = const { RefCell::new(None) };
}

/// A panic that was caught.
pub(crate) struct Panic {
    /// Its place in the source, which tells it from others.
    pub(crate) place: String,
    /// That and its message, as a sentence.
    pub(crate) text: String,
}

/// What a run shares with its watchdog.
#[derive(Debug, Default)]
pub(crate) struct Heartbeat {
    /// Counts entries into nodes and returns from them, so it is odd while one is running.
    beats: AtomicU64,
    abandoned: AtomicBool,
}

impl Heartbeat {
    /// Runs a node's code, and catches a panic.
    #[inline]
    pub(crate) fn watch<T>(&self, call: impl FnOnce() -> T) -> Result<T, Panic> {
        let beats = self.beats.load(Ordering::Relaxed);
        self.beats.store(beats + 1, Ordering::Relaxed);
        let result = catch(call);
        self.beats.store(beats + 2, Ordering::Relaxed);
        result
    }

    /// A number that stays the same for as long as one call into a node lasts.
    pub(super) fn current_call(&self) -> Option<u64> {
        Some(self.beats.load(Ordering::Relaxed)).filter(|beats| beats % 2 == 1)
    }

    /// How many calls into nodes have returned. It measures work alike on every machine.
    pub(crate) fn calls(&self) -> u64 {
        self.beats.load(Ordering::Relaxed) / 2
    }

    /// Counts work that was done elsewhere.
    pub(crate) fn add_calls(&self, calls: u64) {
        self.beats.fetch_add(2 * calls, Ordering::Relaxed);
    }

    /// Whether nobody waits for the work any more.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
    }

    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }
}

/// A caught panic is a finding, and is not printed. All others reach the earlier hook.
#[inline]
pub(crate) fn catch<T>(call: impl FnOnce() -> T) -> Result<T, Panic> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if CATCHING.get() {
                let place = info.location().map(ToString::to_string).unwrap_or_default();
                LAST_PANIC.set(Some(Panic { place, text: info.to_string().replace('\n', " ") }));
            } else {
                earlier(info);
            }
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    CATCHING.set(outer);
    let unseen = || Panic { place: String::new(), text: "panicked".to_owned() };
    result.map_err(|_| LAST_PANIC.take().unwrap_or_else(unseen))
}
