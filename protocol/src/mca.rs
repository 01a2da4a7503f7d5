//! Open MPI's MCA parameters, under their own names.

use std::collections::BTreeMap;

use crate::host::IpNet;
use crate::text::suggest;

/// The MCA parameters that the built-in protocols read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mca {
    pub(crate) tcp_include: Option<Vec<Filter>>,
    pub(crate) tcp_exclude: Option<Vec<Filter>>,
    /// By name, with per-interface ones such as `btl_tcp_bandwidth_eth0`.
    numbers: BTreeMap<String, u32>,
    private_ipv4: Option<Vec<IpNet>>,
}

/// An item of an include or exclude list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    Name(String),
    Subnet(IpNet),
}

/// A parameter that is unknown or has a bad value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
#[non_exhaustive]
pub struct McaError {
    /// What is wrong.
    pub problem: String,
    /// The likely mend.
    pub help: String,
}

/// Numeric parameters: name, least and greatest value, and default.
const NUMBERS: &[(&str, u32, u32, u32)] = &[
    ("btl_tcp_links", 1, 16, 1),
    ("btl_tcp_disable_family", 0, 6, 0),
    ("btl_tcp_port_min_v4", 1, 65535, 1024),
    ("btl_tcp_bandwidth", 0, u32::MAX, 0),
    ("btl_tcp_latency", 0, u32::MAX / 2, 0),
    ("btl_tcp_eager_limit", 128, 1 << 24, 64 << 10),
    ("btl_tcp_max_send_size", 1024, 1 << 24, 128 << 10),
    ("btl_tcp_exclusivity", 0, u32::MAX, 100),
    ("pml_ob1_use_all_rdma", 0, 1, 0),
];
/// These may be followed by `_` and an interface's name.
const PER_INTERFACE: [&str; 2] = ["btl_tcp_bandwidth", "btl_tcp_latency"];
const LISTS: [&str; 3] = ["btl_tcp_if_include", "btl_tcp_if_exclude", "opal_net_private_ipv4"];

fn error(problem: String, help: impl Into<String>) -> McaError {
    McaError { problem, help: help.into() }
}

impl Mca {
    /// Sets a parameter from the text that `mpirun --mca KEY VALUE` would take.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), McaError> {
        match key {
            "btl_tcp_if_include" => {
                self.tcp_include = Some(filters(value)?).filter(|f| !f.is_empty())
            }
            "btl_tcp_if_exclude" => self.tcp_exclude = Some(filters(value)?),
            "opal_net_private_ipv4" => {
                self.private_ipv4 = Some(items(value, ';').map(subnet).collect::<Result<_, _>>()?);
            }
            _ => {
                self.numbers.insert(key.to_owned(), number(key, value.trim())?);
            }
        }
        Ok(())
    }

    /// How many connections one rail may have: `btl_tcp_links`.
    pub fn links(&self) -> u32 {
        self.number("btl_tcp_links")
    }

    pub(crate) fn number(&self, key: &str) -> u32 {
        let default = || NUMBERS.iter().find(|entry| entry.0 == key).expect("a listed parameter").3;
        self.numbers.get(key).copied().unwrap_or_else(default)
    }

    /// The setting of `key` for one interface, else for all; none where it is left at 0.
    pub(crate) fn for_interface(&self, key: &str, interface: &str) -> Option<u32> {
        if self.numbers.is_empty() {
            return None;
        }
        let own = self.numbers.get(&format!("{key}_{interface}"));
        own.or(self.numbers.get(key)).copied().filter(|&value| value > 0)
    }

    pub(crate) fn allows_family(&self, net: IpNet) -> bool {
        self.number("btl_tcp_disable_family") != if net.addr().is_ipv4() { 4 } else { 6 }
    }

    pub(crate) fn is_private(&self, ip: std::net::Ipv4Addr) -> bool {
        match &self.private_ipv4 {
            Some(nets) => nets.iter().any(|net| net.contains(&std::net::IpAddr::V4(ip))),
            None => ip.is_private() || ip.is_link_local(),
        }
    }

    /// The exclude list in force. Setting one replaces the default.
    pub(crate) fn tcp_exclude_or_default(&self) -> Vec<Filter> {
        let default = || filters("127.0.0.1/8,sppp").expect("a valid list");
        self.tcp_exclude.clone().unwrap_or_else(default)
    }
}

fn items(list: &str, separator: char) -> impl Iterator<Item = &str> {
    list.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

fn filters(list: &str) -> Result<Vec<Filter>, McaError> {
    let filter = |item: &str| {
        if item.starts_with(char::is_alphabetic) && !item.contains('/') {
            Ok(Filter::Name(item.to_owned()))
        } else {
            subnet(item).map(Filter::Subnet)
        }
    };
    items(list, ',').map(filter).collect()
}

fn subnet(text: &str) -> Result<IpNet, McaError> {
    text.parse().map_err(|_| {
        error(
            format!("`{text}` is neither an interface name nor a subnet"),
            "a name starts with a letter, and a subnet has a prefix length, as in 10.1.0.0/24",
        )
    })
}

fn number(key: &str, value: &str) -> Result<u32, McaError> {
    let extends = |base: &&str| key.strip_prefix(base).is_some_and(|rest| rest.starts_with('_'));
    let base = PER_INTERFACE.into_iter().find(extends).unwrap_or(key);
    let Some(&(_, least, greatest, _)) = NUMBERS.iter().find(|entry| entry.0 == base) else {
        let known = NUMBERS.iter().map(|entry| entry.0).chain(LISTS);
        return Err(error(format!("unknown MCA parameter `{key}`"), suggest(key, known)));
    };
    let parsed = match value {
        "true" if greatest == 1 => Some(1),
        "false" if greatest == 1 => Some(0),
        _ => value.parse().ok(),
    };
    let bad = |help: String| error(format!("`{value}` is not a value for {key}"), help);
    if key == "btl_tcp_disable_family" && !matches!(parsed, Some(0 | 4 | 6)) {
        return Err(bad("use 4 or 6, or 0 to keep both".to_owned()));
    }
    parsed
        .filter(|number| (least..=greatest).contains(number))
        .ok_or_else(|| bad(format!("use a whole number from {least} to {greatest}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_parameter_names_the_nearest() {
        let error = Mca::default().set("btl_tcp_if_exlude", "lo").unwrap_err();
        assert!(error.help.contains("`btl_tcp_if_exclude`"), "{error:?}");
    }

    #[test]
    fn bad_values_are_refused() {
        for (key, value) in [
            ("btl_tcp_links", "0"),
            ("btl_tcp_links", "two"),
            ("btl_tcp_disable_family", "5"),
            ("btl_tcp_if_include", "10.1.0.0"),
        ] {
            assert!(Mca::default().set(key, value).is_err(), "{key} = {value}");
        }
    }

    #[test]
    fn an_interfaces_own_figure_beats_the_common_one() {
        let mca =
            crate::testing::mca(&[("btl_tcp_bandwidth", "10"), ("btl_tcp_bandwidth_ib0", "99")]);
        let bandwidth = |interface| mca.for_interface("btl_tcp_bandwidth", interface);
        assert_eq!([bandwidth("ib0"), bandwidth("eth0")], [Some(99), Some(10)]);
    }
}
