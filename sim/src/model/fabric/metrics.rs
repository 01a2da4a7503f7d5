//! What a path does to the packets on it: delay, loss and a limit on their size.

use std::ops::Index;

use wireup_protocol::host::Routed;

use super::{Fabric, HostId, Obstacle, Packet, Path};
use crate::dice::Dice;
use crate::model::faults::{Condition, Impairment, Nics};
use crate::model::time::Micros;

/// IPv4 and TCP headers with time stamps.
const HEADERS: u32 = 52;

/// One direction of a path, summed up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PathMetrics {
    latency: Micros,
    jitter: Micros,
    /// In Mb/s; 0 within a host, where there is no limit.
    speed: u32,
    /// Longer payloads vanish, if this is not 0.
    largest_payload: u32,
    loss: f32,
    reorder: f32,
    duplicate: f32,
    /// Where nothing is left to chance, whether a fault could lose a packet, and repeat one.
    at_risk: (bool, bool),
    /// What befalls every packet. A search tries each mishap, so there all that are possible count.
    certain: Mishaps,
}

/// What faults did to a packet on one trip.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Mishaps {
    pub(crate) lost: bool,
    pub(crate) duplicated: bool,
    pub(crate) reordered: bool,
    pub(crate) delayed: bool,
}

impl Mishaps {
    pub(crate) const LOST: Self =
        Self { lost: true, duplicated: false, reordered: false, delayed: false };
    pub(crate) const DUPLICATED: Self = Self { lost: false, duplicated: true, ..Self::LOST };
}

/// Names [`PathMetrics`] that the fabric keeps for one epoch. A job has few, and its connections share them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MetricsId(u32);

impl Index<MetricsId> for Fabric<'_> {
    type Output = PathMetrics;

    fn index(&self, id: MetricsId) -> &PathMetrics {
        &self.metrics[id.0 as usize]
    }
}

impl PathMetrics {
    pub(super) fn at(self, speed: u32) -> Self {
        Self { speed, ..self }
    }

    /// One trip's time, and what befalls the packet on it.
    #[inline]
    pub(crate) fn trip(&self, dice: &mut Dice) -> (Micros, Mishaps) {
        // Each fault has a roll of its own whether or not it is on, so it changes nothing else.
        let mut for_faults = *dice;
        dice.roll();
        let mut time = self.latency + dice.up_to(self.jitter);
        if self.loss == 0.0 && self.reorder == 0.0 {
            return (time.max(1), self.certain);
        }
        let mut rolls = Dice::default().split(for_faults.roll());
        let mut mishaps = Mishaps { lost: rolls.chance(self.loss), ..self.certain };
        if rolls.chance(self.reorder) {
            mishaps.reordered = true;
            time += rolls.up_to(Impairment::REORDER_SPREAD * (self.latency + self.jitter + 1));
        }
        (time.max(1), mishaps)
    }

    pub(crate) fn may_lose(&self) -> bool {
        self.at_risk.0
    }

    pub(crate) fn may_duplicate(&self) -> bool {
        self.at_risk.1
    }

    pub(crate) fn duplicates(&self, dice: Dice) -> bool {
        self.duplicate > 0.0 && dice.split(1).chance(self.duplicate)
    }

    pub(crate) fn time_to_send(&self, len: usize) -> Micros {
        let (bits, speed) = (len as u64 * 8, u64::from(self.speed));
        // Most packets take no whole microsecond, and a division is slow.
        if bits < speed { 0 } else { bits.checked_div(speed).unwrap_or(0) }
    }

    pub(crate) fn swallows(&self, len: usize) -> bool {
        self.largest_payload != 0 && len > self.largest_payload as usize
    }
}

impl Fabric<'_> {
    #[inline]
    pub(crate) fn keep(&mut self, metrics: PathMetrics) -> MetricsId {
        let known = self.metrics.iter().position(|known| *known == metrics);
        MetricsId(known.unwrap_or_else(|| {
            self.metrics.push(metrics);
            self.metrics.len() - 1
        }) as u32)
    }

    /// Those of a path that meets no fault.
    pub(crate) fn base_metrics(&self) -> PathMetrics {
        PathMetrics {
            latency: self.topology.network.latency,
            jitter: self.topology.network.jitter,
            ..PathMetrics::default()
        }
    }

    /// `peer_mtu` is the MTU that the other end's segment size was derived from.
    pub(crate) fn metrics(&self, path: &Path, peer_mtu: u32) -> PathMetrics {
        let mut metrics = self.base_metrics();
        let nics = || path.hops.iter().flat_map(|hop| [hop.from, hop.to]);
        let speed = |nic| self.topology.interface(nic).speed;
        if !path.is_local() {
            metrics.speed =
                path.hops.iter().map(|hop| speed(hop.from).min(speed(hop.to))).min().unwrap_or(0);
        }
        if let Some(Obstacle::TooLarge { limit, .. }) = self.black_hole(path, peer_mtu) {
            metrics.largest_payload = limit - HEADERS;
        }
        self.impair(&mut metrics, |on| {
            on.map_or(!path.is_local(), |on| nics().any(|nic| on.contains(nic)))
        });
        metrics
    }

    /// Adds the faults that slow, lose or repeat packets. `meets` is given each one's interfaces.
    pub(super) fn impair(&self, metrics: &mut PathMetrics, meets: impl Fn(Option<&Nics>) -> bool) {
        let either = |a: f32, b: f32| a + b - a * b;
        for condition in self.conditions() {
            let Condition::Impair(on, impairment) = condition else { continue };
            if meets(on.as_ref()) {
                metrics.certain.delayed |= matches!(impairment, Impairment::Delay(_));
                metrics.certain.duplicated |= !self.by_chance;
                metrics.certain.reordered |= !self.by_chance;
                match *impairment {
                    Impairment::Loss(rate) if !self.by_chance && rate < 1.0 => {
                        metrics.at_risk.0 |= rate > 0.0
                    }
                    Impairment::Duplicate(rate) if !self.by_chance && rate < 1.0 => {
                        metrics.at_risk.1 |= rate > 0.0
                    }
                    Impairment::Loss(rate) => metrics.loss = either(metrics.loss, rate),
                    Impairment::Duplicate(rate) => {
                        metrics.duplicate = either(metrics.duplicate, rate)
                    }
                    Impairment::Reorder(rate) => metrics.reorder = either(metrics.reorder, rate),
                    Impairment::Delay(by) => metrics.latency += by,
                }
            }
        }
    }

    /// Each end announces a segment size from the MTU of its own route to the other.
    /// This is that of `host` for a packet that it would send.
    pub(crate) fn route_mtu(&self, host: HostId, packet: &Packet) -> u32 {
        let host = &self.topology.machine(host).host;
        match host.route(&packet.query()) {
            Ok(Routed::Out { route, hop }) => {
                route.mtu.unwrap_or(host.interfaces[hop.interface].mtu)
            }
            Ok(Routed::Local) | Err(_) => u32::MAX,
        }
    }

    /// The smaller MTU of a path's first and last interface.
    pub(crate) fn mtu_of_ends(&self, path: &Path) -> u32 {
        let [first, last] = path.ends().map(|nic| self.topology.interface(nic).mtu);
        first.min(last)
    }

    /// A router that cannot send a frame on says so, and the sender adapts. A switch or a
    /// receiving interface drops it without a word.
    pub(crate) fn black_hole(&self, path: &Path, peer_mtu: u32) -> Option<Obstacle> {
        let mtu = |nic| self.topology.interface(nic).mtu;
        let mut frame = peer_mtu;
        for hop in path.hops.iter().filter(|_| !path.is_local()) {
            frame = frame.min(mtu(hop.from));
            let limit = mtu(hop.to).min(self.topology.network.switch_mtu.unwrap_or(u32::MAX));
            if frame > limit {
                return Some(Obstacle::TooLarge { nic: hop.from, frame, limit });
            }
        }
        None
    }
}
