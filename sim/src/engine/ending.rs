//! The end of a run: gathering what the verdict needs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use wireup_protocol::job::{Credits, Ending, LinkEnd, RunResult};
use wireup_protocol::{Link, Node, Rank};

use super::causes::Evidence;
use super::faults::Stage;
use super::process::Process;
use super::site::Site;
use super::{World, process_of};
use crate::kernel::{Fd, Kernel, Pipe};
use crate::model::time::Micros;

/// These set the numbers of queue pairs, and of pairs that use datagrams, apart from those of streams.
const QUEUE_PAIRS: u64 = 1 << 62;
const DATAGRAMS: u64 = 1 << 63;

pub(super) fn conclude<N: Node, P: Pipe>(
    world: World<N, P>,
    elapsed: Micros,
) -> io::Result<RunResult> {
    let World { site, mut ranks, mut notes, .. } = world;
    let Site { model, mut kernel, faults, trace, .. } = site;
    let all = || (0..model.size()).map(Rank);
    if let Some(events) = ranks.livelock() {
        let busiest = all().max_by_key(|rank| ranks.processes()[rank.index()].inputs_handled);
        let detail = format!("the job was still busy after {events} events");
        ranks.violation(busiest.expect("a job has a rank"), "livelock", detail);
    }
    let is_whole = !ranks.is_cut_short() && model.stop.is_none();
    if is_whole {
        ranks.test_invariants(true);
    }
    let mut ending = Ending::default();
    ending.links_per_rail =
        N::links_per_rail(ranks.config()).unwrap_or(model.protocol.common.links_per_rail);
    ending.links.reserve(2 * kernel.tcp.connections());
    for rank in all() {
        let credits = if is_whole { ranks.audit(rank) } else { Vec::new() };
        let process = &ranks.processes()[rank.index()];
        list_links(&mut kernel, rank, process, credits.into_iter().collect(), &mut ending.links);
        let awaited = process.host().into_iter().flat_map(|host| host.awaited());
        ending.awaited.extend(awaited.map(|(peer, what)| (rank, peer, what)));
    }

    let hung = !ranks.verdict().has_failed();
    if hung {
        let is_over = |fault| faults.stage(fault) == Stage::Over;
        notes.forget_what_has_ended(is_over, |process| kernel.cx.processes.has_power(process));
    }
    let doubt = kernel.cx.fabric.doubt();
    // A large job's result takes the place of its connections.
    drop(kernel);
    let (mut verdict, processes, exchange) = ranks.into_parts();
    let hosts =
        || all().zip(&processes).filter_map(|(rank, process)| Some((rank, process.host()?)));
    hosts().for_each(|(_, host)| verdict.spend(host.spent()));
    if hosts().any(|(_, host)| host.relays()) {
        for (rank, host) in hosts() {
            ending.reached.extend(host.reached().map(|(peer, how)| (rank, peer, how)));
        }
    }
    let evidence = Evidence {
        notes: &notes,
        processes: &processes,
        exchange: &exchange,
        faults: &faults,
        topology: &model.topology,
        hung,
    };
    let mut result = verdict.conclude(ending, |rank, peer| evidence.explain(rank, peer));
    result.faults = faults.reports();
    result.doubt = doubt;
    result.set_elapsed(elapsed * 1000);
    result.trace_hash = trace.finish()?;
    Ok(result)
}

/// A link that no packet can cross is left out, though its ends may not have noticed yet.
fn list_links<N: Node, P: Pipe>(
    kernel: &mut Kernel<P>,
    rank: Rank,
    process: &Process<N>,
    credits: BTreeMap<Link, Credits>,
    links: &mut Vec<LinkEnd>,
) {
    let Kernel { cx, tcp, rdma, datagrams } = kernel;
    let own = process_of(rank);
    for (link, peer, transport) in process.host().into_iter().flat_map(|host| host.links()) {
        let (info, table) = match link {
            Link::Stream(stream) => (tcp.inspect(cx, tcp.socket(own, Fd(stream.0))), 0),
            Link::QueuePair(qp) => (rdma.inspect(cx, rdma.socket(own, Fd(qp.0))), QUEUE_PAIRS),
            _ => unreachable!("a host lists only connections"),
        };
        if let Some(info) = info {
            let mut end = LinkEnd::new(
                table | u64::from(info.connection),
                rank,
                peer,
                transport,
                info.address,
            );
            end.interface =
                cx.fabric.topology.holder_on(info.host, info.address).map_or(0, |nic| nic.index);
            end.at_rest = info.at_rest;
            end.credits = credits.get(&link).copied();
            links.push(end);
        }
    }
    let mut listed = BTreeSet::new();
    for (fd, socket) in process.client.datagram_sockets() {
        for (&to, &(peer, transport)) in &socket.links {
            if datagrams.reaches(cx, (own, fd), to) && listed.insert(peer) {
                let pair =
                    DATAGRAMS | u64::from(rank.min(peer).0) << 31 | u64::from(rank.max(peer).0);
                links.push(LinkEnd::new(pair, rank, peer, transport, socket.address.ip));
            }
        }
    }
}
