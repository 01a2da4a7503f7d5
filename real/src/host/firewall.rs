//! This host's firewall, as its own tools list it. The kernel is asked first which tables there
//! are, so that a missing tool or a lack of rights is never taken for a host without rules.

use std::fs;
use std::io::{self, ErrorKind};

use netlink_sys::protocols::NETLINK_NETFILTER;
use wireup_protocol::host::capture::{Firewall, Listing};

use super::dump::{Attributes, dump_of};
use super::tools::run;

/// `NFT_MSG_GETTABLE` of `NFNL_SUBSYS_NFTABLES`, from `linux/netfilter/nf_tables.h`.
const GET_TABLE: u16 = 10 << 8 | 1;
const HEADER: usize = 4;
const NFTA_TABLE_NAME: u16 = 1;
const IPTABLES_TABLES: [&str; 5] = ["filter", "nat", "mangle", "raw", "security"];

/// A family that iptables serves.
struct Family {
    number: u8,
    tool: &'static str,
    /// Lists the tables in use of the kernel's older kind, if it has that kind at all.
    legacy_tables: &'static str,
}

const FAMILIES: [Family; 2] = [
    Family { number: 2, tool: "iptables", legacy_tables: "/proc/net/ip_tables_names" },
    Family { number: 10, tool: "ip6tables", legacy_tables: "/proc/net/ip6_tables_names" },
];

pub(super) fn read() -> Firewall {
    let mut firewall = Firewall::default();
    let listed = list_nftables(&mut firewall.listings);
    firewall.unread = listed.and(list_legacy(&mut firewall.listings)).err();
    if firewall.listings.iter().flat_map(|it| &it.lines).any(|line| line.contains("--match-set")) {
        // Without the sets, the rules that use them are doubt of their own.
        firewall.listings.extend(list("ipset save").ok());
    }
    firewall
}

fn list(command: &str) -> Result<Listing, String> {
    let output = run(&command.split(' ').collect::<Vec<_>>())?;
    Ok(Listing { command: command.to_owned(), lines: output.lines().map(str::to_owned).collect() })
}

fn why(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::PermissionDenied => "only root may list it".to_owned(),
        _ => error.to_string(),
    }
}

fn list_nftables(listings: &mut Vec<Listing>) -> Result<(), String> {
    // Asking a kernel that lacks nftables would load it.
    if lacks_nftables() {
        return Ok(());
    }
    let tables =
        dump_of(NETLINK_NETFILTER, GET_TABLE, &[0; HEADER]).map_err(|error| why(&error))?;
    if tables.is_empty() {
        return Ok(());
    }
    let by_nft = list("nft list ruleset");
    // `iptables-save` shows more of the rules that iptables made.
    let mut unlisted = tables.len();
    for family in FAMILIES {
        let is_its = |table: &&Vec<u8>| {
            let name = Attributes::after(HEADER, table).name(NFTA_TABLE_NAME).unwrap_or_default();
            table.first() == Some(&family.number) && IPTABLES_TABLES.contains(&&*name)
        };
        let count = tables.iter().filter(is_its).count();
        let saved = (count > 0).then(|| list(&format!("{}-nft-save", family.tool)));
        if let Some(Ok(saved)) = saved {
            unlisted -= count.min(saved.lines.iter().filter(|line| line.starts_with('*')).count());
            listings.push(saved);
        }
    }
    match by_nft {
        Ok(listing) => listings.push(listing),
        Err(why) if unlisted > 0 => return Err(why),
        Err(_) => {}
    }
    Ok(())
}

/// Anyone may read the names of the kernel's functions. A container may hide them all.
fn lacks_nftables() -> bool {
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    symbols.contains(" tcp_v4_rcv") && !symbols.contains(" nft_do_chain")
}

fn list_legacy(listings: &mut Vec<Listing>) -> Result<(), String> {
    for Family { tool, legacy_tables, .. } in FAMILIES {
        match fs::read(legacy_tables) {
            Ok(names) if !names.is_empty() => {
                // Before release 1.8 it is the only kind, and has no such name.
                let own = list(&format!("{tool}-legacy-save"));
                listings.push(own.or_else(|why| older(tool).ok_or(why))?);
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(why(&error)),
            _ => {}
        }
    }
    Ok(())
}

fn older(tool: &str) -> Option<Listing> {
    let is_legacy = |it: &Listing| {
        it.lines.first().is_some_and(|line| line.contains(" v1.4.") || line.contains(" v1.6."))
    };
    list(&format!("{tool}-save")).ok().filter(is_legacy)
}
