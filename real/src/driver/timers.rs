//! A node's named timers.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

pub(super) struct Timers<T> {
    /// By when they are due, and then by the order of setting.
    queue: BTreeMap<(Instant, u64), T>,
    running: BTreeMap<T, (Instant, u64)>,
    count: u64,
}

impl<T: Ord + Clone> Timers<T> {
    pub(super) fn new() -> Self {
        Self { queue: BTreeMap::new(), running: BTreeMap::new(), count: 0 }
    }

    pub(super) fn set(&mut self, timer: T, after: Duration) {
        const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        self.cancel(&timer);
        self.count += 1;
        let key = (Instant::now() + after.min(A_YEAR), self.count);
        self.queue.insert(key, timer.clone());
        self.running.insert(timer, key);
    }

    pub(super) fn cancel(&mut self, timer: &T) {
        if let Some(key) = self.running.remove(timer) {
            self.queue.remove(&key);
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|((due, _), _)| *due)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<T> {
        let timer = self.queue.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.running.remove(&timer);
        Some(timer)
    }
}
