//! The clear-to-send handshake at one end.
//!
//! ```text
//! one receive posted ─┬─ established: post the rest; send CTS unless an iWARP responder ─┐
//!                     │                                   the peer's CTS: send ours if not yet sent ─► connected
//!                     └─ the peer's CTS: only note it ── established: post the rest, send CTS ─► connected
//! ```

use crate::host::RdmaKind;

/// What to do now, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Post all receives. Until now there was only the one for the peer's CTS.
    pub post_receives: bool,
    /// Send the CTS.
    pub send_cts: bool,
    /// Data may be sent from now on.
    pub connected: bool,
}

/// One end's progress. Exactly one receive must be posted before connecting or accepting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handshake {
    may_speak_first: bool,
    established: bool,
    received: bool,
}

impl Handshake {
    /// On iWARP the end that accepted may send nothing until it has received something.
    pub fn new(fabric: RdmaKind, initiator: bool) -> Self {
        Self {
            may_speak_first: initiator || fabric != RdmaKind::Iwarp,
            established: false,
            received: false,
        }
    }

    /// The connection manager says that the connection is established.
    pub fn established(&mut self) -> Step {
        if std::mem::replace(&mut self.established, true) {
            return Step::default();
        }
        Step {
            post_receives: true,
            send_cts: self.may_speak_first || self.received,
            connected: self.received,
        }
    }

    /// The peer's CTS has arrived.
    pub fn cts_received(&mut self) -> Step {
        if std::mem::replace(&mut self.received, true) || !self.established {
            return Step::default();
        }
        Step { post_receives: false, send_cts: !self.may_speak_first, connected: true }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(fabric: RdmaKind, initiator: bool, cts_first: bool) -> [String; 2] {
        let mut handshake = Handshake::new(fabric, initiator);
        [cts_first, !cts_first].map(|is_cts| {
            let step = if is_cts { handshake.cts_received() } else { handshake.established() };
            let parts = [
                (step.post_receives, "post "),
                (step.send_cts, "send "),
                (step.connected, "connect"),
            ];
            parts.iter().filter(|(done, _)| *done).map(|(_, name)| *name).collect()
        })
    }

    #[test]
    fn only_an_iwarp_responder_waits_to_be_spoken_to() {
        assert_eq!(steps(RdmaKind::Infiniband, false, false), ["post send ", "connect"]);
        assert_eq!(steps(RdmaKind::Iwarp, true, false), ["post send ", "connect"]);
        assert_eq!(steps(RdmaKind::Iwarp, false, false), ["post ", "send connect"]);
    }

    #[test]
    fn an_early_cts_is_only_noted() {
        for fabric in [RdmaKind::Roce, RdmaKind::Iwarp] {
            assert_eq!(steps(fabric, false, true), ["", "post send connect"]);
        }
    }
}
