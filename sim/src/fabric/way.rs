//! What a trail does to the packets on it: delay, loss and a limit on their size.

use std::net::IpAddr;
use std::ops::Index;

use super::{Fabric, HostId, Obstacle, Trail};
use crate::clock::Micros;
use crate::dice::Dice;
use crate::scenario::faults::{Condition, Impairment};

/// IPv4 and TCP headers with time stamps.
const HEADERS: u32 = 52;
/// A reordered packet is late by up to this many times the usual trip.
const REORDER_SPREAD: Micros = 8;

/// One direction of a path, summed up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Way {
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
}

/// A [`Way`] that the fabric keeps for one epoch. A job has few, and its connections share them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WayId(u32);

impl Index<WayId> for Fabric<'_> {
    type Output = Way;

    fn index(&self, id: WayId) -> &Way {
        &self.ways[id.0 as usize]
    }
}

impl Way {
    pub(super) fn at(self, speed: u32) -> Self {
        Self { speed, ..self }
    }

    /// One trip's time, and whether the packet is lost on it.
    #[inline]
    pub(crate) fn trip(&self, dice: &mut Dice) -> (Micros, bool) {
        // Each fault has a roll of its own whether or not it is on, so it changes nothing else.
        let mut for_faults = *dice;
        dice.roll();
        let mut time = self.latency + dice.up_to(self.jitter);
        if self.loss == 0.0 && self.reorder == 0.0 {
            return (time.max(1), false);
        }
        let mut rolls = Dice::default().split(for_faults.roll());
        let lost = rolls.chance(self.loss);
        if rolls.chance(self.reorder) {
            time += rolls.up_to(REORDER_SPREAD * (self.latency + self.jitter + 1));
        }
        (time.max(1), lost)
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
    pub(crate) fn keep(&mut self, way: Way) -> WayId {
        let known = self.ways.iter().position(|known| *known == way);
        WayId(known.unwrap_or_else(|| {
            self.ways.push(way);
            self.ways.len() - 1
        }) as u32)
    }

    /// The way of a packet that meets no fault.
    pub(crate) fn clear_way(&self) -> Way {
        Way { latency: self.topology.latency, jitter: self.topology.jitter, ..Way::default() }
    }

    /// `peer_mtu` is the MTU that the other end's segment size was derived from.
    pub(crate) fn way(&self, trail: &Trail, peer_mtu: u32) -> Way {
        let mut way = self.clear_way();
        let nics = || trail.hops.iter().flat_map(|hop| [hop.from, hop.to]);
        let speed = |nic| self.topology.interface(nic).speed;
        if !trail.is_local() {
            way.speed =
                trail.hops.iter().map(|hop| speed(hop.from).min(speed(hop.to))).min().unwrap_or(0);
        }
        if let Some(Obstacle::TooLarge { limit, .. }) = self.black_hole(trail, peer_mtu) {
            way.largest_payload = limit - HEADERS;
        }
        let either = |a: f32, b: f32| a + b - a * b;
        for condition in self.conditions() {
            let Condition::Impair(on, impairment) = condition else { continue };
            if on.as_ref().map_or(!trail.is_local(), |on| nics().any(|nic| on.contains(nic))) {
                match *impairment {
                    Impairment::Loss(rate) if !self.by_chance && rate < 1.0 => {
                        way.at_risk.0 |= rate > 0.0
                    }
                    Impairment::Duplicate(rate) if !self.by_chance && rate < 1.0 => {
                        way.at_risk.1 |= rate > 0.0
                    }
                    Impairment::Loss(rate) => way.loss = either(way.loss, rate),
                    Impairment::Duplicate(rate) => way.duplicate = either(way.duplicate, rate),
                    Impairment::Reorder(rate) => way.reorder = either(way.reorder, rate),
                    Impairment::Delay(by) => way.latency += by,
                }
            }
        }
        way
    }

    /// Each end announces a segment size from the MTU of its own route to the other.
    pub(crate) fn mtu_towards(&self, host: HostId, other: IpAddr) -> u32 {
        let host = &self.topology.machine(host).host;
        let route = host.route_to(other);
        route.and_then(|route| route.interface).map_or(u32::MAX, |index| host.interfaces[index].mtu)
    }

    /// The smaller MTU of a trail's first and last interface.
    pub(crate) fn mtu_of_ends(&self, trail: &Trail) -> u32 {
        let [first, last] = trail.ends().map(|nic| self.topology.interface(nic).mtu);
        first.min(last)
    }

    /// A router that cannot send a frame on says so, and the sender adapts. A switch or a
    /// receiving interface drops it without a word.
    pub(crate) fn black_hole(&self, trail: &Trail, peer_mtu: u32) -> Option<Obstacle> {
        let mtu = |nic| self.topology.interface(nic).mtu;
        let mut frame = peer_mtu;
        for hop in trail.hops.iter().filter(|_| !trail.is_local()) {
            frame = frame.min(mtu(hop.from));
            let limit = mtu(hop.to).min(self.topology.switch_mtu.unwrap_or(u32::MAX));
            if frame > limit {
                return Some(Obstacle::TooLarge { nic: hop.from, frame, limit });
            }
        }
        None
    }
}
