mod invariants;
mod node;

use wireup_sim::{Protocol, Protocols};

pub struct Config {
    dial_up: bool,
    backlog: u32,
}

/// The table `[protocol.settings]`.
#[derive(serde::Deserialize)]
struct Settings {
    queue_length: Option<u32>,
}

pub fn protocols() -> Protocols {
    let mesh = Protocol::checkable::<node::Mesh>("mesh", |setup| {
        let settings: Settings = setup.settings()?;
        let backlog = settings.queue_length.unwrap_or(128);
        Ok(Config { dial_up: setup.profile() == "up", backlog })
    });
    Protocols::new()
        .with(mesh.profile("down", "a rank dials those below it").profile("up", "those above it"))
}
