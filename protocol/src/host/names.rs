//! What names resolve to on a host, and in which order the C library gives the addresses.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::{Host, Interface, is_link_local};
use crate::Shared;

/// Names in lower case, each with its addresses. One with none does not resolve.
pub type NameTable = BTreeMap<String, Vec<IpAddr>>;

/// What a host resolves. Ask [`Host::resolve`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Names {
    /// The host's own answers, as in its `/etc/hosts`. They come first.
    pub own: Shared<NameTable>,
    /// Those that all hosts share, as in DNS.
    pub network: Shared<NameTable>,
}

impl Names {
    /// Reads the text of `/etc/hosts`. As in the C library, a line that does not begin with an
    /// address is passed over.
    pub fn of_hosts_file(text: &str) -> NameTable {
        let mut table = NameTable::new();
        for line in text.lines() {
            let mut words = line.split('#').next().unwrap_or(line).split_whitespace();
            if let Some(Ok(ip)) = words.next().map(str::parse::<IpAddr>) {
                words.for_each(|name| table.entry(name.to_lowercase()).or_default().push(ip));
            }
        }
        table
    }

    /// A table in which each host's name, with its domain and without, gives its first address.
    pub fn of_hosts<'a>(hosts: impl Iterator<Item = &'a Host> + Clone) -> NameTable {
        let full = hosts.clone().flat_map(|host| [(host, &*host.name), (host, host.own_name())]);
        let short = hosts.filter_map(|host| Some((host, host.name.split_once('.')?.0)));
        let loopback = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let mut table = NameTable::from([("localhost".to_owned(), loopback)]);
        for (host, name) in full.chain(short) {
            table.entry(name.to_lowercase()).or_insert_with(|| vec![first_address(host)]);
        }
        table
    }

    /// The addresses as they are listed, or none if neither table has the name.
    pub fn get(&self, name: &str) -> Option<&[IpAddr]> {
        let name = name.to_lowercase();
        self.own.get(&name).or_else(|| self.network.get(&name)).map(Vec::as_slice)
    }
}

/// A host with no network resolves its own name to loopback, as Debian has it do.
fn first_address(host: &Host) -> IpAddr {
    let outer = host.interfaces.iter().filter(|interface| !interface.is_loopback());
    let mut addresses = outer.flat_map(Interface::nets).map(|net| net.addr());
    addresses.find(|&ip| !is_link_local(ip)).unwrap_or(Ipv4Addr::new(127, 0, 1, 1).into())
}

impl Host {
    /// What `gethostname` gives.
    pub fn own_name(&self) -> &str {
        self.hostname.as_deref().unwrap_or(&self.name)
    }

    /// The addresses of a name, or of an address in writing, in the order of `getaddrinfo`.
    pub fn resolve(&self, name: &str) -> Vec<IpAddr> {
        if let Ok(ip) = name.parse::<IpAddr>() {
            return vec![ip.to_canonical()];
        }
        let mut found = self.names.get(name).unwrap_or_default().to_vec();
        // Rules 1, 2, 5, 6 and 8 of RFC 3484, with glibc's tables.
        found.sort_by_cached_key(|&to| {
            let from = self.source_for(to).filter(|_| !is_link_local(to));
            let mismatch =
                from.map(|from| (scope(from) != scope(to), policy(from).0 != policy(to).0));
            (from.is_none(), mismatch, Reverse(policy(to).1), scope(to))
        });
        found.dedup();
        found
    }
}

fn scope(ip: IpAddr) -> u8 {
    let is_self_assigned = matches!(ip, IpAddr::V4(ip) if ip.is_link_local());
    if ip.is_loopback() || is_link_local(ip) || is_self_assigned { 2 } else { 14 }
}

/// An address's label and precedence.
fn policy(ip: IpAddr) -> (u8, u8) {
    match ip {
        IpAddr::V4(_) => (4, 10),
        IpAddr::V6(ip) if ip.is_loopback() => (0, 50),
        IpAddr::V6(ip) if ip.segments()[0] == 0x2002 => (2, 30),
        IpAddr::V6(ip) if ip.is_unique_local() => (6, 40),
        IpAddr::V6(_) => (1, 40),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::list;

    fn resolved(hosts_file: &str, name: &str) -> String {
        let nets = ["10.1.0.1/24", "2001:db8::1/64"].map(|net| net.parse().unwrap());
        let mut host = Host::new("a", vec![Interface::loopback(), Interface::new("eth0", nets)]);
        host.names.own = Shared::new(Names::of_hosts_file(hosts_file));
        list(host.resolve(name))
    }

    #[test]
    fn addresses_come_in_the_order_of_glibc() {
        assert_eq!(resolved("10.1.0.1 a\n2001:db8::1 a", "a"), "2001:db8::1, 10.1.0.1");
        assert_eq!(resolved("10.1.0.1 a\n127.0.1.1 a", "a"), "127.0.1.1, 10.1.0.1");
        assert_eq!(resolved("2001:db9::1 b\n10.1.0.2 b", "b"), "10.1.0.2, 2001:db9::1");
    }

    #[test]
    fn a_hosts_file_has_aliases_and_comments_in_any_letter_case() {
        let file = "# 10.1.0.9 a\r\n10.1.0.1\tA.example  A # b\r\nc slots=4\n";
        assert_eq!(
            ["a", "a.EXAMPLE", "b", "c"].map(|it| resolved(file, it)),
            ["10.1.0.1", "10.1.0.1", "", ""]
        );
    }
}
