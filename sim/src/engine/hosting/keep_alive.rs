//! The two ways in which a program has Linux give up on a silent peer: keep-alive probes on an
//! idle connection, and `TCP_USER_TIMEOUT` on one with unsent bytes.

use wireup_protocol::NetError;

use super::table::Options;
use crate::kernel::Reply;
use crate::model::time::Micros;

/// A stalled connection is looked at so often in its user time-out.
const LOOKS: u32 = 4;

/// What a connection has heard of its peer.
#[derive(Default)]
pub(super) struct Vigil {
    heard_at: Micros,
    unanswered: u32,
}

impl Vigil {
    pub(super) fn hear(&mut self, now: Micros) {
        *self = Self { heard_at: now, unanswered: 0 };
    }

    /// How long until the next probe, if there is to be one.
    pub(super) fn wait(&self, options: &Options, has_unsent: bool, now: Micros) -> Option<Micros> {
        match options.user_timeout {
            Some(timeout) if has_unsent => Some(timeout.div_ceil(LOOKS.into())),
            _ if !options.keeps_alive => None,
            _ if self.unanswered > 0 || has_unsent => Some(options.probe_interval),
            _ => Some((self.heard_at + options.idle_before_probes).saturating_sub(now)),
        }
    }

    /// Takes what a probe would meet now, and returns the error if the connection is given up.
    pub(super) fn probe(
        &mut self,
        reply: Reply,
        options: &Options,
        has_unsent: bool,
        now: Micros,
    ) -> Option<NetError> {
        let is_idle = options.keeps_alive && now >= self.heard_at + options.idle_before_probes;
        if if has_unsent { options.user_timeout.is_none() } else { !is_idle } {
            return None;
        }
        match reply {
            Reply::Ack => self.hear(now),
            Reply::Reset => return Some(NetError::Reset),
            Reply::Silence => self.unanswered += 1,
        }
        let gives_up = match options.user_timeout {
            _ if has_unsent => self.unanswered >= LOOKS,
            Some(timeout) => self.unanswered > 1 && now >= self.heard_at + timeout,
            None => self.unanswered > options.probes,
        };
        gives_up.then_some(NetError::TimedOut)
    }
}
