//! What a version of Open MPI does with some parameters.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::values::{self, filter, key};
use super::{SCHEMES, VERSIONS, components, is_5, launcher};
use crate::Shared;
use crate::advisor::{
    Doubt, Endpoints, Finding, Item, Job, Off, Plan, Problem, Stage, Values, Version,
};
use crate::families::ompi::mca::{self, Mca};
use crate::families::ompi::pairing::{Modules, Scheme, TurnedOff};
use crate::host::{Host, Interface, is_link_local};
use crate::job::Outcome;
use crate::pairing::{Pair, Published};

/// Open MPI passes `listen` the `SOMAXCONN` of the C headers that it was built with.
const BACKLOGS: RangeInclusive<u32> = 128..=4096;

pub(super) struct TcpPlan {
    scheme: Scheme,
    job: Job,
    values: Values,
    for_ranks: Values,
    mca: Mca,
    included: Vec<Item>,
    excluded: Vec<Item>,
    findings: Vec<Finding>,
}

impl TcpPlan {
    pub(super) fn new(version: &Version, values: &Values, job: &Job) -> Result<Self, Problem> {
        let scheme = components::pairing(super::scheme(version), values);
        let mut for_ranks = Values::new();
        for key in values.keys() {
            for_ranks.extend(values::for_ranks(values, key)?.map(|value| (key.clone(), value)));
        }
        if !components::allows_tcp(values) {
            for_ranks.insert(key::BTL.to_owned(), "self".to_owned());
        }
        let mut mca = Mca::default();
        for (key, value) in &for_ranks {
            mca.set(key, value).expect("each value has been checked");
        }
        let mut findings = Vec::from_iter(launcher::findings(values).filter(|_| job.is_launched));
        findings.extend(components::findings(scheme, values, job));
        if components::needs_tcp(scheme, values, job) && values::ranks_lack_ports(values, job) {
            let ranks = job.ranks_per_host;
            findings.push(Finding::Failure {
                stage: Stage::Messages,
                outcome: Outcome::Unreachable,
                cause: format!(
                    "Each rank listens on a port of its own, and {} = {} leaves too few for {ranks} on a host. A rank that finds none turns TCP off.",
                    key::PORT_RANGE,
                    values[key::PORT_RANGE].trim()
                ),
            });
        }
        if values::ipv6_ports_differ(values, job) {
            findings.push(Finding::Doubt(Doubt {
                reason: format!(
                    "Over IPv6 the ranks take other ports than over IPv4, which is not modelled. Give {} and {} the values of their IPv4 twins.",
                    key::PORT_MIN_V6,
                    key::PORT_RANGE_V6
                ),
                command: "mpirun -n 2 --map-by node --mca btl_base_verbose 30 ./app".to_owned(),
                cuts_both_ways: false,
            }));
        }
        for key in [key::INCLUDE, key::EXCLUDE, key::OOB_INCLUDE, key::OOB_EXCLUDE] {
            findings.extend(filter(values, key).filter_map(Result::err).map(|item| {
                let item = item.escape_debug();
                Finding::Warning(format!(
                    "Open MPI skips `{item}` in {key}, which is neither a name nor an IPv4 subnet"
                ))
            }));
        }
        if job.has_ipv6 && values.get(key::DISABLE_FAMILY).is_none_or(|family| family != "6") {
            findings.push(Finding::Caveat(format!(
                "This is for an Open MPI that was configured with --enable-ipv6, which `ompi_info` shows. One built without ignores IPv6 addresses, as with --mca {} 6.",
                key::DISABLE_FAMILY
            )));
        }
        let [included, excluded] =
            [key::INCLUDE, key::EXCLUDE].map(|key| filter(values, key).flatten().collect());
        Ok(Self {
            scheme,
            job: *job,
            values: values.clone(),
            for_ranks,
            mca,
            included,
            excluded,
            findings,
        })
    }

    /// An interface that the exclude list takes away by accident, and a sentence on how.
    fn swept_away(&self, host: &Host) -> Option<(usize, String)> {
        let usable = |interface: &Interface| {
            interface.nets().any(|net| !net.addr().is_loopback() && !is_link_local(net.addr()))
        };
        let mut interfaces = host.interfaces.iter().enumerate().filter(|(_, it)| usable(it));
        interfaces.find_map(|(index, interface)| {
            let name = &interface.name;
            let is_prefix =
                |item: &&Item| matches!(item, Item::Name(it) if name.starts_with(it) && name != it);
            let loopback = interface.nets().map(|net| net.addr()).find(|ip| ip.is_loopback());
            let why = match (self.excluded.iter().find(is_prefix), loopback) {
                (Some(item), _) => {
                    format!("An excluded name is a prefix, so {item} takes {name} with it.")
                }
                (None, Some(ip)) if !self.values.contains_key(key::EXCLUDE) => format!(
                    "The default {}, 127.0.0.1/8, takes all of {name}, because that holds {ip}.",
                    key::EXCLUDE
                ),
                _ => return None,
            };
            Some((index, why))
        })
    }
}

impl Plan for TcpPlan {
    fn findings(&self) -> &[Finding] {
        &self.findings
    }

    fn profile(&self) -> &'static str {
        VERSIONS[SCHEMES.iter().position(|&it| it == self.scheme).expect("a listed scheme")].profile
    }

    fn settings(&self, port: Option<u16>) -> (&'static str, Values) {
        let mut values = self.for_ranks.clone();
        values.extend(port.map(|port| (key::PORT_MIN.to_owned(), port.to_string())));
        (mca::TABLE.name, values)
    }

    fn included(&self) -> &[Item] {
        &self.included
    }

    fn excluded(&self) -> &[Item] {
        &self.excluded
    }

    fn shares_memory(&self) -> bool {
        components::shares_memory(self.scheme, &self.values)
    }

    fn ports(&self, ranks: u32) -> Option<RangeInclusive<u16>> {
        let (first, last) = values::rank_ports(&self.values, &self.job, ranks)?.into_inner();
        Some(first as u16..=u16::try_from(last).unwrap_or(u16::MAX))
    }

    fn backlog(&self) -> RangeInclusive<u32> {
        BACKLOGS
    }

    fn endpoints(&self, host: &Shared<Host>) -> Result<Box<dyn Endpoints>, Off> {
        match Modules::new(self.scheme, host, &self.mca) {
            Ok(modules) => Ok(Box::new(TcpEndpoints { scheme: self.scheme, modules })),
            Err(why) => {
                let cause = format!("On {}, Open MPI turns TCP off, because {why}.", host.name);
                Err(match self.swept_away(host).filter(|_| why == TurnedOff::NoInterface) {
                    Some((index, how)) => {
                        Off { cause: format!("{cause} {how}"), guilty: Some(index) }
                    }
                    None => Off { cause, guilty: None },
                })
            }
        }
    }

    fn checks_source(&self) -> bool {
        true
    }

    fn launcher_port(&self, address: IpAddr) -> Option<u16> {
        launcher::port(&self.values, address.is_ipv6())
    }

    /// PMIx does so since 4.0, in `ptl_tcp_component.c`. Earlier ones may use a Unix socket.
    fn calls_daemon_over_loopback(&self) -> bool {
        self.scheme == Scheme::Ompi4 || super::is_5(self.scheme)
    }

    fn launcher_dials(&self, own: &Host, head: &Host) -> Result<Vec<Pair>, String> {
        launcher::dials(self.scheme, &self.values, &self.mca, [own, head])
    }

    fn why_used(&self, interface: &Interface) -> Option<String> {
        let matches_all = |item: &&Item| matches!(item, Item::Subnet(it) if it.prefix_len() == 32);
        if let Some(item) = self.included.iter().find(matches_all) {
            return Some(format!(
                "In {}, a /32 such as {item} matches every interface.",
                key::INCLUDE
            ));
        }
        (interface.name == "lo" && self.values.contains_key(key::EXCLUDE)).then(|| {
            format!("Setting {} replaces the default list, which holds loopback.", key::EXCLUDE)
        })
    }

    fn why_refused(&self, interface: &Interface) -> Option<String> {
        let addresses = interface.nets().filter(|net| net.addr().is_ipv4()).count();
        (addresses > 1 && !is_5(self.scheme)).then(|| {
            "Open MPI before 5.0 dials from an interface's first address, and expects its last."
                .to_owned()
        })
    }

    fn why_pairs_must_agree(&self) -> &'static str {
        "Open MPI closes a second connection with one address, and does not try again."
    }
}

struct TcpEndpoints {
    scheme: Scheme,
    modules: Modules,
}

impl Endpoints for TcpEndpoints {
    fn published(&self) -> &[Published] {
        self.modules.published()
    }

    fn picks(&self, peer: &[Published], same_host: bool, peer_is_lower: bool) -> Vec<Pair> {
        let pairs = self.modules.pair(peer, same_host, peer_is_lower);
        let mut pairs: Vec<Pair> = pairs.into_iter().flatten().collect();
        pairs.dedup();
        pairs
    }

    fn why_no_pick(&self, peer: &[Published]) -> &'static str {
        let is_matched =
            |own: &Published| peer.iter().any(|it| it.ip.is_ipv4() == own.ip.is_ipv4());
        match self.scheme {
            _ if is_5(self.scheme) && !self.published().iter().any(is_matched) => {
                "5.0 takes one address of each interface, IPv6 first, and the families differ"
            }
            Scheme::Ompi5Netlink if self.modules.has_truncated_index() => {
                "5.0 keeps 16 bits of an interface's index, and so finds no route that leaves by it"
            }
            Scheme::Ompi5Netlink => {
                "no route to the peer's addresses leaves by an interface in use"
            }
            Scheme::Ompi5Weighted => "it never pairs a public address with a private one",
            _ => "they have no address family in common",
        }
    }

    fn why_filter_is_ignored(&self) -> Option<String> {
        // An item that one host lacks is harmless while another matches.
        self.modules.warnings().first().filter(|_| !self.modules.is_included()).cloned()
    }
}
