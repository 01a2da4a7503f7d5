//! The protocols that this command knows. They are settled once, from its flags and its `main`.

use std::sync::OnceLock;

use wireup_sim::{Change, Protocols};

static KNOWN: OnceLock<Protocols> = OnceLock::new();
static OWN_NAME: OnceLock<String> = OnceLock::new();

/// `own` is given by a binary other than `wireup`.
pub(crate) fn settle(
    own: Option<Protocols>,
    allow_exec: bool,
    command: &[String],
    changes: &[Change],
) {
    if let Some(name) = std::env::args_os().next().filter(|_| own.is_some()) {
        OWN_NAME.get_or_init(|| name.to_string_lossy().into_owned());
    }
    let protocols = wireup_hosted::hosting(own.unwrap_or_default());
    let protocols = changes.iter().cloned().fold(protocols, Protocols::with_change);
    let protocols = if command.is_empty() { protocols } else { protocols.with_command(command) };
    KNOWN.get_or_init(|| if allow_exec { protocols.allow_exec() } else { protocols });
}

pub(crate) fn known() -> &'static Protocols {
    KNOWN.get_or_init(Protocols::new)
}

/// The first word of a suggested command, which must know the same protocols.
pub(crate) fn program() -> &'static str {
    OWN_NAME.get().map_or("wireup", |name| name)
}
