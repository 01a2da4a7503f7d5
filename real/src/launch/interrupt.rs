//! Waiting for the flag that a signal sets.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(super) const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(super) async fn until_set(flag: &AtomicBool, look_every: Duration) {
    while !flag.load(Ordering::Relaxed) {
        tokio::time::sleep(look_every).await;
    }
}

/// None if the flag is set first.
pub(super) async fn unless_set<T>(flag: &AtomicBool, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        result = work => Some(result),
        () = until_set(flag, LOOK_EVERY) => None,
    }
}
