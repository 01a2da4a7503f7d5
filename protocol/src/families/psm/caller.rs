//! How long a caller of `psm_ep_connect` waits, and what it makes of the result.

use std::collections::BTreeMap;
use std::time::Duration;

use super::profiles::{Report, Settings, Wait};
use super::{AvEvent, Inserted, Status, Timeout};
use crate::text::list;

pub(super) fn timeout(peers: usize, settings: &Settings) -> Timeout {
    let asked = settings.options.timeout.unwrap_or(match settings.quirks.wait {
        Wait::UntilDeadline => settings.deadline,
        Wait::ScaledFrom(usual) => {
            settings.connect_timeout.unwrap_or(usual).max(Duration::from_secs(peers as u64 / 2))
        }
        Wait::Fixed(time) => time,
        Wait::ForEver => Duration::ZERO,
    });
    if asked.is_zero() { Timeout::Never } else { Timeout::After(asked) }
}

impl Report {
    /// What the caller prints about a call that failed. `slots` has each one's host and result.
    pub(super) fn words(self, slots: &[(&str, Status)], inserted: Option<&Inserted>) -> String {
        let mut by_error: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for &(host, status) in
            slots.iter().filter(|(_, status)| self == Self::EveryHost || !status.is_connected())
        {
            // Open MPI has no words for these, and lists them as unknown errors.
            let unknown = self == Self::EveryHost
                && (status.is_connected()
                    || matches!(status, Status::Timeout | Status::InvalidPkey));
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
            (Self::Insertion, Some(inserted)) => describe(inserted),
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
