//! What a family of built-in protocols provides.

mod profile;
mod timer;

use std::fmt::Debug;
use std::hash::Hash;
use std::ops::Deref;

pub use self::profile::{Profile, UnknownName};
pub(crate) use self::profile::{Row, find, in_listed_order};
pub use self::timer::Timer;
pub(crate) use self::timer::TimerKind;
use crate::advisor::{Advisor, Stack};
use crate::settings::{Common, SettingError, Table, Value};
use crate::{Node, Shared};

/// The node of a family. It is a [`Node`] like any user's, with profiles and settings.
pub(crate) trait Family:
    Node<Config = Shared<Config<Self::Quirks, Self::Options>>, Timer = Timer>
    + Clone
    + Debug
    + Eq
    + Hash
{
    /// How its profiles differ. The node asks about a quirk, never about a profile or a version.
    type Quirks: Copy + 'static;
    /// Its own settings.
    type Options: Clone + Debug + Default;

    /// The first of each protocol is that protocol's default, unless an earlier family has one.
    const PROFILES: &[Row<Self::Quirks>];
    /// The table in which a scenario gives its settings.
    const TABLE: Option<Table> = None;
    /// What `wireup explain` knows of its software.
    const ADVISOR: Option<&dyn Advisor> = None;
    /// The same for software that is set through environment variables.
    const STACK: Option<&dyn Stack> = None;
    /// A simulation takes more than this for each pair of sender and receiver, in every pattern and
    /// under every profile. A job that cannot have so much is refused.
    const LEAST_BYTES_PER_PAIR: u64 = 600;

    /// Takes one entry of that table, and translates it into `common` if others can use it too.
    fn set(
        _: &mut Self::Options,
        _: &mut Common,
        key: &str,
        value: Value,
    ) -> Result<(), SettingError> {
        Err(SettingError::unlisted(key, value))
    }

    /// Brings its own settings in line with a change to the common ones.
    fn follow(_: &mut Self::Options, _: &Common) {}
}

/// What a family's node starts with. The common settings read as its own fields.
#[derive(Debug)]
pub(crate) struct Config<Quirks, Options> {
    pub(crate) quirks: Quirks,
    pub(crate) options: Shared<Options>,
    pub(crate) common: Shared<Common>,
}

impl<Quirks, Options> Deref for Config<Quirks, Options> {
    type Target = Common;

    fn deref(&self) -> &Common {
        &self.common
    }
}
