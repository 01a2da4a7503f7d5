//! Watching a node's code from outside: it may panic, or never return.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Counts entries into nodes and returns from them, so it is odd while one is running.
#[derive(Debug, Default)]
pub(crate) struct Pulse(AtomicU64);

impl Pulse {
    /// Runs a node's code, and turns a panic into a sentence.
    #[inline]
    pub(crate) fn watch<T>(&self, call: impl FnOnce() -> T) -> Result<T, String> {
        let beats = self.0.load(Ordering::Relaxed);
        self.0.store(beats + 1, Ordering::Relaxed);
        let result = catch(call);
        self.0.store(beats + 2, Ordering::Relaxed);
        result
    }

    /// A number that stays the same for as long as one call into a node lasts.
    pub(crate) fn current_call(&self) -> Option<u64> {
        Some(self.0.load(Ordering::Relaxed)).filter(|beats| beats % 2 == 1)
    }
}

/// A caught panic is a finding, and is not printed. All others reach the earlier hook.
#[inline]
pub(crate) fn catch<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if CATCHING.get() {
                LAST_PANIC.set(Some(info.to_string().replace('\n', " ")));
            } else {
                earlier(info);
            }
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    CATCHING.set(outer);
    result.map_err(|_| LAST_PANIC.take().unwrap_or_else(|| "panicked".to_owned()))
}
