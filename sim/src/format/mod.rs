//! From text to a [`Model`]: scenario files, and the captures that they name.

pub(crate) mod any_case;
pub(crate) mod budget;
pub(crate) mod capture;
pub(crate) mod changes;
pub(crate) mod chaos;
pub(crate) mod describe;
pub(crate) mod environment;
pub(crate) mod error;
pub(crate) mod fault_kinds;
pub(crate) mod faults;
pub(crate) mod file;
pub(crate) mod firewall;
pub(crate) mod hosts;
pub(crate) mod job;
pub(crate) mod logs;
pub(crate) mod mistakes;
pub(crate) mod names;
pub(crate) mod programs;
pub(crate) mod routes;
pub(crate) mod schedule;
pub(crate) mod schema;
pub(crate) mod settings;
pub(crate) mod simplify;
pub(crate) mod spec;
pub(crate) mod times;
pub(crate) mod units;
pub(crate) mod writer;

pub(crate) mod cabling;
mod limits;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use wireup_protocol::Shared;

use self::error::{Result, Under, at_most, fail};
use self::names::Names;
use self::spec::{FORMAT, NetworkSpec, PatternName, Spec, WorkloadSpec};
use self::units::Span;
use crate::model::fabric::{Network, Topology};
use crate::model::time::{Micros, Times};
use crate::model::{Engine, Model, ProtocolInfo};

const DEFAULT_LATENCY: Micros = 5;
const DEFAULT_JITTER: Micros = 5;
/// Each rank of a simulated program takes up to four processes.
const MAX_PROGRAM_RANKS: u64 = 256;

/// Checks a file that stands alone. The names serve to look up the faults that a seed draws.
pub(crate) fn compile(spec: &Spec, protocol: Arc<ProtocolInfo>) -> Result<(Model, Names)> {
    // Programs have their own workload, and the limits on one do not bind them.
    let idle;
    let spec = if spec.programs.is_empty() {
        spec
    } else {
        let workload = WorkloadSpec { pattern: Some(PatternName::Ring), ..Default::default() };
        idle = Spec { workload, ..spec.clone() };
        &idle
    };
    limits::of_job(spec, protocol.common.links_per_rail)?;
    let mut machines = hosts::machines(&spec.hosts).under("hosts")?;
    environment::give(spec, &mut machines)?;
    let names = Names::new(&machines);
    limits::of_patterns(spec, &names, &machines)?;
    cabling::plug_in(&mut machines, &names, &spec.network).under("network")?;
    let times = if spec.programs.is_empty() { spec.times.compile() } else { Times::FREE };
    let topology = Topology::new(machines, Network { times, ..network(&spec.network) });
    let size = topology.rank_hosts.len() as u32;
    if protocol.is_program {
        at_most(size.into(), MAX_PROGRAM_RANKS, "ranks for a program").under("hosts")?;
    }
    let workload = job::workload(&spec.workload, size).under("workload")?;
    if let Some(chaos) = &spec.chaos {
        chaos::check(chaos, &topology, protocol.carriers).under("chaos")?;
    }
    faults::must_reach(&spec.faults, &protocol.name, protocol.carriers).under("faults")?;
    let schedule = spec.schedule.as_ref().map(schedule::compile).transpose().under("schedule")?;
    let programs = programs::compile(spec, &names, topology.machines.len())?;
    let engine = match spec.engine {
        _ if schedule.is_some() || programs.is_some() => Engine::Fast,
        None if job::is_slow_on_turmoil(&workload, &spec.faults) => Engine::Fast,
        named => named.unwrap_or_default(),
    };
    let model = Model {
        engine,
        programs: programs.map(Arc::new),
        faults: faults::compile(&spec.faults, &topology, &names).under("faults")?.into(),
        start_skew: spec.workload.start_skew.map_or(0, Span::micros),
        given_time_limit: spec.time_limit.map(Span::micros),
        schedule: schedule.map(Arc::new),
        expect: job::expect(&spec.expect),
        ..Model::new(protocol, Arc::new(topology), Shared::new(workload))
    };
    let idle: Micros = spec.workload.phases.iter().filter_map(|it| it.idle).map(Span::micros).sum();
    if idle > 0 && idle >= model.time_limit() {
        return fail("the phases are idle until the time limit", "raise `time_limit`")
            .under("phases")
            .under("workload");
    }
    Ok((model, names))
}

pub(crate) fn network(spec: &NetworkSpec) -> Network {
    Network {
        latency: spec.latency.map_or(DEFAULT_LATENCY, Span::micros),
        jitter: spec.jitter.map_or(DEFAULT_JITTER, Span::micros),
        switch_mtu: spec.mtu,
        rp_filter: spec.rp_filter,
        times: Times::MEASURED,
    }
}

/// Reads the captures into the hosts, so that the file stands alone, and returns their paths.
pub(crate) fn import_captures(spec: &mut Spec, file: Option<&Path>) -> Result<Vec<PathBuf>> {
    limits::of_captures(&spec.hosts, folder_of(file)).under("hosts")?;
    let captures = spec
        .hosts
        .iter()
        .flat_map(|host| host.ip_addr.iter().chain(&host.ip_route).chain(&host.ruleset));
    let files = captures.map(|name| folder_of(file).join(name)).collect();
    let mut totals = hosts::Totals::default();
    for (index, host) in spec.hosts.iter_mut().enumerate() {
        let imported = capture::import(host, folder_of(file));
        imported.and_then(|()| totals.add(host)).under(index).under("hosts")?;
    }
    Ok(files)
}

/// Whether a scenario's text has a `command`, whatever else is wrong with it.
pub(crate) fn starts_program(text: &str) -> bool {
    read_spec(text, None)
        .is_ok_and(|spec| spec.protocol.command.is_some() || !spec.programs.is_empty())
}

fn folder_of(file: Option<&Path>) -> &Path {
    file.and_then(Path::parent).unwrap_or(Path::new(""))
}

pub(crate) fn read_spec(text: &str, file: Option<&Path>) -> Result<Spec> {
    limits::of_text(text)?;
    check_format(text)?;
    let table =
        toml::Deserializer::parse(text).map_err(|error| mistakes::of_syntax(&error, text))?;
    let mut spec: Spec = serde_path_to_error::deserialize(table)
        .map_err(|error| mistakes::of_shape(&error, text))?;
    limits::of_numbers(&spec)?;
    times::migrate(&mut spec);
    // Shards, recordings and shrunk files are read from other places than this file.
    let settle = |directory: &mut Option<String>| {
        let given = Path::new(".").join(folder_of(file)).join(directory.as_deref().unwrap_or("."));
        let whole = given.canonicalize().unwrap_or_else(|_| given.components().collect());
        *directory = Some(whole.to_string_lossy().into_owned());
    };
    if spec.protocol.command.is_some() {
        settle(&mut spec.protocol.directory);
    }
    if !spec.programs.is_empty() {
        settle(&mut spec.hosting.directory);
    }
    Ok(spec)
}

/// Comes first, since a later format may well have keys that this release does not know.
fn check_format(text: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format: Option<u32>,
    }
    match toml::from_str(text) {
        Ok(Versioned { format: Some(format) }) if format != FORMAT => {
            let help =
                format!("this release reads format {FORMAT}; a later format needs a later wireup");
            fail(format!("the scenario is in format {format}"), help).under("format")
        }
        _ => Ok(()),
    }
}
