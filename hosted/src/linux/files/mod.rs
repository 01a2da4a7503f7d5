//! The programs' descriptors, and the files behind them.

mod identities;
mod placeholders;
mod poller;

pub(crate) use self::identities::Identities;
pub(crate) use self::placeholders::{Key, Object, Placeholders, Socket};
pub(crate) use self::poller::{Poller, Token};
