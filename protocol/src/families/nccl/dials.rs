//! NCCL's dials, and when it repeats one. It never tries another address.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Hello;
use super::profiles::Quirks;
use crate::endpoint::Endpoint;
use crate::family::{Timer, TimerKind};
use crate::host::Host;
use crate::{NetError, Out, Rank, Shared, StreamId};

pub(super) const RETRIES: &str = "NCCL_SOCKET_RETRY_CNT";
pub(super) const PAUSE: &str = "NCCL_SOCKET_RETRY_SLEEP_MSEC";
const REDIAL: TimerKind = TimerKind("redial");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Dial {
    pub(super) peer: Rank,
    pub(super) to: Endpoint,
    /// What it is to say.
    pub(super) hello: Hello,
    failures: u32,
}

/// The dials that have not got through.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Dials {
    host: Shared<Host>,
    quirks: Shared<Quirks>,
    open: BTreeMap<StreamId, Dial>,
    /// By the key of their timers.
    pausing: BTreeMap<u64, Dial>,
}

/// A dial that has been given up.
pub(super) type Lost = (Dial, NetError);

impl Dials {
    pub(super) fn new(host: Shared<Host>, quirks: Quirks) -> Self {
        Self { host, quirks: Shared::new(quirks), open: BTreeMap::new(), pausing: BTreeMap::new() }
    }

    pub(super) fn start(
        &mut self,
        peer: Rank,
        to: Endpoint,
        hello: Hello,
        out: &mut Out<Timer>,
    ) -> Option<Lost> {
        self.open(Dial { peer, to, hello, failures: 0 }, out)
    }

    fn open(&mut self, dial: Dial, out: &mut Out<Timer>) -> Option<Lost> {
        match dial.to.dial(&self.host, dial.peer, out) {
            Ok(stream) => {
                self.open.insert(stream, dial);
                None
            }
            Err(error) => Some((dial, error)),
        }
    }

    pub(super) fn connected(&mut self, stream: StreamId) -> Option<Dial> {
        self.open.remove(&stream)
    }

    pub(super) fn failed(
        &mut self,
        stream: StreamId,
        error: NetError,
        out: &mut Out<Timer>,
    ) -> Option<Lost> {
        out.close(stream);
        let mut dial = self.open.remove(&stream)?;
        dial.failures += 1;
        let Some(pause) = self.pause(&dial, error) else { return Some((dial, error)) };
        let key = (0..).find(|key| !self.pausing.contains_key(key)).expect("keys do not run out");
        self.pausing.insert(key, dial);
        out.mark("dialled again");
        out.set_timer(REDIAL.of(key), pause);
        None
    }

    pub(super) fn fired(&mut self, timer: Timer, out: &mut Out<Timer>) -> Option<Lost> {
        let dial = self.pausing.remove(&timer.key)?;
        self.open(dial, out)
    }

    pub(super) fn pending(&self) -> impl Iterator<Item = &Dial> {
        self.open.values().chain(self.pausing.values())
    }

    /// How long it waits before it dials again, if it does.
    fn pause(&self, dial: &Dial, error: NetError) -> Option<Duration> {
        use NetError::{HostUnreachable, Refused, TimedOut};
        let number = |name, usual: u32| {
            self.host.variable(name).and_then(|it| it.parse().ok()).unwrap_or(usual)
        };
        // Only the root's sockets block.
        let blocks = matches!(dial.hello, Hello::Next(_));
        let (tries, millis) = match error {
            Refused | TimedOut | HostUnreachable if self.quirks.redials_afresh => {
                let millis = u64::from(dial.failures) * u64::from(number(PAUSE, 100));
                (number(RETRIES, 34).saturating_add(1), millis)
            }
            Refused if blocks => (20_000, 1),
            TimedOut if blocks => (3, 1),
            _ => return None,
        };
        (dial.failures < tries).then(|| Duration::from_millis(millis.max(1)))
    }
}
