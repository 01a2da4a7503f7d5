//! The text of `ip addr`, `ip -br addr` and `ip -o addr`.

use std::net::IpAddr;

use wireup_protocol::host::IpNet;

use super::ifconfig;
use super::link::{Link, Source};
use super::paste::{Line, Words, is_any, starts_with};
use crate::format::error::Result;

pub(super) const HELP: &str = "save the output of the command unchanged";
const FAMILIES: [&str; 2] = ["inet", "inet6"];
const STATES: [&str; 6] = ["UP", "DOWN", "UNKNOWN", "LOWERLAYERDOWN", "DORMANT", "NOTPRESENT"];

/// The line with which an interface begins, and the interface's name.
enum Heading<'a> {
    /// `2: eth0: <UP> mtu 1500`
    Full(&'a str),
    /// `2: eth0 inet 10.0.0.1/24`
    OneLine(&'a str),
    /// `eth0 UP 10.0.0.1/24`
    Brief(&'a str),
    Ifconfig(&'a str),
}

fn is_index(word: &str) -> bool {
    word.strip_suffix(':').is_some_and(|index| index.parse::<u32>().is_ok())
}

fn heading<'a>(words: &Words<'a>) -> Option<Heading<'a>> {
    // Keeps a title such as `Link down again` from passing for an interface.
    let is_address =
        |word: &&str| word.contains([':', '.']) && word.contains(|c: char| c.is_ascii_digit());
    match *words.0 {
        [index, name, flags, ..] if is_index(index) && flags.starts_with('<') => {
            name.strip_suffix(':').map(Heading::Full)
        }
        [index, name, ..] if is_index(index) && words.is(2, &FAMILIES) => {
            Some(Heading::OneLine(name))
        }
        [name, state, ref rest @ ..] if is_any(state, &STATES) && !name.ends_with(':') => {
            let bare = rest.is_empty() && STATES.contains(&state);
            (bare || rest.first().is_some_and(is_address)).then_some(Heading::Brief(name))
        }
        _ => ifconfig::name(words).map(Heading::Ifconfig),
    }
}

pub(super) fn is_heading(words: &Words) -> bool {
    heading(words).is_some()
}

/// The interface that a line begins. `ip -o addr` has a line for each address, so it begins none.
pub(super) fn begins<'a>(words: &Words<'a>) -> Option<&'a str> {
    match heading(words)? {
        Heading::Full(name) | Heading::Brief(name) | Heading::Ifconfig(name) => {
            name.split('@').next()
        }
        Heading::OneLine(_) => None,
    }
}

/// Whether it is one of the lines below a heading that must not be lost.
pub(super) fn has_address(words: &Words) -> bool {
    words.is(0, &FAMILIES) || words.0.iter().all(|word| word.parse::<IpNet>().is_ok())
}

pub(super) fn parse(lines: &[Line]) -> Result<Vec<Link>> {
    let mut links: Vec<Link> = Vec::new();
    let mut has_hardware_line = false;
    for line in lines {
        let words = line.words();
        if let Some(heading) = heading(&words) {
            has_hardware_line = false;
            begin(heading, &words, line, &mut links)?;
            continue;
        }
        let is_hardware_line = starts_with(line.text, "link/");
        let lost_heading =
            (is_hardware_line && has_hardware_line) || (is_index(words.0[0]) && words.has("mtu"));
        has_hardware_line |= is_hardware_line;
        match links.last_mut() {
            _ if lost_heading => {
                return Err(
                    line.error("the first line of this interface is missing or damaged", HELP)
                );
            }
            Some(link) if words.is(0, &["link/ether", "ether"]) => {
                link.address = words.0.get(1).map(|&address| address.to_owned());
            }
            Some(link) if link.source == Source::Ifconfig => ifconfig::detail(link, &words, line)?,
            Some(link) if words.is(0, &FAMILIES) => add_address(link, &words, line)?,
            None if words.is(0, &FAMILIES) => {
                return Err(line.error("an address comes before any interface", HELP));
            }
            // A terminal has wrapped the list of addresses.
            Some(link) if link.source == Source::Brief && has_address(&words) => {
                add_listed(link, &words.0, line)?;
            }
            _ if words.0.windows(2).any(is_address_line) => {
                return Err(line.error("something stands before this address", HELP));
            }
            _ => {}
        }
    }
    Ok(ifconfig::join_aliases(links))
}

fn is_address_line(pair: &[&str]) -> bool {
    is_any(pair[0], &FAMILIES) && pair[1].parse::<IpNet>().is_ok()
}

fn begin(heading: Heading, words: &Words, line: &Line, links: &mut Vec<Link>) -> Result<()> {
    let word = |key| words.after(key).map(str::to_owned);
    let mut link = match heading {
        Heading::Full(name) => Link {
            flags: flags(words.0[2], line)?,
            mtu: words.after("mtu").map(|value| mtu(value, line)).transpose()?,
            qdisc: word("qdisc").map(|qdisc| qdisc.to_lowercase()),
            master: word("master"),
            ..Link::new(name, Source::Ip)
        },
        Heading::OneLine(name) => {
            let mut link = links
                .pop_if(|link| link.ifname == name)
                .unwrap_or_else(|| Link::new(name, Source::Brief));
            let first = line.text.split('\\').next().unwrap_or_default();
            add_address(&mut link, &Words(first.split_whitespace().skip(2).collect()), line)?;
            link
        }
        Heading::Brief(name) => {
            let mut link =
                Link { operstate: Some(words.0[1].to_owned()), ..Link::new(name, Source::Brief) };
            add_listed(&mut link, &words.0[2..], line)?;
            link
        }
        Heading::Ifconfig(name) => ifconfig::link(name, words, line)?,
    };
    link.ifindex = words.0[0].strip_suffix(':').and_then(|index| index.parse().ok());
    links.push(link);
    Ok(())
}

/// The words between `<` and `>`.
pub(super) fn flags(word: &str, line: &Line) -> Result<Vec<String>> {
    let list = word.split_once('<').and_then(|(_, rest)| rest.strip_suffix('>'));
    let list = list.ok_or_else(|| line.error("the list of flags is cut short", HELP))?;
    Ok(list.split(',').map(str::to_owned).collect())
}

pub(super) fn mtu(value: &str, line: &Line) -> Result<u32> {
    value.parse().map_err(|_| line.error(format!("`{value}` is not an MTU"), HELP))
}

/// `inet 10.0.0.1/24 scope global eth0:1`
fn add_address(link: &mut Link, words: &Words, line: &Line) -> Result<()> {
    let net = own_net(words.0.get(1).unwrap_or(&""), words.after("peer"), line)?;
    let label =
        words.0.last().filter(|last| net.addr().is_ipv4() && last.starts_with(&link.ifname));
    // A stray mark after the interface's own name makes no label.
    let label = label.map(|label| label.trim_end_matches(|c: char| c.is_ascii_punctuation()));
    link.add(net, label.filter(|label| label.len() > link.ifname.len()));
    link.addr_info.last_mut().expect("one was just added").dadfailed = words.has("dadfailed");
    Ok(())
}

fn add_listed(link: &mut Link, mut words: &[&str], line: &Line) -> Result<()> {
    loop {
        words = match *words {
            [] => return Ok(()),
            [key, _, ref rest @ ..] if is_any(key, &["metric"]) => rest,
            [own, key, peer, ref rest @ ..] if is_any(key, &["peer"]) => {
                link.add(own_net(own, Some(peer), line)?, None);
                rest
            }
            [own, ref rest @ ..] => {
                link.add(own_net(own, None, line)?, None);
                rest
            }
        };
    }
}

/// On a point-to-point link the prefix length is written after the peer's address.
fn own_net(address: &str, peer: Option<&str>, line: &Line) -> Result<IpNet> {
    let with_peer = || {
        IpNet::new(address.parse::<IpAddr>().ok()?, peer?.parse::<IpNet>().ok()?.prefix_len()).ok()
    };
    address.parse().ok().or_else(with_peer).ok_or_else(|| {
        line.error(format!("`{address}` is not an address with a prefix length"), HELP)
    })
}
