//! The programs that call `psm_ep_connect`: how long each waits, and what it makes of the result.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{AvEvent, AvKind, AvVersion, Inserted, Library, Reporting, Status, Timeout};
use crate::builtin::Settings;
use crate::text::list;

/// Settings of the `psm` protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// `PSM_CONNECT_TIMEOUT`: overrides every caller's time-out, with 0 for none.
    pub timeout: Option<Duration>,
    /// `PSM_CONNECT_CREDITS`: how many peers are asked at a time.
    pub window: u32,
    /// The kind of address vector.
    pub address_vector: AvKind,
    /// How it reports failures.
    pub reporting: Reporting,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: None,
            window: 100,
            address_vector: AvKind::Table,
            reporting: Reporting::Count,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Caller {
    Robust,
    /// Open MPI's `add_procs`: one call, no mask, and a report by error.
    OmpiMtl,
    /// ParaStation's: one peer at a time, and no time-out.
    Pscom,
    /// The example in PSM's own header, which ignores the result.
    Example,
    Libfabric(AvVersion),
}

impl Caller {
    pub(super) fn library(self) -> Library {
        if self == Self::Robust { Library::Robust } else { Library::Psm }
    }

    pub(super) fn address_vector(self) -> Option<AvVersion> {
        match self {
            Self::Robust => Some(AvVersion::Of2017),
            Self::Libfabric(version) => Some(version),
            Self::OmpiMtl | Self::Pscom | Self::Example => None,
        }
    }

    pub(super) fn timeout(self, peers: usize, settings: &Settings) -> Timeout {
        let asked = settings.psm.timeout.unwrap_or(match self {
            Self::Robust => settings.deadline,
            Self::OmpiMtl => Duration::from_secs(
                u64::from(settings.mca.number("mtl_psm_connect_timeout")).max(peers as u64 / 2),
            ),
            Self::Pscom => Duration::ZERO,
            // Its comment says 30 s, but the argument is in nanoseconds.
            Self::Example => Duration::from_nanos(30_000_000),
            Self::Libfabric(_) => Duration::from_secs(30),
        });
        if asked.is_zero() { Timeout::Never } else { Timeout::After(asked) }
    }

    /// What the caller prints about a call that failed. `slots` has each one's host and result.
    pub(super) fn report(self, slots: &[(&str, Status)], inserted: Option<&Inserted>) -> String {
        let mut by_error: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for &(host, status) in
            slots.iter().filter(|(_, status)| self == Self::OmpiMtl || !status.is_connected())
        {
            // Open MPI has no words for success or a time-out, and lists both as unknown errors.
            let unknown =
                self == Self::OmpiMtl && (status.is_connected() || status == Status::Timeout);
            let error = if unknown {
                format!("unknown connect error, code {}", status.code())
            } else {
                status.to_string()
            };
            by_error.entry(error).or_default().push(host);
        }
        let groups: Vec<String> =
            by_error.iter().map(|(error, hosts)| format!("{}: {error}", list(hosts))).collect();
        let call = match (self, inserted) {
            (Self::Libfabric(_), Some(inserted)) => describe(inserted),
            _ => "the connect failed".to_owned(),
        };
        format!("{call}. {}", groups.join("; "))
    }
}

fn describe(Inserted { returned, addresses, errors, events }: &Inserted) -> String {
    let failed = |event: &AvEvent| match event {
        AvEvent::Error { index, errno } => Some(format!("errno {errno} at {index}")),
        AvEvent::Complete { .. } => None,
    };
    let call = format!("fi_av_insert of {} returned {returned}", addresses.len());
    match errors {
        Some(errors) => format!("{call}, with the errors {}", list(errors)),
        None if events.is_empty() => call,
        None => format!("{call}, and posted {}", list(events.iter().filter_map(failed))),
    }
}
