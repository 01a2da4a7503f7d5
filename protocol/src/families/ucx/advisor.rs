//! What `wireup explain` knows of UCX.

use super::devices::{self, Device};
use super::profiles::{PROFILES, Quirks};
use super::settings::{self, BRIDGES, DEVICES, FAMILIES, PORTS, Settings, TRANSPORTS};
use super::{lanes, log};
use crate::Shared;
use crate::advisor::{
    Call, Doubt, Edit, Finding, Job, Layout, LogPatterns, Seat, Software, Stack, Trial, Version,
    Wanted, launchers,
};
use crate::host::{DeviceKind, Host, Interface};
use crate::pairing::Pair;
use crate::text::some_of;

const VERSIONS: [Version; 2] = [
    Version {
        protocol: "tcp",
        profile: "ucx-1.13",
        label: "1.13",
        is_default: true,
        upgrades: &[],
    },
    Version { protocol: "tcp", profile: "ucx", label: "1.22", is_default: true, upgrades: &[] },
];

/// Rank 0 builds the program against the UCX that `ucx_info` belongs to.
const SCRIPT: &str = r#"
prefix=$(dirname "$(command -v ucx_info)")/..
if [ "$3" = 0 ]; then
  printf %s "$1" | cc -x c - -o wireup-built -I"$prefix/include" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lucp -lucs || exit "$2"
  mv wireup-built wireup-trial
fi
until [ -e wireup-trial ]; do sleep 1; done
exec ./wireup-trial "$3" "$4"
"#;

pub(super) struct UcxAdvisor;

impl Software for UcxAdvisor {
    fn software(&self) -> &'static str {
        log::PATTERNS.software
    }

    fn versions(&self) -> &'static [Version] {
        &VERSIONS
    }

    fn installed(&self, run: &dyn Fn(&[&str]) -> Option<String>) -> Option<String> {
        let said = run(&["ucx_info", "-v"])?;
        let word = said.lines().next()?.split([' ', '=']).find(|it| it.starts_with("1."))?;
        Some(word.to_owned())
    }

    /// The releases between them mix their rules.
    fn version_of(&self, release: &str) -> Option<&'static Version> {
        match release.strip_prefix("1.")?.split('.').next()?.parse::<u32>().ok()? {
            12..=15 => Some(&VERSIONS[0]),
            21.. => Some(&VERSIONS[1]),
            _ => None,
        }
    }

    fn log_patterns(&self) -> LogPatterns {
        log::PATTERNS
    }
}

fn quirks(version: &Version) -> Quirks {
    PROFILES.iter().find(|row| row.name == version.profile).expect("one of this advisor's").quirks
}

impl Stack for UcxAdvisor {
    fn framework(&self) -> LogPatterns {
        launchers::HYDRA
    }

    fn prefix(&self) -> &'static str {
        "UCX_"
    }

    fn variables(&self) -> &'static [&'static str] {
        use settings::{BIND_SOURCE, PREFER_DEFAULT, RAILS, RATIO, TRIES};
        &[
            DEVICES,
            TRANSPORTS,
            BRIDGES,
            FAMILIES,
            PORTS,
            BIND_SOURCE,
            PREFER_DEFAULT,
            TRIES,
            RAILS,
            RATIO,
        ]
    }

    fn names(&self, _: &Host) -> Vec<String> {
        Vec::new()
    }

    fn first_host(&self, _: &[Shared<Host>]) -> Option<usize> {
        None
    }

    fn layout(&self, version: &Version, hosts: &[Shared<Host>], job: &Job) -> Layout {
        let quirks = quirks(version);
        let settings: Vec<_> = hosts.iter().map(|host| Settings::of(host, quirks)).collect();
        let both = || hosts.iter().zip(&settings);
        let found = |(host, settings): (&Shared<Host>, &Result<Settings, _>)| {
            settings.as_ref().map_or(Vec::new(), |settings| devices::find(host, settings, 0))
        };
        let devices: Vec<Vec<Device>> = both().map(found).collect();
        let seats = both().zip(&devices).map(|((host, settings), devices)| {
            let settings = settings.as_ref().map_err(|why| format!("On {}, {why}.", host.name))?;
            seat(host, settings, devices, job)
        });
        let seats = seats.collect();
        let doubt = both().find_map(|(host, settings)| rdma(host, settings.as_ref().ok()?));
        let all = hosts.to_vec();
        let is_crowded = job.ranks_per_host > 1;
        let calls = move |own: usize, peer: usize| {
            let [ours, theirs] =
                [own, peer].map(|at| settings[at].as_ref().expect("it has a seat"));
            if own == peer && ours.shares_memory() {
                return Ok(Vec::new());
            }
            let pairs = possible_lanes(&all[own], ours, &devices[own], &devices[peer], own == peer);
            if pairs.is_empty() && (own != peer || is_crowded) {
                return Err(no_lane([&all[own], &all[peer]], [&devices[own], &devices[peer]]));
            }
            Ok(pairs
                .into_iter()
                .map(|pair| Call {
                    pair,
                    ports: theirs.ports.clone(),
                    purpose: "for a lane that UCX cannot do without",
                })
                .collect())
        };
        Layout {
            findings: Vec::from_iter(doubt.filter(|_| job.spans_hosts).map(Finding::Doubt)),
            seats,
            rendezvous: vec![Ok(Vec::new()); hosts.len()],
            calls: Box::new(calls),
            turns_on_luck: !quirks.sorts_devices,
        }
    }

    fn edits(&self, version: &Version, hosts: &[Shared<Host>], wanted: &Wanted) -> Vec<Edit> {
        let mut edits = Vec::new();
        if let Some(network) = wanted.networks.first() {
            let is_bridge = |(host, (at, _)): (&Shared<Host>, &(usize, _))| {
                host.interfaces[*at].kind == DeviceKind::Bridge
            };
            if quirks(version).shuns_bridges && hosts.iter().zip(network).any(is_bridge) {
                edits.push(Edit::everywhere(BRIDGES, "y", hosts));
            }
            edits.extend(wanted.all_names(hosts).map(|all| Edit::everywhere(DEVICES, all, hosts)));
            edits.push(Edit::Set(DEVICES, wanted.names(hosts)));
            edits.push(Edit::everywhere(
                FAMILIES,
                if network[0].1.is_ipv4() { "inet" } else { "inet6" },
                hosts,
            ));
        }
        let ports = wanted.ports.as_ref().map(|it| format!("{}-{}", it.start(), it.end()));
        edits.push(ports.map_or(Edit::Unset(PORTS), |ports| Edit::everywhere(PORTS, ports, hosts)));
        let lacks_tcp = |host: &Shared<Host>| {
            Settings::of(host, quirks(version)).is_ok_and(|it| !it.transports.allows("tcp"))
        };
        edits.extend(
            hosts.iter().any(lacks_tcp).then(|| Edit::everywhere(TRANSPORTS, "tcp,sm,self", hosts)),
        );
        edits
    }

    fn trial(&self, rank: u32, ranks: u32) -> Result<Vec<String>, &'static str> {
        let program = ["sh", "-c", SCRIPT, "trial", include_str!("trial.c")].map(str::to_owned);
        let numbers = [Trial::CANNOT_BUILD.to_string(), rank.to_string(), ranks.to_string()];
        Ok(program.into_iter().chain(numbers).collect())
    }
}

/// The lanes under any order that the devices may have.
fn possible_lanes(
    host: &Host,
    settings: &Settings,
    own: &[Device],
    peer: &[Device],
    same_host: bool,
) -> Vec<Pair> {
    let turns =
        |devices: &[Device]| 0..if settings.quirks.sorts_devices { 1 } else { devices.len() };
    let turned = |devices: &[Device], by: usize| [&devices[by..], &devices[..by]].concat();
    let mut pairs = Vec::new();
    // Such a dial is not bound, so the order of the rank's own devices hardly matters.
    for peer in turns(peer).map(|by| turned(peer, by)) {
        for (local, remote) in lanes::select(host, settings, own, &peer, same_host).all {
            let from = settings.binds_source.then(|| own[local].address.ip());
            let pair = Pair::new(from, peer[remote].address.ip());
            pairs.extend((!pairs.contains(&pair)).then_some(pair));
        }
    }
    pairs
}

fn outer<'a>(host: &'a Host, devices: &'a [Device]) -> impl Iterator<Item = (&'a str, &'a Device)> {
    let outer = devices.iter().filter(|device| !device.address.ip().is_loopback());
    outer.map(|device| (&*host.interfaces[device.interface].name, device))
}

fn no_lane(hosts: [&Host; 2], devices: [&[Device]; 2]) -> String {
    let [own, peer] = [0, 1].map(|end| {
        let all =
            outer(hosts[end], devices[end]).map(|(name, it)| format!("{name} {}", it.address.ip()));
        let all = Some(some_of(all)).filter(|all| !all.is_empty());
        format!("{} ({})", hosts[end].name, all.as_deref().unwrap_or("no device"))
    });
    format!(
        "UCX finds no lane from {own} to {peer}. A lane needs one family of addresses, and in later releases its device must have the longest route."
    )
}

fn seat(host: &Host, settings: &Settings, devices: &[Device], job: &Job) -> Result<Seat, String> {
    let name = &host.name;
    let ports = settings.ports.as_ref().map_or(usize::MAX, |ports| ports.len());
    if ports < job.ranks_per_host as usize {
        return Err(format!(
            "{PORTS} has {ports} ports for the {} ranks of {name}.",
            job.ranks_per_host
        ));
    }
    let is_left_out = |it: &&Interface| {
        it.kind == DeviceKind::Bridge
            && it.carrier
            && settings.devices.allows(&it.name)
            && !settings.takes_bridges
    };
    let names = some_of(outer(host, devices).map(|(name, _)| name));
    let why = match (host.variable(DEVICES), host.interfaces.iter().find(is_left_out)) {
        _ if !settings.transports.allows("tcp") => {
            format!("On {name}, {TRANSPORTS} leaves out tcp.")
        }
        (_, Some(bridge)) if names.is_empty() => {
            format!("UCX leaves out {name}/{}, because it is a bridge.", bridge.name)
        }
        (Some(list), _) if names.is_empty() => format!(
            "{DEVICES} is {list}, which is no usable interface of {name}; names must be exact."
        ),
        (Some(list), _) => format!("On {name}, {DEVICES} is {list}."),
        (None, _) => format!("On {name}, UCX takes every interface that is up: {names}."),
    };
    let mut addresses: Vec<_> = devices.iter().map(|it| (it.interface, it.address.ip())).collect();
    addresses.sort_by_key(|(_, ip)| ip.is_loopback());
    Ok(Seat { addresses, why })
}

/// Whether UCX may well take an RDMA device in place of TCP.
fn rdma(host: &Host, settings: &Settings) -> Option<Doubt> {
    let list = &settings.devices;
    let is_port = |name: &String| {
        name.rsplit_once(':').is_some_and(|(device, port)| {
            port.parse::<u8>().is_ok() && host.interfaces.iter().all(|it| it.name != device)
        })
    };
    let has_device = host
        .interfaces
        .iter()
        .any(|it| it.carrier && (it.rdma.is_some() || it.name.starts_with("ib")));
    let may_take_one = if list.is_inverted {
        has_device || !settings.transports.allows("tcp")
    } else {
        list.names.iter().any(is_port)
    };
    (settings.allows_rdma() && may_take_one).then(|| Doubt {
        reason: format!("On {}, UCX may take an RDMA device, and only its TCP transport is modelled. {TRANSPORTS}=tcp,sm,self rules that out.", host.name),
        command: "ucx_info -d".to_owned(),
        cuts_both_ways: true,
    })
}
