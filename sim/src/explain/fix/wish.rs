//! What the given filters plainly mean, whatever the software makes of them.

use wireup_protocol::advisor::Item;
use wireup_protocol::host::Interface;

use crate::explain::bench::Setup;

/// How far the given settings mean an interface to be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::explain) enum Wish {
    Wanted,
    NotIncluded,
    Excluded,
}

pub(in crate::explain) fn wish(setup: &Setup, interface: &Interface) -> Wish {
    let names = |item: &Item| match item {
        Item::Subnet(subnet) => interface.nets().any(|net| subnet.contains(&net.addr())),
        Item::Name(name) => {
            let name = name.trim_end();
            name == interface.name
                || interface.addresses.iter().any(|it| it.label.as_deref() == Some(name))
        }
    };
    // `docker` means docker0, but `eth1` does not mean eth10.
    let is_stem = |item: &Item| matches!(item, Item::Name(stem) if !stem.ends_with(|c: char| c.is_ascii_digit()) && interface.name.starts_with(stem));
    let included = setup.plan.included();
    if setup.plan.excluded().iter().any(|item| names(item) || is_stem(item)) {
        Wish::Excluded
    } else if !included.is_empty() && !included.iter().any(names) {
        Wish::NotIncluded
    } else {
        Wish::Wanted
    }
}
