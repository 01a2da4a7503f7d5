//! The launcher's own connections: the daemon on each host calls back, before any rank starts, and
//! each rank then calls the daemon on its host.

use std::net::{IpAddr, Ipv4Addr};

use wireup_protocol::advisor::{Doubt, Stage};
use wireup_protocol::pairing::Pair;

use super::FailureKind;
use super::bench::{Bench, Setup};
use super::blame;
use super::dial::{Dial, EPHEMERAL_PORTS, Problem, holder};
use crate::model::fabric::{Fabric, HostId, Nic};

/// A daemon that does not get through at once.
pub(super) struct Trouble {
    pub(super) kind: FailureKind,
    pub(super) stage: Stage,
    /// Whether it does in the end.
    pub(super) recovers: bool,
    /// The launcher's host and the daemon's.
    pub(super) hosts: [HostId; 2],
    pub(super) guilty: Vec<Nic>,
    pub(super) cause: String,
    /// Whether a firewall stops one of its dials.
    pub(super) meets_firewall: bool,
}

/// Fails with the first daemon that is in trouble, and else gives any doubt that all get through.
pub(super) fn follow(bench: &Bench, setup: &Setup) -> Result<Option<Doubt>, Trouble> {
    let cluster = bench.cluster;
    let mut doubt = None;
    // With no host named, a job of one host runs where its launcher does.
    let is_placed = cluster.job.spans_hosts || cluster.hosts.len() == 1;
    let Some(head) = cluster.head.filter(|_| is_placed) else { return Ok(None) };
    for kernels in bench.likely_kernels() {
        let topology = bench.topology_with(kernels);
        let fabric = bench.fabric(&topology);
        for &own in cluster.hosts.iter().filter(|&&host| host != head) {
            let dial = call_back(bench, setup, &fabric, [own, head])?;
            doubt = doubt.or_else(|| Some(blame::doubt(bench, dial.doubt()?, own, &dial)));
        }
    }
    for (own, dial) in loopback_dials(bench, setup) {
        if let Some(why) = dial.why(&bench.topology, own).filter(|_| blame::is_firewall(&dial)) {
            let name = cluster.name(own);
            return Err(Trouble {
                // So many dials time out in turn that the job is silent for most of an hour or more.
                kind: if dial.error.is_some() { FailureKind::Abort } else { FailureKind::Hang },
                stage: Stage::Init,
                recovers: false,
                hosts: [head, own],
                guilty: Vec::from_iter(holder(&bench.topology, own, dial.to.ip())),
                cause: format!(
                    "A rank on {name} calls its daemon at {} {}, but {why}.",
                    dial.to.ip(),
                    blame::ports(&EPHEMERAL_PORTS, false)
                ),
                meets_firewall: true,
            });
        }
        doubt = doubt.or_else(|| Some(blame::doubt(bench, dial.doubt()?, own, &dial)));
    }
    Ok(doubt)
}

/// A rank's call to its daemon, on each host whose firewall could be in the way.
pub(super) fn loopback_dials(bench: &Bench, setup: &Setup) -> Vec<(HostId, Dial)> {
    let fabric = bench.fabric(&bench.topology);
    let calls = bench.cluster.head.is_some() && setup.plan.calls_daemon_over_loopback();
    let is_guarded = |own: &&HostId| calls && !bench.topology.machine(**own).firewall.is_empty();
    let pair = Pair::new(None, Ipv4Addr::LOCALHOST.into());
    let edges = &bench.shapes.port_edges;
    let dial = |&own| (own, Dial::to_any_of(&fabric, [own; 2], pair, &EPHEMERAL_PORTS, edges));
    bench.cluster.hosts.iter().filter(is_guarded).map(dial).collect()
}

/// The dial that gets through, if no silence comes before it.
fn call_back(
    bench: &Bench,
    setup: &Setup,
    fabric: &Fabric,
    hosts: [HostId; 2],
) -> Result<Dial, Trouble> {
    let [own, head] = hosts;
    let topology = fabric.topology;
    let mut trouble = Trouble {
        kind: FailureKind::Abort,
        stage: Stage::Launch,
        recovers: false,
        hosts: [head, own],
        guilty: Vec::new(),
        cause: String::new(),
        meets_firewall: false,
    };
    let pairs = match setup
        .plan
        .launcher_dials(&topology.machine(own).host, &topology.machine(head).host)
    {
        Ok(pairs) => pairs,
        Err(cause) => return Err(Trouble { cause, ..trouble }),
    };
    let mut failed = Vec::new();
    for pair in pairs {
        let fixed_port = setup.plan.launcher_port(pair.to);
        let ports = fixed_port.map_or(EPHEMERAL_PORTS, |port| port..=port);
        let dial = Dial::to_any_of(fabric, hosts, pair, &ports, &bench.shapes.port_edges);
        let leaves = leaves_the_site(bench, &dial);
        if dial.opens() && !leaves {
            if trouble.kind == FailureKind::Abort {
                return Ok(dial);
            }
            trouble.recovers = true;
            break;
        }
        // Another daemon is at that address, and listens on the same port only if that is fixed.
        let is_misled = matches!(dial.problem, Some(Problem::StaysHome | Problem::Elsewhere(_)));
        let is_fatal = is_misled && fixed_port.is_some();
        let is_silent = dial.error.is_none() && !is_misled;
        let why = dial.why(topology, own).filter(|_| !leaves).unwrap_or_else(|| {
            "a gateway of a private network is taken to drop what is bound for that public address".to_owned()
        });
        trouble.meets_firewall |= blame::is_firewall(&dial);
        trouble.guilty.extend(holder(topology, head, pair.to).filter(|_| is_silent || is_fatal));
        let port = if blame::is_firewall(&dial) {
            format!(" {}", blame::ports(&ports, fixed_port.is_some()))
        } else {
            String::new()
        };
        failed.push(format!("{}{port}, but {why}", pair.to));
        if is_silent {
            trouble.kind = FailureKind::Stall;
        } else if is_fatal {
            break;
        }
    }
    let name = |host| bench.cluster.name(host);
    failed.truncate(3);
    trouble.cause = format!(
        "The daemon on {} calls {} on {} back at {}.{}",
        name(own),
        bench.advisor.launcher(),
        name(head),
        failed.join("; and at "),
        if trouble.recovers {
            " It tries the next address only when that dial has timed out."
        } else {
            ""
        }
    );
    Err(trouble)
}

/// Whether a dial goes from a private address through a gateway that was not captured to the
/// public side of a host that is also on the dialler's own network. The answer would not pass that
/// gateway, so one that tracks connections drops it, and RFC 1918 has others not forward it at all.
fn leaves_the_site(bench: &Bench, dial: &Dial) -> bool {
    let is_private = |ip| matches!(ip, IpAddr::V4(ip) if ip.is_private());
    let (Some(gateway), Some(there), Some(back)) = (bench.cluster.gateway, &dial.there, &dial.back)
    else {
        return false;
    };
    is_private(there.source)
        && !is_private(dial.to.ip())
        && there.passes(gateway)
        && !back.passes(gateway)
}
