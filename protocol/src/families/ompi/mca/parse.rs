//! From a parameter's name and text to its typed value.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Btl, Filter, Mca};
use crate::cts::Queue;
use crate::host::IpNet;
use crate::pairing::IpVersion;
use crate::settings::{ReceiveQueue, SettingError};
use crate::text::suggest;

const LARGEST_FRAGMENT: u32 = 1 << 24;
const ANY: RangeInclusive<u32> = 0..=u32::MAX;
const LATENCIES: RangeInclusive<u32> = 0..=u32::MAX / 2;

/// What a misspelt name may have meant, besides each transport's [`FIGURES`].
const NAMES: [&str; 12] = [
    "btl_tcp_links",
    "btl_tcp_disable_family",
    "btl_tcp_port_min_v4",
    "pml_ob1_use_all_rdma",
    "mtl_psm_connect_timeout",
    "btl",
    "btl_tcp_if_include",
    "btl_tcp_if_exclude",
    "btl_openib_if_include",
    "btl_openib_if_exclude",
    "btl_openib_receive_queues",
    "opal_net_private_ipv4",
];
/// Every transport has these, as `btl_<transport>_<figure>`.
const FIGURES: [&str; 5] = ["exclusivity", "bandwidth", "latency", "eager_limit", "max_send_size"];

impl Mca {
    /// Sets a parameter from the text that `mpirun --mca KEY VALUE` would take.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        let names = || items(value, ',').map(str::to_owned).collect();
        match key {
            "btl" => self.choose_transports(value.trim())?,
            "btl_tcp_if_include" => self.tcp_include = Some(filters(value)?),
            "btl_tcp_if_exclude" => self.tcp_exclude = Some(filters(value)?),
            "btl_tcp_links" => self.links = number(key, value, 1..=16)?,
            "btl_tcp_disable_family" => self.disabled_family = family(key, value)?,
            "btl_tcp_port_min_v4" => self.first_port = number(key, value, 1..=65535)? as u16,
            "btl_openib_if_include" => self.devices.include = names(),
            "btl_openib_if_exclude" => self.devices.exclude = names(),
            "btl_openib_receive_queues" => self.receive_queue = receive_queue(value)?,
            "opal_net_private_ipv4" => {
                self.private_ipv4 = Some(items(value, ';').map(subnet).collect::<Result<_, _>>()?);
            }
            "pml_ob1_use_all_rdma" => self.use_all_rdma = flag(key, value)?,
            "mtl_psm_connect_timeout" => {
                self.psm_connect_timeout =
                    Some(Duration::from_secs(number(key, value, ANY)?.into()));
            }
            _ => self.set_figure(&key.replacen("btl_vader_", "btl_sm_", 1), value)?,
        }
        Ok(())
    }

    /// Whether [`Mca::set`] knows a name.
    pub(crate) fn has_parameter(key: &str) -> bool {
        // Every figure may be this large.
        NAMES.contains(&key)
            || (key.starts_with("btl_") && Self::default().set(key, "1024").is_ok())
    }

    fn choose_transports(&mut self, list: &str) -> Result<(), SettingError> {
        let left_out = list.starts_with('^');
        let names: Vec<String> = items(list.trim_start_matches('^'), ',')
            .map(|name| name.replace("vader", "sm"))
            .collect();
        let known = Btl::ALL.map(Btl::name);
        // Leaving out a transport that is not modelled changes nothing.
        if let Some(name) = names.iter().find(|name| !left_out && !known.contains(&name.as_str())) {
            let problem = format!("the transport `{name}` is not modelled");
            return Err(SettingError::new(problem, suggest(name, known)));
        }
        for btl in Btl::ALL {
            let is_named = names.iter().any(|name| name == btl.name());
            self.component_mut(btl).tuning.enabled = names.is_empty() || is_named != left_out;
        }
        Ok(())
    }

    /// Bandwidth and latency may be followed by `_` and an interface's name. For both, 0 counts as not set.
    fn set_figure(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        let of = |btl: Btl| Some((btl, key.strip_prefix(&format!("btl_{}_", btl.name()))?));
        let Some((btl, figure)) = Btl::ALL.into_iter().find_map(of) else {
            return Err(unknown(key));
        };
        let unless_zero = |range| number(key, value, range).map(|n| Some(n).filter(|&n| n > 0));
        let usual = btl.defaults().tuning;
        let component = self.component_mut(btl);
        let tuning = &mut component.tuning;
        match (figure, figure.split_once('_')) {
            ("exclusivity", _) => tuning.exclusivity = number(key, value, ANY)?,
            ("bandwidth", _) => tuning.bandwidth = unless_zero(ANY)?.or(usual.bandwidth),
            ("latency", _) => tuning.latency = unless_zero(LATENCIES)?.unwrap_or(usual.latency),
            ("eager_limit", _) => {
                component.eager_limit = number(key, value, 128..=LARGEST_FRAGMENT)?
            }
            ("max_send_size", _) => {
                component.max_send_size = number(key, value, 1024..=LARGEST_FRAGMENT)?
            }
            (_, Some(("bandwidth", name))) => {
                set_for(&mut tuning.bandwidths, name, unless_zero(ANY)?)
            }
            (_, Some(("latency", name))) => {
                set_for(&mut tuning.latencies, name, unless_zero(LATENCIES)?)
            }
            _ => return Err(unknown(key)),
        }
        Ok(())
    }
}

fn set_for(by_interface: &mut BTreeMap<String, u32>, interface: &str, value: Option<u32>) {
    match value {
        Some(value) => by_interface.insert(interface.to_owned(), value),
        None => by_interface.remove(interface),
    };
}

fn unknown(key: &str) -> SettingError {
    let of = |btl: Btl| FIGURES.map(|figure| format!("btl_{}_{figure}", btl.name()));
    let figures = Btl::ALL.map(of).concat();
    let names = NAMES.into_iter().chain(figures.iter().map(String::as_str));
    SettingError::new(format!("unknown MCA parameter `{key}`"), suggest(key, names))
}

fn bad_value(key: &str, value: &str, help: impl Into<String>) -> SettingError {
    SettingError::new(format!("`{}` is not a value for {key}", value.trim()), help)
}

fn number(key: &str, value: &str, range: RangeInclusive<u32>) -> Result<u32, SettingError> {
    value.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        bad_value(
            key,
            value,
            format!("use a whole number from {} to {}", range.start(), range.end()),
        )
    })
}

fn flag(key: &str, value: &str) -> Result<bool, SettingError> {
    match value.trim() {
        "true" => Ok(true),
        "false" => Ok(false),
        _ => Ok(number(key, value, 0..=1)? == 1),
    }
}

fn family(key: &str, value: &str) -> Result<Option<IpVersion>, SettingError> {
    match number(key, value, ANY) {
        Ok(0) => Ok(None),
        Ok(4) => Ok(Some(IpVersion::V4)),
        Ok(6) => Ok(Some(IpVersion::V6)),
        _ => Err(bad_value(key, value, "use 4 or 6, or 0 to keep both")),
    }
}

fn receive_queue(list: &str) -> Result<ReceiveQueue, SettingError> {
    let help = "write P,size,buffers and optionally ,low,window,reserve, as in P,65536,256,192,128";
    match Queue::first_of(list) {
        Ok(first) => Ok(first.map_or(ReceiveQueue::Shared, ReceiveQueue::PerPeer)),
        Err(bad) => Err(SettingError::new(format!("cannot use `{list}`: {bad}"), help)),
    }
}

fn items(list: &str, separator: char) -> impl Iterator<Item = &str> {
    // Open MPI keeps a carriage return in a name.
    list.split(separator)
        .map(|item| item.trim_matches([' ', '\t', '\n']))
        .filter(|item| !item.is_empty())
}

fn filters(list: &str) -> Result<Vec<Filter>, SettingError> {
    let filter = |item: &str| {
        if item.starts_with(char::is_alphabetic) && !item.contains('/') {
            Ok(Filter::Name(item.to_owned()))
        } else {
            subnet(item).map(Filter::Subnet)
        }
    };
    items(list, ',').map(filter).collect()
}

fn subnet(text: &str) -> Result<IpNet, SettingError> {
    text.parse().map_err(|_| {
        SettingError::new(
            format!("`{text}` is neither an interface name nor a subnet"),
            "a name starts with a letter, and a subnet has a prefix length, as in 10.1.0.0/24",
        )
    })
}
