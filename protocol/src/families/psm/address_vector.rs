//! libfabric's address vector, as its `psm` provider had it in three different years.
//!
//! An insert is two steps around one connect: [`AddressVector::begin`] gives the mask, and
//! [`AddressVector::finish`] takes the result.

use std::collections::BTreeSet;

use super::Status;
use crate::Rank;

/// Which `fi_av_insert` to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum AvVersion {
    /// Returns 0 or one error. Failed slots look valid, and any flag is refused.
    Of2014,
    /// Returns the number inserted and marks failed slots. Flags are ignored, and a duplicate fails.
    Of2015,
    /// Repairs duplicates, and can report errors by address or as events.
    Of2017,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Quirks {
    /// It returns 0 or one error, and failed slots look valid.
    returns_one_error: bool,
    refuses_sync_err: bool,
    ignores_flags: bool,
    /// An endpoint that PSM calls already connected is noted as known.
    takes_already_connected: bool,
    /// The copy of an address succeeds if the original did.
    repairs_duplicates: bool,
}

impl AvVersion {
    fn quirks(self) -> Quirks {
        let of_2014 = Quirks {
            returns_one_error: true,
            refuses_sync_err: true,
            ignores_flags: true,
            takes_already_connected: false,
            repairs_duplicates: false,
        };
        let of_2015 = Quirks {
            returns_one_error: false,
            refuses_sync_err: false,
            takes_already_connected: true,
            ..of_2014
        };
        match self {
            Self::Of2014 => of_2014,
            Self::Of2015 => of_2015,
            Self::Of2017 => Quirks { ignores_flags: false, repairs_duplicates: true, ..of_2015 },
        }
    }
}

/// What an inserted address is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum AvKind {
    /// `FI_AV_TABLE`: indices from 0, counted across calls.
    #[default]
    Table,
    /// `FI_AV_MAP`: opaque values.
    Map,
}

/// How failures are reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reporting {
    /// By the return value alone.
    #[default]
    Count,
    /// `FI_SYNC_ERR`: also an error number for each address.
    SyncErr,
    /// `FI_EVENT`: as events, which needs a queue to be bound.
    Event,
}

/// An insert is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AvError {
    /// `-FI_EBADFLAGS`.
    #[error("this provider takes no flags")]
    BadFlags,
    /// `-FI_ENOEQ`.
    #[error("no event queue is bound")]
    NoEventQueue,
}

/// What an insert posts to the event queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AvEvent {
    /// One address failed.
    Error {
        /// Its place in the call.
        index: usize,
        /// A positive `errno`.
        errno: i32,
    },
    /// The call has ended. It comes last, and exactly once.
    Complete {
        /// How many addresses succeeded.
        inserted: usize,
    },
}

/// An insert that waits for its connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Insertion {
    /// The endpoints.
    pub epids: Vec<Rank>,
    /// Those to connect. Connecting to one twice is fatal in PSM, so known ones are left out.
    pub mask: Vec<bool>,
    reporting: Reporting,
}

/// What an insert gives its caller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inserted {
    /// The return value: a count, 0, or a negative `errno`.
    pub returned: i64,
    /// For each slot; none is `FI_ADDR_NOTAVAIL`.
    pub addresses: Vec<Option<u64>>,
    /// With `FI_SYNC_ERR`, 0 or a negative `errno` for each slot.
    pub errors: Option<Vec<i32>>,
    /// With `FI_EVENT`.
    pub events: Vec<AvEvent>,
}

/// The addresses that an application has inserted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AddressVector {
    quirks: Quirks,
    kind: AvKind,
    has_event_queue: bool,
    /// A failed slot uses up its index too.
    table: Vec<Option<Rank>>,
    /// The endpoints that the provider has attached its context to, which it takes for connected.
    known: BTreeSet<Rank>,
}

/// Stands for the pointer that a map's address really is.
const MAP_BASE: u64 = 1 << 40;

impl AddressVector {
    /// An empty one.
    pub fn new(version: AvVersion, kind: AvKind) -> Self {
        Self {
            quirks: version.quirks(),
            kind,
            has_event_queue: false,
            table: Vec::new(),
            known: BTreeSet::new(),
        }
    }

    /// Binds the queue that [`Reporting::Event`] needs.
    pub fn bind_event_queue(&mut self) {
        self.has_event_queue = true;
    }

    /// Starts an insert.
    pub fn begin(&self, epids: Vec<Rank>, reporting: Reporting) -> Result<Insertion, AvError> {
        let reporting = match reporting {
            Reporting::SyncErr if self.quirks.refuses_sync_err => return Err(AvError::BadFlags),
            _ if self.quirks.ignores_flags => Reporting::Count,
            Reporting::Event if !self.has_event_queue => return Err(AvError::NoEventQueue),
            _ => reporting,
        };
        Ok(Insertion {
            mask: epids.iter().map(|epid| !self.known.contains(epid)).collect(),
            epids,
            reporting,
        })
    }

    /// Ends an insert with the slots of its connect. The provider's array starts as zeros, so a
    /// slot that the connect never filled reads as success.
    pub fn finish(
        &mut self,
        Insertion { epids, reporting, .. }: Insertion,
        slots: &[Option<Status>],
    ) -> Inserted {
        let mut statuses = Vec::new();
        for (index, &epid) in epids.iter().enumerate() {
            let mut status = slots.get(index).copied().flatten().unwrap_or(Status::Ok);
            if self.quirks.takes_already_connected && status.is_connected()
                || self.quirks.repairs_duplicates && self.known.contains(&epid)
            {
                status = Status::Ok;
            }
            if status == Status::Ok {
                self.known.insert(epid);
            }
            statuses.push(status);
        }
        let address = |(&epid, &status): (&Rank, &Status)| {
            let looks_valid = status == Status::Ok || self.quirks.returns_one_error;
            if self.kind == AvKind::Map {
                return looks_valid.then_some(if status.is_connected() {
                    MAP_BASE + u64::from(epid.0)
                } else {
                    0
                });
            }
            self.table.push(status.is_connected().then_some(epid));
            looks_valid.then_some(self.table.len() as u64 - 1)
        };
        let addresses = epids.iter().zip(&statuses).map(address).collect();
        let failed = || statuses.iter().enumerate().filter(|(_, status)| !status.is_connected());
        let inserted = epids.len() - failed().count();
        let events = failed()
            .map(|(index, status)| AvEvent::Error { index, errno: status.errno() })
            .chain([AvEvent::Complete { inserted }]);
        Inserted {
            returned: match reporting {
                _ if self.quirks.returns_one_error => {
                    (-Status::worst(statuses.iter().copied()).errno()).into()
                }
                Reporting::Event => 0,
                _ => inserted as i64,
            },
            addresses,
            errors: (reporting == Reporting::SyncErr)
                .then(|| statuses.iter().map(|status| -status.errno()).collect()),
            events: events.filter(|_| reporting == Reporting::Event).collect(),
        }
    }

    /// The endpoint behind an address.
    pub fn resolve(&self, address: u64) -> Option<Rank> {
        match self.kind {
            AvKind::Table => self.table.get(usize::try_from(address).ok()?).copied().flatten(),
            AvKind::Map => u32::try_from(address.checked_sub(MAP_BASE)?)
                .ok()
                .map(Rank)
                .filter(|epid| self.known.contains(epid)),
        }
    }

    /// The look-up half of look-up-or-connect: whether an endpoint can be used without a connect.
    pub fn is_known(&self, epid: Rank) -> bool {
        self.known.contains(&epid)
    }

    /// Its other half: notes that a single endpoint has been connected outside any insert.
    pub fn note_connected(&mut self, epid: Rank) {
        self.known.insert(epid);
    }

    /// Removes an endpoint, so that it can be inserted again.
    pub fn remove(&mut self, epid: Rank) {
        if self.known.remove(&epid) {
            self.table.iter_mut().for_each(|entry| _ = entry.take_if(|inserted| *inserted == epid));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::AvVersion::*;
    use super::*;

    /// Inserts ranks 1, 1 and 2, of which the copy is unreachable and rank 2 silent.
    fn insert(vector: &mut AddressVector, reporting: Reporting) -> Inserted {
        let insertion = vector.begin(vec![Rank(1), Rank(1), Rank(2)], reporting).unwrap();
        vector.finish(insertion, &[Status::Ok, Status::Unreachable, Status::Timeout].map(Some))
    }

    #[test]
    fn each_version_reports_failures_its_own_way() {
        let result = |version| {
            let inserted =
                insert(&mut AddressVector::new(version, AvKind::Table), Reporting::Count);
            (inserted.returned, inserted.addresses)
        };
        assert_eq!(result(Of2014), (-110, vec![Some(0), Some(1), Some(2)]));
        assert_eq!(result(Of2015), (1, vec![Some(0), None, None]));
        assert_eq!(result(Of2017), (2, vec![Some(0), Some(1), None]));
    }

    #[test]
    fn errors_come_by_address_or_as_events() {
        let mut vector = AddressVector::new(Of2017, AvKind::Map);
        assert_eq!(insert(&mut vector, Reporting::SyncErr).errors, Some(vec![0, 0, -110]));
        assert_eq!(vector.begin(vec![], Reporting::Event), Err(AvError::NoEventQueue));
        vector.bind_event_queue();
        let inserted = insert(&mut vector, Reporting::Event);
        assert_eq!(
            (inserted.returned, inserted.events),
            (0, vec![AvEvent::Error { index: 2, errno: 110 }, AvEvent::Complete { inserted: 2 }])
        );
        assert_eq!(vector.resolve(inserted.addresses[1].unwrap()), Some(Rank(1)));
        assert_eq!(
            AddressVector::new(Of2014, AvKind::Map).begin(vec![], Reporting::SyncErr),
            Err(AvError::BadFlags)
        );
        assert_eq!(
            insert(&mut AddressVector::new(Of2015, AvKind::Map), Reporting::SyncErr).errors,
            None
        );
    }

    #[test]
    fn a_later_batch_masks_known_peers_and_goes_on_counting() {
        let mut vector = AddressVector::new(Of2015, AvKind::Table);
        insert(&mut vector, Reporting::Count);
        let insertion = vector.begin(vec![Rank(2), Rank(1)], Reporting::Count).unwrap();
        assert_eq!(insertion.mask, [true, false]);
        assert_eq!(
            vector.finish(insertion, &[Some(Status::Ok), None]).addresses,
            [Some(3), Some(4)]
        );
        assert_eq!(
            [2, 3, 4].map(|address| vector.resolve(address)),
            [None, Some(Rank(2)), Some(Rank(1))]
        );
        vector.remove(Rank(1));
        assert_eq!(
            (vector.resolve(4), vector.begin(vec![Rank(1)], Reporting::Count).unwrap().mask),
            (None, vec![true])
        );
    }

    #[test]
    fn only_the_oldest_fails_to_note_a_peer_that_was_connected_already() {
        for (version, known) in [(Of2014, false), (Of2015, true)] {
            let mut vector = AddressVector::new(version, AvKind::Table);
            vector.finish(
                vector.begin(vec![Rank(1)], Reporting::Count).unwrap(),
                &[Some(Status::AlreadyConnected)],
            );
            assert_eq!(vector.is_known(Rank(1)), known);
        }
    }

    #[test]
    fn a_connect_that_fills_no_slot_reads_as_success() {
        let mut vector = AddressVector::new(Of2017, AvKind::Table);
        assert_eq!(
            vector.finish(vector.begin(vec![Rank(1)], Reporting::Count).unwrap(), &[]).returned,
            1
        );
    }
}
