//! The versions of Open MPI that can be asked about.

use wireup_protocol::pairing::Scheme;
use wireup_protocol::text::suggest;

use crate::scenario::error::{Result, fail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub(super) profile: &'static str,
    pub(super) scheme: Scheme,
    pub(super) label: &'static str,
}

/// Oldest first.
const ALL: [Version; 5] = [
    Version { profile: "ompi-1", scheme: Scheme::Ompi1, label: "1.x" },
    Version { profile: "ompi-2", scheme: Scheme::Ompi2, label: "2.x-3.x" },
    Version { profile: "ompi-4", scheme: Scheme::Ompi4, label: "4.1" },
    Version { profile: "ompi-5", scheme: Scheme::Ompi5Netlink, label: "5.0" },
    Version { profile: "ompi-5-weighted", scheme: Scheme::Ompi5Weighted, label: "5.0-weighted" },
];
/// From here on they have been compared with real runs.
const FIRST_CURRENT: usize = 2;

impl Version {
    /// In order, and never empty.
    pub(super) fn named(names: &[String]) -> Result<Vec<Self>> {
        let means = |name: &String, profile: &str| name.trim().eq_ignore_ascii_case(profile);
        let known = || ALL.iter().map(|version| version.profile).chain(["all"]);
        if let Some(name) = names.iter().find(|name| !known().any(|known| means(name, known))) {
            return fail(
                format!("`{name}` is not a profile of Open MPI's TCP transport"),
                suggest(name, known()),
            );
        }
        if names.is_empty() {
            return Ok(ALL[FIRST_CURRENT..].to_vec());
        }
        let asked = |version: &Self| {
            names.iter().any(|name| means(name, version.profile) || means(name, "all"))
        };
        Ok(ALL.into_iter().filter(asked).collect())
    }

    /// The current versions that a site could move on to.
    pub(super) fn upgrades(self) -> impl Iterator<Item = Self> {
        let is_newest = matches!(self.scheme, Scheme::Ompi5Netlink | Scheme::Ompi5Weighted);
        ALL.into_iter().skip(FIRST_CURRENT).filter(move |later| !is_newest && *later != self)
    }
}
