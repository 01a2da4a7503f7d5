//! The job's hosts, each with the variables that its ranks get and the names that they resolve.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use wireup_protocol::Shared;
use wireup_protocol::advisor::{Doubt, Edit, Stack};
use wireup_protocol::host::{Env, Host, NameTable, Names};
use wireup_protocol::text::some_of;

use crate::explain::cluster::{Cluster, addresses};
use crate::explain::input::Input;
use crate::explain::notes::{Notes, quoted};
use crate::explain::{Question, Setting};
use crate::format::capture::{Captured, read_hosts};
use crate::format::error::Result;
use crate::model::fabric::{HostId, Limits, Machine, Topology};

/// Beyond this, hosts that differ in a variable would bury the rest.
const MOST_VALUES_TOLD: usize = 8;

#[derive(Clone)]
pub(super) struct Seats {
    /// That of rank 0 is first.
    pub(super) ids: Vec<HostId>,
    pub(super) hosts: Vec<Shared<Host>>,
    pub(super) settings: Vec<Setting>,
    pub(super) doubts: Vec<Doubt>,
    /// The doubt that holds while a host goes by its own name, if that was not captured.
    pub(super) guess: Option<Doubt>,
}

impl Seats {
    pub(super) fn new(
        stack: &dyn Stack,
        question: &Question,
        input: &Input,
        cluster: &Cluster,
        notes: &mut Notes,
    ) -> Result<Self> {
        let mut ids = cluster.hosts.clone();
        ids.sort_unstable();
        let by_name: BTreeMap<&str, &Captured> =
            input.captured.iter().map(|it| (&*it.capture.host, it)).collect();
        // A host that is made up is like the only one that was captured.
        let captured = |id| by_name.get(cluster.name(id)).copied().or(input.captured.first());
        let mut seats =
            Self { ids, hosts: Vec::new(), settings: Vec::new(), doubts: Vec::new(), guess: None };
        let mut values: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
        for &id in &seats.ids {
            let mut host = Host::clone(&cluster.machine(id).host);
            let given = variables(stack, question, input, cluster, captured(id), &host);
            for (name, (value, source)) in &given {
                values
                    .entry(name.clone())
                    .or_default()
                    .entry(value.clone())
                    .or_insert_with(|| source.clone());
            }
            host.env =
                Shared::new(given.into_iter().map(|(name, (value, _))| (name, value)).collect());
            if let Some(own) = by_name.get(&*host.name) {
                let hostname = own.identity.hostname.as_ref().or(own.capture.hostname.as_ref());
                host.hostname = hostname.filter(|&it| *it != host.name).cloned();
            }
            seats.hosts.push(Shared::new(host));
        }
        // Each host's number among the others is no setting that anyone would look for.
        for (key, values) in values.into_iter().filter(|(key, _)| !key.ends_with("RANK")) {
            let told = values.into_iter().take(MOST_VALUES_TOLD);
            seats.settings.extend(told.map(|(value, source)| Setting {
                key: key.clone(),
                value,
                source,
            }));
        }
        if cluster.written.is_none() {
            let captured: Vec<&Captured> =
                seats.ids.iter().filter_map(|&id| captured(id)).collect();
            seats.resolve(stack, &captured, notes)?;
            let first = stack.first_host(&seats.hosts).unwrap_or(0);
            seats.ids[..=first].rotate_right(1);
            seats.hosts[..=first].rotate_right(1);
            notes.assume(format!("Rank 0 is on {}.", seats.hosts[0].name));
        }
        Ok(seats)
    }

    /// Gives each host the answers for the names that its ranks look up. `captured` is in their order.
    fn resolve(
        &mut self,
        stack: &dyn Stack,
        captured: &[&Captured],
        notes: &mut Notes,
    ) -> Result<()> {
        let mut usual = Names::of_hosts(self.hosts.iter().map(|host| &**host));
        for (name, found) in captured.iter().flat_map(|it| &it.capture.names) {
            let outer: Vec<IpAddr> = found.iter().copied().filter(|ip| !ip.is_loopback()).collect();
            usual.extend((!outer.is_empty()).then(|| (name.clone(), outer)));
        }
        let mut file: Option<(&PathBuf, NameTable)> = None;
        let (mut guessed, mut unknown, mut assumed) =
            (Vec::new(), BTreeMap::new(), BTreeSet::new());
        let original = self.hosts[0].clone();
        for (host, Captured { capture, identity, .. }) in
            self.hosts.iter_mut().zip(captured.iter().copied())
        {
            let needed: BTreeSet<String> =
                stack.names(host).iter().map(|name| name.to_lowercase()).collect();
            let path = identity.hosts_file.as_ref().filter(|_| !needed.is_empty());
            if let Some(path) =
                path.filter(|&path| file.as_ref().is_none_or(|(read, _)| *read != path))
            {
                file = Some((path, read_hosts(path)?));
            }
            let listed = |name: &String| {
                let in_file = path
                    .and(file.as_ref())
                    .map(|(_, table)| table.get(name).cloned().unwrap_or_default());
                capture.names.get(name).cloned().or(in_file)
            };
            let own_name = host.own_name().to_lowercase();
            let mut table = NameTable::new();
            for name in needed {
                let known = if capture.host != host.name && name == own_name {
                    listed(&original.own_name().to_lowercase())
                        .map(|found| counterparts(&found, &original, host))
                } else {
                    listed(&name)
                };
                if known.as_ref().is_some_and(Vec::is_empty) && !capture.names.contains_key(&name) {
                    notes.assume("A name that a host's /etc/hosts lacks is not in DNS either; `wireup collect` asks the real resolver.");
                }
                match (&known, usual.contains_key(&name)) {
                    (Some(_), _) => {}
                    (None, true) if name == own_name => guessed.push(host.name.clone()),
                    (None, true) => assumed.extend((name != "localhost").then(|| name.clone())),
                    (None, false) => {
                        _ = unknown.entry(name.clone()).or_insert_with(|| host.name.clone())
                    }
                }
                let found = known.or_else(|| usual.get(&name).cloned()).unwrap_or_default();
                table.insert(name, found);
            }
            host.make_mut().names.own = Shared::new(table);
        }
        if !assumed.is_empty() {
            notes.assume(format!(
                "On the other hosts, {} resolves to that host's own address.",
                some_of(assumed)
            ));
        }
        let doubt = |reason, host: &str, name: &str| Doubt {
            reason,
            command: format!("ssh {} 'getent ahosts {name}'", quoted(host)),
            cuts_both_ways: true,
        };
        self.guess = guessed.first().map(|first| {
            let reason = format!("The captures do not show what its own name resolves to on {}. Use `wireup collect`, or save each /etc/hosts as HOST.hosts.", some_of(&guessed));
            doubt(reason, first, "$(hostname)")
        });
        self.doubts.extend(unknown.first_key_value().map(|(name, host)| {
            let plain: String =
                name.chars().filter(|c| c.is_alphanumeric() || "-_.".contains(*c)).collect();
            doubt(format!("The captures do not show what {name} resolves to."), host, &plain)
        }));
        Ok(())
    }

    /// Whether some host's fate turns on what its own name resolves to. Rank 0 reaches its own
    /// server at any address of its own.
    pub(super) fn needs_own_name(&self, stack: &dyn Stack) -> bool {
        let goes_by_it = |host: &Shared<Host>| {
            stack.names(host).iter().any(|name| name.eq_ignore_ascii_case(host.own_name()))
        };
        self.hosts.iter().skip(usize::from(self.hosts.len() > 1)).any(goes_by_it)
    }

    /// A job on one of the hosts.
    pub(super) fn only(&self, at: usize) -> Self {
        let Self { settings, doubts, guess, .. } = self;
        Self {
            ids: vec![self.ids[at]],
            hosts: vec![self.hosts[at].clone()],
            settings: settings.clone(),
            doubts: doubts.clone(),
            guess: guess.clone(),
        }
    }

    /// The hosts that an edit would change.
    pub(super) fn changed_by(&self, edit: &Edit) -> impl Iterator<Item = usize> {
        (0..self.hosts.len()).filter(move |&at| match (edit, &self.hosts[at]) {
            (Edit::Set(name, values), host) => host.variable(name) != Some(&values[at]),
            (Edit::Unset(name), host) => host.variable(name).is_some(),
            (Edit::OwnName(ips), host) => host.resolve(host.own_name()) != [ips[at]],
        })
    }

    pub(super) fn edited(&self, edits: &[&Edit]) -> Self {
        let mut seats = self.clone();
        for &edit in edits {
            for at in self.changed_by(edit) {
                let host = seats.hosts[at].make_mut();
                match edit {
                    Edit::Set(name, values) => {
                        _ = host.env.make_mut().insert((*name).to_owned(), values[at].clone())
                    }
                    Edit::Unset(name) => _ = host.env.make_mut().remove(*name),
                    Edit::OwnName(ips) => {
                        let name = host.own_name().to_lowercase();
                        host.names.own.make_mut().insert(name, vec![ips[at]]);
                    }
                }
            }
        }
        seats
    }

    /// Those that have one value on every host.
    pub(super) fn common_variables(&self) -> Env {
        let mut common = Env::clone(&self.hosts[0].env);
        common
            .retain(|name, value| self.hosts.iter().all(|host| host.variable(name) == Some(value)));
        common
    }

    /// `whole` with ranks on the `chosen` hosts alone, which are in rising order. Hosts that take no
    /// part are left out unless they forward, or all are to be kept.
    pub(super) fn network(
        &self,
        whole: &Topology,
        chosen: &[usize],
        ranks: impl Fn(HostId) -> u32,
        keeps_all: bool,
    ) -> Topology {
        let seated: BTreeMap<HostId, usize> = chosen.iter().map(|&at| (self.ids[at], at)).collect();
        let mut machines: Vec<(usize, Machine)> = Vec::new();
        for (id, machine) in (0..).map(HostId).zip(&whole.machines) {
            let mut machine = Machine { ranks: 0, ..machine.clone() };
            if let Some(seat) = seated.get(&id).map(|&at| &self.hosts[at]) {
                let host = machine.host.make_mut();
                (host.env, host.names, host.hostname) =
                    (seat.env.clone(), seat.names.clone(), seat.hostname.clone());
                machine.ranks = ranks(id);
            }
            if keeps_all || machine.ranks > 0 || machine.forwards {
                machines.push((usize::from(id != self.ids[0]), machine));
            }
        }
        // Ranks go by the machines' order. A scenario's faults do too, and there rank 0 never moves.
        if !self.ids.is_sorted() {
            machines.sort_by_key(|(place, _)| *place);
        }
        Topology::new(machines.into_iter().map(|(_, machine)| machine).collect(), whole.network)
    }
}

/// Limits bind only in a job of the full size.
pub(super) fn without_limits(mut topology: Topology) -> Arc<Topology> {
    topology.machines.iter_mut().for_each(|machine| machine.limits = Limits::default());
    Arc::new(topology)
}

/// The addresses of `twin` that stand where these do on `original`.
fn counterparts(found: &[IpAddr], original: &Host, twin: &Host) -> Vec<IpAddr> {
    let counterpart = |&ip: &IpAddr| {
        addresses(original).zip(addresses(twin)).find(|it| it.0 == ip).map_or(ip, |it| it.1)
    };
    found.iter().map(counterpart).collect()
}

/// Those that the stack reads, each with its value and where that is from.
fn variables(
    stack: &dyn Stack,
    question: &Question,
    input: &Input,
    cluster: &Cluster,
    captured: Option<&Captured>,
    host: &Host,
) -> BTreeMap<String, (String, String)> {
    let mut all = BTreeMap::new();
    let mut add = |given: &mut dyn Iterator<Item = (&String, &String)>, source: &dyn ToString| {
        for (name, value) in given.filter(|(name, _)| stack.variables().contains(&name.as_str())) {
            all.insert(name.clone(), (value.clone(), source.to_string()));
        }
    };
    fn pairs(list: &[(String, String)]) -> impl Iterator<Item = (&String, &String)> {
        list.iter().map(|(name, value)| (name, value))
    }
    if let Some((path, _)) = &cluster.written {
        add(&mut host.env.iter(), &path.display());
    }
    if let Some(Captured { capture, identity, .. }) = captured {
        add(&mut pairs(&question.environment), &"the environment");
        add(&mut capture.env.iter(), &format!("the capture of {}", capture.host));
        identity.env_files.iter().for_each(|(path, env)| add(&mut env.iter(), &path.display()));
    }
    add(&mut pairs(&input.read_command.environment), &"the command");
    add(&mut pairs(&question.env), &"--env");
    all
}
