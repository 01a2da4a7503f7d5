//! The variables that decide what UCX's TCP transport does.

use std::ops::RangeInclusive;

use super::profiles::Quirks;
use crate::host::Host;

pub(super) const DEVICES: &str = "UCX_NET_DEVICES";
pub(super) const TRANSPORTS: &str = "UCX_TLS";
pub(super) const BRIDGES: &str = "UCX_TCP_BRIDGE_ENABLE";
pub(super) const FAMILIES: &str = "UCX_TCP_AF_PRIO";
pub(super) const PORTS: &str = "UCX_TCP_PORT_RANGE";
pub(super) const BIND_SOURCE: &str = "UCX_TCP_EP_BIND_SRC_ADDR";
pub(super) const PREFER_DEFAULT: &str = "UCX_TCP_PREFER_DEFAULT";
pub(super) const TRIES: &str = "UCX_TCP_MAX_CONN_RETRIES";
pub(super) const RAILS: &str = "UCX_MAX_RNDV_RAILS";
pub(super) const RATIO: &str = "UCX_MULTI_LANE_MAX_RATIO";

const SHARED_MEMORY: [&str; 6] = ["sm", "shm", "mm", "posix", "sysv", "xpmem"];
const RDMA: [&str; 12] = [
    "ib", "rc", "rc_v", "rc_x", "rc_verbs", "rc_mlx5", "ud", "ud_v", "ud_x", "ud_verbs", "ud_mlx5",
    "dc",
];
const MOST_LANES: usize = 64;

/// `all`, or names with commas between them.
#[derive(Clone, Debug)]
pub(super) struct List {
    pub(super) is_inverted: bool,
    pub(super) names: Vec<String>,
}

impl List {
    fn new(text: Option<&str>, may_invert: bool) -> Self {
        let text = text.filter(|&text| text != "all");
        let inverted = text.and_then(|text| text.strip_prefix('^')).filter(|_| may_invert);
        let names = inverted.or(text).unwrap_or_default().split(',').filter(|it| !it.is_empty());
        Self {
            is_inverted: text.is_none() || inverted.is_some(),
            names: names.map(str::to_owned).collect(),
        }
    }

    pub(super) fn allows(&self, name: &str) -> bool {
        self.allows_any(&[name])
    }

    fn allows_any(&self, names: &[&str]) -> bool {
        self.names.iter().any(|own| names.contains(&&**own)) != self.is_inverted
    }
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) quirks: Quirks,
    pub(super) devices: List,
    pub(super) transports: List,
    pub(super) takes_bridges: bool,
    /// Whether each family is IPv6, in the order preferred.
    pub(super) families: Vec<bool>,
    pub(super) ports: Option<RangeInclusive<u16>>,
    pub(super) binds_source: bool,
    pub(super) weighs_default_route: bool,
    pub(super) tries: u32,
    pub(super) most_lanes: usize,
    /// A lane is dropped if the best has this many times its bandwidth.
    pub(super) ratio: f64,
}

impl Settings {
    /// Fails with a sentence, for a value that UCX would refuse.
    pub(super) fn of(host: &Host, quirks: Quirks) -> Result<Self, String> {
        fn read<T>(
            host: &Host,
            name: &str,
            parse: impl Fn(&str) -> Option<T>,
        ) -> Result<Option<T>, String> {
            let refused = |text| format!("UCX refuses {text:?} as the value of {name}");
            host.variable(name).map(|text| parse(text).ok_or_else(|| refused(text))).transpose()
        }
        let family = |name: &str| match name {
            "inet" => Some(false),
            "inet6" => Some(true),
            _ => None,
        };
        let rails = read(host, RAILS, |text| text.parse::<usize>().ok())?.unwrap_or(2);
        let binds = read(host, BIND_SOURCE, |text| {
            switch(text).or(["try", "auto"].contains(&text).then_some(true))
        })?;
        Ok(Self {
            quirks,
            devices: List::new(host.variable(DEVICES), quirks.inverts_lists),
            transports: List::new(host.variable(TRANSPORTS), true),
            takes_bridges: !quirks.shuns_bridges || read(host, BRIDGES, switch)? == Some(true),
            families: read(host, FAMILIES, |text| text.split(',').map(family).collect())?
                .unwrap_or(vec![false, true]),
            ports: read(host, PORTS, range)?.filter(|ports| *ports.end() > 0),
            binds_source: quirks.binds_source && binds != Some(false),
            weighs_default_route: read(host, PREFER_DEFAULT, switch)? != Some(false),
            tries: read(host, TRIES, |text| text.parse().ok())?.unwrap_or(25),
            most_lanes: if quirks.uses_all_rails { MOST_LANES } else { rails.min(MOST_LANES) },
            ratio: read(host, RATIO, |text| text.parse().ok())?.unwrap_or(4.0),
        })
    }

    pub(super) fn shares_memory(&self) -> bool {
        self.transports.allows_any(&SHARED_MEMORY)
    }

    pub(super) fn allows_rdma(&self) -> bool {
        let List { is_inverted, names } = &self.transports;
        let is_rdma = |name: &String| RDMA.contains(&&**name) || name.starts_with("dc_");
        if *is_inverted { self.transports.allows("ib") } else { names.iter().any(is_rdma) }
    }
}

fn switch(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "y" | "yes" | "on" | "1" => Some(true),
        "n" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}
