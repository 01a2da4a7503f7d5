//! Every dial of a job, followed through the fabric.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use wireup_protocol::advisor::{Call, Doubt, Layout, Stack, Stage, Version};

use super::seats::Seats;
use crate::explain::Pick;
use crate::explain::blame::{self, is_firewall};
use crate::explain::classes::place_of;
use crate::explain::dial::{Dial, EPHEMERAL_PORTS, Problem, holder};
use crate::explain::ground::{Ground, Kernels};
use crate::explain::notes::Notes;
use crate::explain::survey::MOST_CLASSES;
use crate::model::fabric::{Fabric, Nic, Obstacle};

pub(super) struct Trace {
    pub(super) layout: Layout,
    /// What fails earlier comes first.
    pub(super) troubles: Vec<Trouble>,
    /// A rule that is not understood, and that a dial meets.
    pub(super) doubt: Option<Doubt>,
    /// The addresses that other hosts dial.
    dialled: BTreeSet<IpAddr>,
    has_tried_all: bool,
}

pub(super) struct Trouble {
    /// The dialler's place and its peer's.
    pub(super) hosts: [usize; 2],
    pub(super) kernels: Kernels,
    pub(super) stage: Stage,
    pub(super) cause: String,
    pub(super) guilty: Option<Nic>,
    /// Whether the dialler is told nothing.
    pub(super) is_silent: bool,
    /// If a firewall stops it, the port, and all that it may go to.
    pub(super) closed: Option<(u16, RangeInclusive<u16>)>,
}

struct Tracer<'a> {
    ground: &'a Ground<'a>,
    seats: &'a Seats,
    fabric: Fabric<'a>,
    kernels: Kernels,
}

impl Trace {
    /// It stops at `most` troubles.
    pub(super) fn new(
        ground: &Ground,
        stack: &dyn Stack,
        version: Version,
        seats: &Seats,
        most: usize,
    ) -> Self {
        let layout = stack.layout(&version, &seats.hosts, &ground.cluster.job);
        let mut trace = Self {
            layout,
            troubles: Vec::new(),
            doubt: None,
            dialled: BTreeSet::new(),
            has_tried_all: true,
        };
        for kernels in ground.likely_kernels() {
            let topology = ground.topology_with(kernels);
            let tracer = Tracer { ground, seats, fabric: ground.fabric(&topology), kernels };
            if trace.troubles.is_empty() {
                trace.meet(&tracer, most);
            }
            if trace.troubles.is_empty() {
                trace.sit(&tracer, most);
            }
            if trace.troubles.is_empty() {
                trace.connect(&tracer, stack, most);
            }
        }
        trace
    }

    fn meet(&mut self, tracer: &Tracer, most: usize) {
        for own in 0..tracer.seats.hosts.len() {
            let trouble = match self.layout.rendezvous[own].clone() {
                Err(cause) => Some(tracer.trouble([own, 0], Stage::Rendezvous, cause)),
                Ok(calls) => {
                    let mut failed = Vec::new();
                    let works = calls.iter().any(|call| {
                        let trouble = self.follow(tracer, [own, 0], call, Stage::Rendezvous);
                        trouble.map(|it| failed.push(it)).is_none()
                    });
                    // An address that is refused at once costs nothing if a later one works.
                    failed.into_iter().find(|trouble| !works || trouble.is_silent)
                }
            };
            self.troubles.extend(trouble);
            if self.troubles.len() >= most {
                return;
            }
        }
    }

    fn sit(&mut self, tracer: &Tracer, most: usize) {
        let failures = self
            .layout
            .seats
            .iter()
            .enumerate()
            .filter_map(|(at, seat)| Some((at, seat.as_ref().err()?)));
        let trouble =
            |(at, why): (usize, &String)| tracer.trouble([at, 0], Stage::Init, why.clone());
        self.troubles.extend(failures.take(most).map(trouble));
    }

    fn connect(&mut self, tracer: &Tracer, stack: &dyn Stack, most: usize) {
        let (all, classes) = self.representatives(tracer, stack);
        self.has_tried_all = classes <= MOST_CLASSES;
        let met = &all[..if self.has_tried_all { all.len() } else { 2 }];
        let pairs = all.iter().flat_map(|&own| {
            met.iter()
                .filter(move |&&peer| peer < own)
                .flat_map(move |&peer| [[own, peer], [peer, own]])
        });
        for hosts @ [own, peer] in pairs.chain(all.iter().map(|&own| [own; 2])) {
            match (self.layout.calls)(own, peer) {
                Err(cause) => {
                    let [ours, theirs] = hosts.map(|at| self.why(at));
                    self.troubles.push(tracer.trouble(
                        hosts,
                        Stage::Init,
                        format!("{cause} {ours} {theirs}"),
                    ));
                }
                Ok(calls) => {
                    for call in &calls {
                        let trouble = self.follow(tracer, hosts, call, Stage::Init);
                        self.troubles.extend(trouble);
                    }
                }
            }
            if self.troubles.len() >= most {
                return;
            }
        }
    }

    /// The hosts that stand for all, in order, and how many classes there are. Who dials whom may
    /// turn on whose address is the higher, so each class gives its lowest and its highest.
    fn representatives(&self, tracer: &Tracer, stack: &dyn Stack) -> (Vec<usize>, usize) {
        let mut classes: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (at, (host, seat)) in
            tracer.seats.hosts.iter().zip(self.layout.seats.iter().flatten()).enumerate()
        {
            let place = |&(interface, ip): &(usize, IpAddr)| {
                let nth = host.interfaces[interface].nets().position(|net| net.addr() == ip);
                let is_scoped = wireup_protocol::host::is_link_local(ip);
                (
                    place_of(host, interface),
                    nth,
                    ip.is_loopback(),
                    is_scoped.then(|| host.index_of(interface)),
                )
            };
            let places: Vec<_> = seat.addresses.iter().map(place).collect();
            let own: Vec<_> =
                host.env.iter().filter(|(name, _)| name.starts_with(stack.prefix())).collect();
            let class = (at == 0, tracer.ground.shapes.of(tracer.seats.ids[at]), places, own);
            classes.entry(class).or_default().insert((seat.addresses.first().map(|it| it.1), at));
        }
        let ends = classes.values().flat_map(|class| class.first().into_iter().chain(class.last()));
        (Vec::from_iter(ends.map(|&(_, at)| at).collect::<BTreeSet<_>>()), classes.len())
    }

    fn why(&self, host: usize) -> &str {
        self.layout.seats[host].as_ref().map_or("", |seat| &seat.why)
    }

    fn follow(
        &mut self,
        tracer: &Tracer,
        hosts: [usize; 2],
        call: &Call,
        stage: Stage,
    ) -> Option<Trouble> {
        let dial = tracer.dial(hosts, call);
        let [own, peer] = hosts.map(|at| tracer.seats.ids[at]);
        if self.doubt.is_none() {
            self.doubt = dial.doubt().map(|rule| blame::doubt(tracer.ground, rule, own, &dial));
        }
        self.dialled.extend((own != peer).then_some(call.pair.to));
        let (topology, ip) = (tracer.fabric.topology, call.pair.to);
        let why = dial.why(topology, own)?;
        let [dialler, first] = [own, peer].map(|host| &topology.machine(host).host.name);
        let held = holder(topology, peer, ip).filter(|_| !ip.is_loopback());
        let ports = call.ports.clone().unwrap_or(EPHEMERAL_PORTS);
        let target = match held {
            Some(nic) if is_firewall(&dial) => format!(
                "{ip} ({}) {}",
                topology.name(nic),
                blame::ports(&ports, call.ports.is_some())
            ),
            Some(nic) => format!("{ip} ({})", topology.name(nic)),
            None => format!("{ip} (meant for {first})"),
        };
        let reason = if stage == Stage::Rendezvous { "" } else { self.why(hosts[1]) };
        let cause = format!("{dialler} dials {target} {}, but {why}. {reason}", call.purpose);
        let is_misled = matches!(dial.problem, Some(Problem::StaysHome | Problem::Elsewhere(_)));
        let stage = if matches!(dial.problem, Some(Problem::BlackHole(_))) {
            Stage::Messages
        } else {
            stage
        };
        Some(Trouble {
            guilty: match dial.obstacle() {
                Some(Obstacle::Firewall { nic, .. }) => Some(nic),
                _ => held,
            },
            is_silent: dial.error.is_none() && !is_misled,
            closed: is_firewall(&dial).then(|| (dial.to.port(), ports)),
            ..tracer.trouble(hosts, stage, cause)
        })
    }

    /// What keeps it from being the whole truth.
    pub(super) fn doubts(&self, notes: &Notes) -> impl Iterator<Item = Doubt> + use<> {
        let doubt = |reason, command: &str| Doubt {
            reason,
            command: command.to_owned(),
            cuts_both_ways: false,
        };
        let guest = self.dialled.iter().find_map(|ip| notes.guests.get(ip));
        let guest = guest.map(|(what, command)| {
            doubt(format!("{what}. The captures do not show whether the hosts share one."), command)
        });
        let too_many = (!self.has_tried_all).then(|| {
            let reason = format!("The hosts are of over {MOST_CLASSES} kinds, which are too many to try each with every other. Explain a part of them at a time.");
            doubt(reason, "wireup real cluster.toml")
        });
        self.doubt.clone().into_iter().chain(guest).chain(too_many)
    }

    /// The dials between two hosts, as they are shown.
    pub(super) fn picks(&self, ground: &Ground, seats: &Seats, [a, b]: [usize; 2]) -> Vec<Pick> {
        let topology = &*ground.topology;
        let tracer =
            Tracer { ground, seats, fabric: ground.fabric(topology), kernels: Kernels::default() };
        let are_seated = [a, b].iter().all(|&at| self.layout.seats[at].is_ok());
        let directions =
            [[a, b], [b, a]].into_iter().take(usize::from(are_seated) << usize::from(a != b));
        let calls = directions.flat_map(|hosts| {
            (self.layout.calls)(hosts[0], hosts[1]).into_iter().flatten().map(move |it| (hosts, it))
        });
        let pick = |(hosts, call): ([usize; 2], Call)| {
            let dial = tracer.dial(hosts, &call);
            let [own, peer] = hosts.map(|at| seats.ids[at]);
            let name = |host, ip: Option<IpAddr>| {
                let nic = ip.and_then(|ip| holder(topology, host, ip));
                nic.map_or(topology.machine(host).host.name.clone(), |nic| topology.name(nic))
            };
            let problem = dial.why(topology, own);
            Pick {
                from: name(own, dial.source),
                from_addr: dial.source,
                to: name(peer, Some(call.pair.to)),
                to_addr: call.pair.to,
                carried_by: dial
                    .there
                    .as_ref()
                    .filter(|it| !it.is_local())
                    .map(|path| path.ends().map(|it| topology.name(it))),
                problem_in_brief: dial
                    .obstacle()
                    .map(|it| it.in_brief(topology))
                    .or(problem.clone()),
                problem,
            }
        };
        calls.map(pick).collect()
    }
}

impl Tracer<'_> {
    fn dial(&self, hosts: [usize; 2], call: &Call) -> Dial {
        let ports = call.ports.clone().unwrap_or(EPHEMERAL_PORTS);
        let hosts = hosts.map(|at| self.seats.ids[at]);
        Dial::to_any_of(&self.fabric, hosts, call.pair, &ports, &self.ground.shapes.port_edges)
    }

    fn trouble(&self, hosts: [usize; 2], stage: Stage, cause: String) -> Trouble {
        let cause = cause.trim_end().to_owned();
        Trouble {
            hosts,
            kernels: self.kernels,
            stage,
            cause,
            guilty: None,
            is_silent: false,
            closed: None,
        }
    }
}
