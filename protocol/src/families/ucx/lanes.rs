//! The pairs of devices that a rank picks to reach a peer, as `ucp/wireup/select.c` does.

use std::cmp::Ordering;
use std::net::IpAddr;

use super::devices::Device;
use super::settings::Settings;
use crate::host::Host;

/// What TCP is taken to cost each side of a message, in seconds.
const OVERHEAD: f64 = 50e-6;
/// Bulk lanes are compared by the time that this many bytes take.
const BULK_BYTES: f64 = 262_144.0;

/// A device of the rank's own and one of the peer's, by their places.
pub(super) type Lane = (usize, usize);

/// The lanes to one peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Lanes {
    /// In the order in which they are dialled. The first is for small messages.
    pub(super) all: Vec<Lane>,
    /// Those for large ones.
    pub(super) bulk: Vec<Lane>,
}

/// There are none if no device reaches the peer.
pub(super) fn select(
    host: &Host,
    settings: &Settings,
    own: &[Device],
    peer: &[Device],
    same_host: bool,
) -> Lanes {
    let pairs = (0..own.len()).flat_map(|local| (0..peer.len()).map(move |remote| (local, remote)));
    let mut left: Vec<Lane> = pairs
        .filter(|&(local, remote)| reaches(host, settings, &own[local], &peer[remote], same_host))
        .collect();
    let latency = |(local, remote): Lane| (own[local].latency() + peer[remote].latency()) / 2.0;
    let bandwidths = |(local, remote): Lane| (own[local].bandwidth(), peer[remote].bandwidth());
    let least = |lane| bandwidths(lane).0.min(bandwidths(lane).1);
    let usable = |lane| least(lane) + 1e-3 * (bandwidths(lane).0 + bandwidths(lane).1);
    let priority = |(local, remote): Lane| own[local].priority + peer[remote].priority;
    // The first of equals wins.
    let best = |lanes: &[Lane], score: &dyn Fn(Lane) -> f64| {
        let beats = |a, b| compare(score(a), score(b)).then(priority(a).cmp(&priority(b))).is_gt();
        lanes.iter().copied().reduce(|best, lane| if beats(lane, best) { lane } else { best })
    };

    let promptness = |lane| 1.0 / (latency(lane) + 2.0 * OVERHEAD);
    let Some(mut small) = best(&left, &promptness) else { return Lanes::default() };
    if settings.quirks.uses_all_rails {
        let is_as_prompt = |&lane: &Lane| compare(promptness(lane), promptness(small)).is_eq();
        let equals: Vec<Lane> = left.iter().copied().filter(is_as_prompt).collect();
        small = best(&equals, &least).unwrap_or(small);
    }

    let throughput = |lane| 1.0 / (BULK_BYTES / usable(lane) + latency(lane) + OVERHEAD);
    let mut bulk = Vec::new();
    while bulk.len() < settings.most_lanes
        && let Some(lane) = best(&left, &throughput)
    {
        left.retain(|other| other.0 != lane.0 && other.1 != lane.1);
        bulk.push(lane);
    }
    if settings.quirks.uses_all_rails {
        let widest = bulk.iter().map(|&lane| least(lane)).fold(0.0, f64::max);
        bulk.retain(|&lane| least(lane) >= widest / settings.ratio);
    }
    let all =
        [small].into_iter().chain(bulk.iter().copied().filter(|&lane| lane != small)).collect();
    Lanes { all, bulk }
}

/// Scores that differ by less than a millionth are equal.
fn compare(a: f64, b: f64) -> Ordering {
    if (a - b).abs() < (a + b) * 0.5e-6 { Ordering::Equal } else { a.total_cmp(&b) }
}

fn reaches(host: &Host, settings: &Settings, own: &Device, peer: &Device, same_host: bool) -> bool {
    let (from, to) = (own.address.ip(), peer.address.ip());
    if from.is_ipv4() != to.is_ipv4() || from.is_loopback() != to.is_loopback() {
        false
    } else if to.is_loopback() {
        same_host
    } else {
        !settings.quirks.checks_routes || has_best_route(host, own.interface, to)
    }
}

/// Every table counts, the one of the host's own addresses too. Metrics and rules do not, and nor
/// does a route with several next hops, since it names no single interface.
fn has_best_route(host: &Host, interface: usize, to: IpAddr) -> bool {
    if host.holder_of(to).is_some() {
        return host.interfaces[interface].holds(to);
    }
    let covering = host.routes.iter().filter(|it| it.other_hops.is_empty() && it.to.contains(&to));
    let lengths =
        covering.filter_map(|route| Some((route.to.prefix_len(), route.interface? == interface)));
    lengths.max().is_some_and(|(_, is_own)| is_own)
}
