//! The lists that choose components, as `mca_base_component_find.c` reads them.

use super::is_5;
use super::values::key;
use crate::advisor::{Doubt, Finding, Job, Stage, Values};
use crate::families::ompi::pairing::Scheme;
use crate::job::Outcome;
use crate::text::{list, suggest};

/// The transports that reach other hosts without TCP. A build may lack them.
const OTHER_NETWORKS: [&str; 6] = ["openib", "ofi", "uct", "usnic", "ugni", "portals4"];

/// The components of a framework in a version's source. Not every build has them all.
fn known(framework: &str, scheme: Scheme) -> Vec<&'static str> {
    let (always, own): (&[_], &[_]) = match (framework, scheme) {
        (key::BTL, _) => (
            &["self", "tcp", "vader", "smcuda", "usnic", "ugni", "portals4"],
            match scheme {
                Scheme::Ompi1 | Scheme::Ompi2 => &["sm", "openib", "scif"],
                Scheme::Ompi4 => &["openib", "ofi", "uct"],
                _ => &["sm", "ofi", "uct"],
            },
        ),
        _ if is_5(scheme) => (&["ob1", "cm", "ucx", "v", "monitoring"], &[]),
        _ => (&["ob1", "cm", "ucx", "v", "monitoring"], &["yalla", "bfo", "crcpw"]),
    };
    [always, own].concat()
}

/// A value such as `tcp,self` or `^openib`.
struct Choice<'a> {
    leaves_out: bool,
    names: Vec<&'a str>,
}

impl<'a> Choice<'a> {
    fn of(values: &'a Values, framework: &str) -> Self {
        let text = values.get(framework).map_or("", String::as_str);
        let names = text.trim_start_matches('^').split(',').filter(|name| !name.is_empty());
        Self { leaves_out: text.is_empty() || text.starts_with('^'), names: names.collect() }
    }

    fn allows(&self, name: &str) -> bool {
        self.names.contains(&name) != self.leaves_out
    }

    fn asked_for(&self) -> impl Iterator<Item = &'a str> {
        self.names.iter().copied().filter(|_| !self.leaves_out)
    }

    /// Why Open MPI refuses the list, if it does.
    fn refusal(&self, framework: &str, scheme: Scheme) -> Option<String> {
        if self.names.iter().any(|name| name.contains('^')) {
            return Some(format!(
                "In {framework}, `^` may only lead the list, and then applies to all of it."
            ));
        }
        let known = known(framework, scheme);
        let name = self.asked_for().find(|name| !known.contains(name))?;
        let why = match name {
            "sm" => "before 5.0, shared memory is called vader.".to_owned(),
            "openib" => "5.0 has dropped it.".to_owned(),
            _ => format!("it may be misspelt ({}).", suggest(name, known)),
        };
        let name = name.escape_debug();
        Some(format!(
            "Open MPI ends the job, because {framework} asks for the component `{name}`, which it does not have: {why}"
        ))
    }
}

pub(super) fn shares_memory(scheme: Scheme, values: &Values) -> bool {
    let btl = Choice::of(values, key::BTL);
    match scheme {
        Scheme::Ompi4 => btl.allows("vader"),
        // They are two names of one component.
        _ if is_5(scheme) && btl.leaves_out => btl.allows("vader") && btl.allows("sm"),
        _ => btl.allows("vader") || btl.allows("sm"),
    }
}

/// The one component that `pml` asks for, if that is not ob1.
pub(super) fn other_pml(values: &Values) -> Option<(&str, Vec<Finding>)> {
    let pml = Choice::of(values, key::PML);
    let name = pml.asked_for().next().filter(|&name| pml.names.len() == 1 && name != "ob1")?;
    let is_lifted = |what: &str| values.keys().any(|key| key.ends_with(&format!("_{name}_{what}")));
    let caveat = (!is_lifted("tls") || !is_lifted("devices")).then(|| {
        Finding::Caveat(format!(
            "Where a host has no RDMA device, Open MPI 4.1 and 5.0 refuse pml {name} unless they are given --mca pml_{name}_tls any --mca pml_{name}_devices any. The btl_tcp parameters have no effect under it; --mca pml ob1 goes back to them."
        ))
    });
    Some((name, Vec::from_iter(caveat)))
}

pub(super) fn allows_tcp(values: &Values) -> bool {
    Choice::of(values, key::BTL).allows("tcp")
}

/// The scheme that 5.0 pairs interfaces by, once `reachable` has had its say.
pub(super) fn pairing(scheme: Scheme, values: &Values) -> Scheme {
    let reachable = Choice::of(values, key::REACHABLE);
    match (reachable.allows("netlink"), reachable.allows("weighted")) {
        (true, false) if is_5(scheme) => Scheme::Ompi5Netlink,
        (false, true) if is_5(scheme) => Scheme::Ompi5Weighted,
        _ => scheme,
    }
}

pub(super) fn needs_tcp(scheme: Scheme, values: &Values, job: &Job) -> bool {
    job.spans_hosts || (job.ranks_per_host > 1 && !shares_memory(scheme, values))
}

pub(super) fn findings(scheme: Scheme, values: &Values, job: &Job) -> Vec<Finding> {
    let fails = |stage, outcome, cause| vec![Finding::Failure { stage, outcome, cause }];
    let doubt = |reason, command: &str| {
        vec![Finding::Doubt(Doubt { reason, command: command.to_owned(), cuts_both_ways: true })]
    };
    let (pml, btl) = (Choice::of(values, key::PML), Choice::of(values, key::BTL));
    if let Some(why) = pml.refusal(key::PML, scheme) {
        return fails(Stage::Init, Outcome::Error, why);
    } else if !pml.allows("ob1") {
        let reason = format!(
            "With pml set to {}, Open MPI does not use the TCP transport that is simulated here, and the btl_tcp parameters have no effect.",
            values[key::PML]
        );
        return doubt(reason, "mpirun --mca pml_base_verbose 10 -np 2 ./app");
    } else if let Some(why) = btl.refusal(key::BTL, scheme) {
        return fails(Stage::Init, Outcome::Error, why);
    } else if !btl.allows("self") {
        let cause =
            format!("btl is {}, which lacks self, so no rank can reach itself.", values[key::BTL]);
        return fails(Stage::Init, Outcome::Unreachable, cause);
    }
    let others = list(btl.asked_for().filter(|name| OTHER_NETWORKS.contains(name)));
    if !btl.allows("tcp") && needs_tcp(scheme, values, job) {
        let lacks = format!("btl is {}, which leaves out tcp", values[key::BTL]);
        return if others.is_empty() && !(btl.leaves_out && job.has_rdma) {
            fails(
                Stage::Messages,
                Outcome::Unreachable,
                format!("{lacks}, so nothing reaches the other ranks."),
            )
        } else {
            doubt(
                format!("{lacks}, so the job rests on a transport that is not simulated here."),
                "ibv_devinfo",
            )
        };
    }
    let mut findings = Vec::new();
    if !others.is_empty() {
        findings.push(Finding::Caveat(format!(
            "btl asks for {others}, and Open MPI aborts if it was built without; `ompi_info` lists its components."
        )));
    }
    if let Some(mtl) = Choice::of(values, key::MTL).asked_for().next().filter(|_| pml.allows("cm"))
    {
        findings.push(Finding::Caveat(format!(
            "With mtl set to {mtl}, Open MPI may use that in place of the TCP transport; --mca pml ob1 rules it out."
        )));
    } else if pml.leaves_out || pml.names.len() > 1 {
        let text = "Open MPI picks ob1 over TCP, and no other library such as libfabric; --mca pml ob1 makes sure.";
        findings.push(Finding::Assumption(text.to_owned()));
    }
    findings
}

/// Mends the lists so that they choose ob1 over TCP, and keeps what else they ask for.
pub(super) fn repair(scheme: Scheme, values: &mut Values, job: &Job) {
    let pml = Choice::of(values, key::PML);
    if pml.refusal(key::PML, scheme).is_some() || !pml.allows("ob1") {
        values.insert(key::PML.to_owned(), "ob1".to_owned());
    }
    let btl = Choice::of(values, key::BTL);
    let lacks_tcp = !btl.allows("tcp") && needs_tcp(scheme, values, job);
    if btl.refusal(key::BTL, scheme).is_none() && btl.allows("self") && !lacks_tcp {
        return;
    }
    let bare = btl.names.iter().map(|name| name.trim_matches('^'));
    let text = if btl.leaves_out {
        let names: Vec<&str> = bare.filter(|name| !["tcp", "self"].contains(name)).collect();
        if names.is_empty() { "tcp,self,vader".to_owned() } else { format!("^{}", names.join(",")) }
    } else {
        let known = known(key::BTL, scheme);
        let meant = |name: &str| match name {
            "sm" if scheme == Scheme::Ompi4 => Some("vader"),
            _ => known
                .iter()
                .copied()
                .find(|known| strsim::osa_distance(name, known) <= usize::from(name.len() > 3)),
        };
        let asked = btl.asked_for().filter(|name| !name.contains('^'));
        let mut names = Vec::new();
        for name in asked.filter_map(meant).chain(["tcp", "self"]) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        names.join(",")
    };
    values.insert(key::BTL.to_owned(), text);
}
