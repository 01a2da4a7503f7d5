//! What a run costs: what each rank spends, and the sum for the job.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::QpId;
use crate::text::duration;

/// The cost that is a time: until the workload was done, in a job that connected.
pub const CONNECT_NS: &str = "connect_ns";

/// The costs that wireup counts itself. `docs/guides/costs.md` says what each is.
pub const COSTS: [&str; 7] =
    ["dials", "lookups", "bytes", "descriptors", "queue_pairs", "posted_bytes", CONNECT_NS];

/// An amount of the cost of this name, for a person.
pub fn amount(cost: &str, value: u64) -> String {
    if cost == CONNECT_NS { duration(Duration::from_nanos(value)) } else { value.to_string() }
}

/// What some ranks have spent: the sum of the first three, and of the others the peak on any one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    pub(super) dials: u64,
    pub(super) lookups: u64,
    pub(super) bytes: u64,
    descriptors: u32,
    queue_pairs: u32,
    posted_bytes: u64,
}

/// What the whole job has spent.
#[derive(Clone, Debug, Default)]
pub(super) struct Bill {
    spent: Spent,
    own: BTreeMap<Cow<'static, str>, u64>,
}

impl Bill {
    pub(super) fn add(&mut self, other: Spent) {
        let Spent { dials, lookups, bytes, descriptors, queue_pairs, posted_bytes } = self.spent;
        self.spent = Spent {
            dials: dials.saturating_add(other.dials),
            lookups: lookups.saturating_add(other.lookups),
            bytes: bytes.saturating_add(other.bytes),
            descriptors: descriptors.max(other.descriptors),
            queue_pairs: queue_pairs.max(other.queue_pairs),
            posted_bytes: posted_bytes.max(other.posted_bytes),
        };
    }

    pub(super) fn count(&mut self, name: Cow<'static, str>, by: u64) {
        let sum = self.own.entry(name).or_default();
        *sum = sum.saturating_add(by);
    }

    /// All but the time, which only the driver knows.
    pub(super) fn by_name(&self) -> BTreeMap<String, u64> {
        let Spent { dials, lookups, bytes, descriptors, queue_pairs, posted_bytes } = self.spent;
        let values = [dials, lookups, bytes, descriptors.into(), queue_pairs.into(), posted_bytes];
        let own = self.own.iter().map(|(name, &sum)| (&**name, sum));
        COSTS.into_iter().zip(values).chain(own).map(|(name, it)| (name.to_owned(), it)).collect()
    }
}

/// Counts for one incarnation of a rank.
#[derive(Clone, Default)]
pub(super) struct Meter {
    pub(super) spent: Spent,
    descriptors: u32,
    posted_bytes: u64,
    /// The receives that each queue pair has, oldest first, as runs of (count, size).
    queue_pairs: BTreeMap<QpId, SmallVec<[(u32, u32); 2]>>,
}

/// What has been spent changes nothing that is to come.
impl Hash for Meter {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Meter {
    #[inline]
    pub(super) fn opened(&mut self) {
        self.descriptors += 1;
        self.spent.descriptors = self.spent.descriptors.max(self.descriptors);
    }

    #[inline]
    pub(super) fn closed(&mut self) {
        self.descriptors = self.descriptors.saturating_sub(1);
    }

    #[inline]
    pub(super) fn sent(&mut self, bytes: &[u8]) {
        self.spent.bytes += bytes.len() as u64;
    }

    /// A request has no queue pair until it is accepted or given receives.
    pub(super) fn posted(&mut self, qp: QpId, count: u32, size: u32) {
        let runs = self.queue_pairs.entry(qp).or_default();
        match runs.last_mut() {
            _ if count == 0 => {}
            Some((earlier, same)) if *same == size => *earlier += count,
            _ => runs.push((count, size)),
        }
        self.posted_bytes += u64::from(count) * u64::from(size);
        self.spent.posted_bytes = self.spent.posted_bytes.max(self.posted_bytes);
        self.spent.queue_pairs = self.spent.queue_pairs.max(self.queue_pairs.len() as u32);
    }

    pub(super) fn received(&mut self, qp: QpId) {
        let Some(runs) = self.queue_pairs.get_mut(&qp) else { return };
        let Some((count, size)) = runs.first_mut() else { return };
        self.posted_bytes -= u64::from(*size);
        *count -= 1;
        if *count == 0 {
            runs.remove(0);
        }
    }

    pub(super) fn destroyed(&mut self, qp: QpId) {
        for (count, size) in self.queue_pairs.remove(&qp).unwrap_or_default() {
            self.posted_bytes -= u64::from(count) * u64::from(size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_completion_frees_the_oldest_buffer_and_closing_frees_the_rest() {
        let mut meter = Meter::default();
        meter.posted(QpId(0), 1, 10);
        meter.posted(QpId(0), 2, 1000);
        meter.received(QpId(0));
        meter.posted(QpId(2), 1, 100);
        meter.destroyed(QpId(0));
        meter.posted(QpId(4), 1, 500);
        assert_eq!((meter.spent.posted_bytes, meter.spent.queue_pairs), (2100, 2));
        assert_eq!(meter.posted_bytes, 600);
    }
}
