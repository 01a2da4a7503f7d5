//! Profiles, and finding one by name.

use crate::Carrier;
use crate::text::suggest;

/// A line of a family's table of profiles.
pub(crate) struct Row<Quirks> {
    pub(crate) protocol: &'static str,
    pub(crate) name: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) carriers: &'static [Carrier],
    pub(crate) quirks: Quirks,
}

impl<Quirks> Row<Quirks> {
    pub(crate) fn profile(&self) -> Profile {
        let Self { protocol, name, summary, carriers, quirks: _ } = *self;
        Profile { protocol, name, summary, carriers }
    }

    pub(crate) fn is(&self, profile: Profile) -> bool {
        (self.protocol, self.name) == (profile.protocol, profile.name)
    }
}

/// One way of behaving within a protocol. A profile named after other software behaves as that
/// software does, defects included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// The protocol's name.
    pub protocol: &'static str,
    /// The profile's name.
    pub name: &'static str,
    /// What it is, in a line.
    pub summary: &'static str,
    carriers: &'static [Carrier],
}

impl Profile {
    /// What its ranks send their bytes over.
    pub fn carriers(&self) -> &'static [Carrier] {
        self.carriers
    }
}

/// An unknown protocol or profile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {what} `{name}`")]
#[non_exhaustive]
pub struct UnknownName {
    /// `protocol` or `profile`.
    pub what: &'static str,
    /// The name that was given.
    pub name: String,
    /// The likely mend.
    pub help: String,
}

/// Groups profiles by protocol. A protocol that combines others comes after them.
pub(crate) fn in_listed_order(mut profiles: Vec<Profile>) -> Vec<Profile> {
    let protocols: Vec<_> = profiles.iter().map(|profile| profile.protocol).collect();
    profiles.sort_by_cached_key(|profile| {
        (profile.carriers.len() > 1, protocols.iter().position(|&own| own == profile.protocol))
    });
    profiles
}

/// Names may be in any letter case. With no profile's name, it finds the protocol's first.
pub(crate) fn find(
    all: &[Profile],
    protocol: &str,
    profile: Option<&str>,
) -> Result<Profile, UnknownName> {
    let same = |known: &str, given: &str| known.eq_ignore_ascii_case(given.trim());
    let of_protocol = || all.iter().copied().filter(|known| same(known.protocol, protocol));
    let Some(first) = of_protocol().next() else {
        let mut protocols: Vec<_> = all.iter().map(|known| known.protocol).collect();
        protocols.dedup();
        let help = suggest(protocol, protocols);
        return Err(UnknownName { what: "protocol", name: protocol.to_owned(), help });
    };
    let Some(profile) = profile else { return Ok(first) };
    of_protocol().find(|known| same(known.name, profile)).ok_or_else(|| {
        let help = suggest(profile, of_protocol().map(|known| known.name));
        UnknownName { what: "profile", name: profile.to_owned(), help }
    })
}
