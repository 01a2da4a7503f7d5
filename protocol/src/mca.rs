//! Open MPI's MCA parameters, under their own names.

use std::collections::BTreeMap;

use crate::cts::Queue;
use crate::host::{Interface, IpNet};
use crate::selection::Figures;
use crate::text::suggest;

/// The MCA parameters that the built-in protocols read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mca {
    pub(crate) tcp_include: Option<Vec<Filter>>,
    pub(crate) tcp_exclude: Option<Vec<Filter>>,
    /// The first of `btl_openib_receive_queues`, which is none if it is not a per-peer queue.
    pub(crate) receive_queue: Option<Option<Queue>>,
    device_include: Option<Vec<String>>,
    device_exclude: Vec<String>,
    /// `btl`: the components named, and whether they are the ones left out.
    components: Option<(Vec<String>, bool)>,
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
    ("pml_ob1_use_all_rdma", 0, 1, 0),
    ("mtl_psm_connect_timeout", 0, u32::MAX, 180),
];
/// Every component has these, as `btl_<component>_<figure>`, with their least and greatest values.
/// Bandwidth and latency may be followed by `_` and an interface's name.
const FIGURES: [(&str, u32, u32); 5] = [
    ("exclusivity", 0, u32::MAX),
    ("bandwidth", 0, u32::MAX),
    ("latency", 0, u32::MAX / 2),
    ("eager_limit", 128, LARGEST_FRAGMENT),
    ("max_send_size", 1024, LARGEST_FRAGMENT),
];
const LARGEST_FRAGMENT: u32 = 1 << 24;
/// The defaults of those figures. A bandwidth of 0 stands for the interface's speed.
const COMPONENTS: [(&str, [u32; 5]); 4] = [
    ("self", [65536, 100, 0, 1 << 10, 16 << 10]),
    ("sm", [65536, 40_000, 1, 4 << 10, 32 << 10]),
    ("openib", [1024, 0, 4, 12 << 10, 64 << 10]),
    ("tcp", [100, 0, 100, 64 << 10, 128 << 10]),
];
const TEXTS: [&str; 7] = [
    "btl",
    "btl_tcp_if_include",
    "btl_tcp_if_exclude",
    "btl_openib_if_include",
    "btl_openib_if_exclude",
    "btl_openib_receive_queues",
    "opal_net_private_ipv4",
];

fn error(problem: String, help: impl Into<String>) -> McaError {
    McaError { problem, help: help.into() }
}

impl Mca {
    /// Sets a parameter from the text that `mpirun --mca KEY VALUE` would take.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), McaError> {
        // A device may be given with its port, as in mlx5_0:1.
        let devices = || {
            items(value, ',')
                .map(|item| item.split(':').next().unwrap_or(item).to_owned())
                .collect::<Vec<_>>()
        };
        match key {
            "btl" => self.components = components(value.trim())?,
            "btl_tcp_if_include" => {
                self.tcp_include = Some(filters(value)?).filter(|f| !f.is_empty())
            }
            "btl_tcp_if_exclude" => self.tcp_exclude = Some(filters(value)?),
            "btl_openib_if_include" => {
                self.device_include = Some(devices()).filter(|names| !names.is_empty())
            }
            "btl_openib_if_exclude" => self.device_exclude = devices(),
            "btl_openib_receive_queues" => {
                let help = "write P,size,buffers and optionally ,low,window,reserve, as in P,65536,256,192,128";
                self.receive_queue = Some(
                    Queue::first_of(value)
                        .map_err(|bad| error(format!("cannot use `{value}`: {bad}"), help))?,
                );
            }
            "opal_net_private_ipv4" => {
                self.private_ipv4 = Some(items(value, ';').map(subnet).collect::<Result<_, _>>()?);
            }
            _ => {
                let key = key.replacen("btl_vader_", "btl_sm_", 1);
                let number = number(&key, value.trim())?;
                self.numbers.insert(key, number);
            }
        }
        Ok(())
    }

    /// How many connections one rail may have: `btl_tcp_links`.
    pub fn links(&self) -> u32 {
        self.number("btl_tcp_links")
    }

    /// The first of `btl_openib_receive_queues`, if that is set and is a per-peer queue.
    pub fn receive_queue(&self) -> Option<Queue> {
        self.receive_queue.flatten()
    }

    pub(crate) fn number(&self, key: &str) -> u32 {
        let default = || NUMBERS.iter().find(|entry| entry.0 == key).expect("a listed parameter").3;
        self.numbers.get(key).copied().unwrap_or_else(default)
    }

    /// A component's figures on one interface.
    pub(crate) fn figures(&self, component: &str, interface: &Interface) -> Figures {
        let own = |at: usize| {
            let key = || format!("btl_{component}_{}_{}", FIGURES[at].0, interface.name);
            let set =
                if self.numbers.is_empty() { None } else { self.numbers.get(&key()).copied() };
            set.filter(|&value| value > 0).unwrap_or_else(|| self.figure(component, at))
        };
        let bandwidth = Some(own(1)).filter(|&bandwidth| bandwidth > 0).unwrap_or(interface.speed);
        Figures::new(self.figure(component, 0), bandwidth, own(2), self.figure(component, 4))
    }

    /// The largest message that a component sends without a rendezvous, header included.
    pub(crate) fn eager_limit(&self, component: &str) -> usize {
        self.figure(component, 3) as usize
    }

    /// The room that a receiver keeps for one fragment.
    pub(crate) fn largest_fragment(&self) -> usize {
        let of =
            |(component, _): (&str, _)| self.figure(component, 3).max(self.figure(component, 4));
        COMPONENTS.into_iter().map(of).max().unwrap_or(LARGEST_FRAGMENT) as usize
    }

    pub(crate) fn uses_component(&self, name: &str) -> bool {
        self.components
            .as_ref()
            .is_none_or(|(names, left_out)| names.iter().any(|named| named == name) != *left_out)
    }

    pub(crate) fn allows_device(&self, device: &str) -> bool {
        let names = |list: &Vec<String>| list.iter().any(|name| name == device);
        self.device_include.as_ref().is_none_or(names) && !names(&self.device_exclude)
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

    /// As in Open MPI, a bandwidth or latency of 0 counts as not set.
    fn figure(&self, component: &str, at: usize) -> u32 {
        let set = if self.numbers.is_empty() {
            None
        } else {
            self.numbers.get(&format!("btl_{component}_{}", FIGURES[at].0))
        };
        let default = || {
            COMPONENTS.iter().find(|entry| entry.0 == component).expect("a listed component").1[at]
        };
        set.copied().filter(|&value| value > 0 || at == 0).unwrap_or_else(default)
    }
}

fn items(list: &str, separator: char) -> impl Iterator<Item = &str> {
    list.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

fn components(list: &str) -> Result<Option<(Vec<String>, bool)>, McaError> {
    let left_out = list.starts_with('^');
    let names: Vec<String> =
        items(list.trim_start_matches('^'), ',').map(|name| name.replace("vader", "sm")).collect();
    // Leaving out a component that is not modelled changes nothing.
    match names.iter().find(|name| !left_out && COMPONENTS.iter().all(|known| known.0 != **name)) {
        Some(name) => Err(error(
            format!("the transport `{name}` is not modelled"),
            suggest(name, COMPONENTS.map(|known| known.0)),
        )),
        None => Ok((!names.is_empty()).then_some((names, left_out))),
    }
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
    let of_component = |(component, _): (&'static str, _)| {
        FIGURES
            .map(|(figure, least, greatest)| (format!("btl_{component}_{figure}"), least, greatest))
    };
    let plain =
        NUMBERS.iter().map(|&(name, least, greatest, _)| (name.to_owned(), least, greatest));
    let known: Vec<(String, u32, u32)> =
        plain.chain(COMPONENTS.into_iter().flat_map(of_component)).collect();
    let is_it = |name: &str| {
        let per_interface = name.ends_with("_bandwidth") || name.ends_with("_latency");
        key.strip_prefix(name)
            .is_some_and(|rest| rest.is_empty() || (per_interface && rest.starts_with('_')))
    };
    let Some(&(_, least, greatest)) = known.iter().find(|entry| is_it(&entry.0)) else {
        let names = known.iter().map(|entry| &*entry.0).chain(TEXTS);
        return Err(error(format!("unknown MCA parameter `{key}`"), suggest(key, names)));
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
    use crate::testing::mca;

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
            ("btl_openib_receive_queues", "P,128"),
            ("btl_tcp_exclusivity_eth0", "1"),
            ("btl", "tcp,usnic"),
        ] {
            assert!(Mca::default().set(key, value).is_err(), "{key} = {value}");
        }
    }

    #[test]
    fn an_interfaces_own_figure_beats_the_common_one_and_that_its_speed() {
        let mca = mca(&[
            ("btl_tcp_bandwidth", "10"),
            ("btl_tcp_bandwidth_ib0", "99"),
            ("btl_vader_bandwidth", "7"),
        ]);
        let bandwidth =
            |component, name| mca.figures(component, &Interface::new(name, [])).bandwidth;
        let found = [
            bandwidth("tcp", "ib0"),
            bandwidth("tcp", "eth0"),
            bandwidth("openib", "ib0"),
            bandwidth("sm", "lo"),
        ];
        assert_eq!(found, [99, 10, Interface::DEFAULT_SPEED, 7]);
    }

    #[test]
    fn components_and_devices_can_be_chosen_or_left_out() {
        let used =
            |list| ["sm", "openib", "tcp"].map(|name| mca(&[("btl", list)]).uses_component(name));
        assert_eq!([used("vader,tcp"), used("^openib,uct")], [[true, false, true]; 2]);
        let mca =
            mca(&[("btl_openib_if_include", "mlx5_0:1,rxe0"), ("btl_openib_if_exclude", "rxe0")]);
        assert_eq!(
            ["mlx5_0", "rxe0", "siw0"].map(|device| mca.allows_device(device)),
            [true, false, false]
        );
    }
}
