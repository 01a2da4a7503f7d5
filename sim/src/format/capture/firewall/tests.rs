use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wireup_protocol::host::{Host, Interface};

use super::*;
use crate::model::fabric::firewall::{Hook, Passing, Rejection};
use crate::model::fabric::{Packet, State};

const LISTINGS: [&str; 9] = [
    "docker.iptables.txt",
    "docker.nft.txt",
    "firewalld.nft.json",
    "firewalld.nft.txt",
    "site.nft.json",
    "site.nft.txt",
    "ufw.ip6tables.txt",
    "ufw.iptables.txt",
    "ufw.nft.txt",
];

fn stored(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/firewalls");
    std::fs::read_to_string(folder.join(name)).unwrap()
}

fn read(text: &str) -> Result<Firewall> {
    let lines = (1..).zip(text.lines()).map(|(number, text)| Line { number, text: text.trim() });
    let lines: Vec<Line> = lines.filter(|line| !line.text.is_empty()).collect();
    let mut listing = Listing::default();
    for line in take(&lines, &mut listing)? {
        if let Ok(json @ Value::Object(_)) = serde_json::from_str(line.text) {
            listing.add_json(&json, &line)?;
        }
    }
    Ok(listing.finish()?.unwrap_or_default())
}

/// What a dial of the host that `lab/rulesets.py` builds comes to, in that script's words.
fn fate(firewall: &Firewall, nic: &str, from: &str, to: &str, port: u16) -> &'static str {
    let nets = |nets: &[&str]| nets.iter().map(|net| net.parse().unwrap()).collect::<Vec<_>>();
    let eth0 = Interface::new("eth0", nets(&["10.0.0.1/24", "10.9.0.1/24", "fd00::1/64"]));
    let host = Host::new("node", vec![eth0, Interface::new("ib0", nets(&["10.1.0.1/24"]))]);
    let nic = Some(usize::from(nic == "ib0"));
    let address = |text: &str, port| SocketAddr::from((text.parse::<IpAddr>().unwrap(), port));
    let syn = Packet::tcp(address(from, 40000), address(to, port), State::New);
    let (inward, outward) = ([Hook::Prerouting, Hook::Input], [Hook::Output, Hook::Postrouting]);
    for (packet, hooks) in [(syn, inward), (syn.reply(), outward), (syn.reply().reply(), inward)] {
        let (came_in, goes_out) = if hooks == inward { (nic, None) } else { (None, nic) };
        let at = Passing { host: &host, packet: &packet, came_in, goes_out };
        let chains = hooks.into_iter().flat_map(|hook| [(hook, false), (hook, true)]);
        for (hook, nat) in chains.filter(|&(_, nat)| !nat || packet == syn) {
            return match firewall.judge(hook, nat, &at).map_err(|stop| stop.rejection) {
                Ok(pass) if pass.doubt.is_none() => continue,
                Ok(_) => "doubt",
                Err(None) => "silent",
                Err(Some(Rejection::TcpReset | Rejection::PortUnreachable)) => "refused",
                Err(Some(Rejection::NetUnreachable)) => "no-net",
                Err(Some(Rejection::AdminProhibited)) if syn.to.is_ipv6() => "denied",
                Err(Some(_)) => "no-host",
            };
        }
    }
    "open"
}

fn dial(text: &str, port: u16) -> &'static str {
    fate(&read(text).unwrap(), "eth0", "10.0.0.2", "10.0.0.1", port)
}

fn nft(rules: &str) -> String {
    format!("table inet t {{\nchain c {{\ntype filter hook input priority 0\n{rules}\n}}\n}}\n")
}

fn iptables(rule: &str) -> String {
    format!("*filter\n:INPUT ACCEPT [0:0]\n-A INPUT {rule}\nCOMMIT\n")
}

#[test]
fn each_listing_gives_the_fates_that_linux_gave() {
    // Docker's published port and ufw's limit on ssh are beyond the model.
    let cases: [(&str, &[&str], &[u16]); 9] = [
        ("docker", &["iptables.txt"], &[8080]),
        ("docker", &["nft.txt"], &[8080]),
        ("firewalld", &["nft.txt"], &[]),
        ("firewalld", &["nft.json"], &[]),
        ("site", &["nft.txt"], &[]),
        ("site", &["nft.txt", "nft.json"], &[]),
        ("ufw", &["iptables.txt", "ip6tables.txt"], &[22]),
        ("ufw", &["nft.txt"], &[22]),
        ("ufw", &["nft.txt", "iptables.txt", "ip6tables.txt"], &[22]),
    ];
    for (name, files, doubtful) in cases {
        let text: String = files.iter().map(|file| stored(&format!("{name}.{file}"))).collect();
        let firewall = read(&text).unwrap();
        let recorded = stored(&format!("{name}.fates"));
        let rows: Vec<Vec<&str>> =
            recorded.lines().map(|row| row.split_whitespace().collect()).collect();
        assert_eq!(rows.len(), 6);
        for row in &rows[1..] {
            for (port, seen) in rows[0].iter().zip(row).skip(3) {
                let port = port.parse().unwrap();
                let fate = fate(&firewall, row[0], row[1], row[2], port);
                let is_right = fate == *seen || (fate == "doubt" && doubtful.contains(&port));
                assert!(is_right, "{name} {files:?}: {} to {port} is {seen}, not {fate}", row[1]);
            }
        }
    }
}

#[test]
fn json_gives_the_same_rules_as_text() {
    let rules = |name: &str| {
        let firewall = read(&stored(name)).unwrap();
        let chains = firewall.chains().iter().filter(|chain| !chain.name.starts_with("netdev"));
        let rules = chains.flat_map(|chain| chain.rules.iter().map(|rule| (chain.base, rule)));
        rules.map(|(base, rule)| (base, rule.tests.clone(), rule.action)).collect::<Vec<_>>()
    };
    for name in ["firewalld", "site"] {
        let (text, json) = (rules(&format!("{name}.nft.txt")), rules(&format!("{name}.nft.json")));
        assert_eq!(text.len(), json.len());
        text.iter().zip(&json).for_each(|(text, json)| assert_eq!(text, json));
    }
}

#[test]
fn what_is_not_understood_is_doubt_for_the_packets_that_reach_it() {
    let of_nft = [
        "meta skuid 5 tcp dport 1 drop",
        "ct original ip saddr 1.2.3.4 tcp dport 1 drop",
        "ip saddr & 255.0.255.0 == 1.0.3.0 tcp dport 1 drop",
        "limit rate over 10/second burst 5 packets tcp dport 1 drop",
        "ct count over 5 tcp dport 1 reject",
        "ip saddr @missing tcp dport 1 drop",
        "iifname $lan tcp dport 1 drop",
        "tcp dport 1 meter m size 65535 { ip saddr limit rate 1/second } drop",
        "tcp dport 1 xt match \"recent\" drop",
        "tcp dport 1 # recent: UPDATE counter packets 0 bytes 0 drop",
        "tcp dport 1 queue to 3",
        "tcp dport 1 meta mark set 0x1",
        "tcp sport 1 notrack\nct state new,established accept\ndrop",
        "tcp dport 1 notrack\nct state untracked drop",
        "tcp dport 1 jump {\ndrop\n}",
        "tcp dport 1 jump nowhere",
        "tcp dport 1 @th,0,16 0x16 accept",
        "tcp dport 1 tcp flags psh drop",
    ];
    let of_iptables = [
        "-m owner --uid-owner 5 -p tcp --dport 1 -j DROP",
        "-p tcp --dport 1 -m socket -j DROP",
        "-p tcp --dport 1 -m set --match-set missing src -j DROP",
        "-p tcp --dport 1 -s node3 -j DROP",
        "-p tcp --dport 1 -j NFQUEUE --queue-num 1",
    ];
    let growing = nft("add @s { ip saddr }\nip saddr @s tcp dport 1 drop")
        .replace("chain c", "set s {\ntype ipv4_addr\n}\nchain c");
    let bridge = nft("tcp dport 1 drop").replace("inet", "bridge");
    for text in
        of_nft.map(nft).into_iter().chain(of_iptables.map(iptables)).chain([growing, bridge])
    {
        assert_eq!([1, 2].map(|port| dial(&text, port)), ["doubt", "open"], "{text}");
    }
}

#[test]
fn a_drop_is_not_certain_once_a_rule_may_have_changed_the_packet() {
    let marks = nft("tcp dport 1 meta mark set 1").replace("table inet t", "table inet a");
    let text = marks + &nft("meta mark 1 accept\ndrop").replace("priority 0", "priority 1");
    assert_eq!([1, 2].map(|port| dial(&text, port)), ["doubt", "silent"]);
}

#[test]
fn rules_that_are_told_of_and_not_listed_are_doubt() {
    let legacy =
        "# Warning: iptables-legacy tables present, use iptables-legacy-save to see them\n";
    let accepts = iptables("-j ACCEPT");
    for (text, expected) in [
        (format!("{legacy}{accepts}"), "doubt"),
        (
            format!("{legacy}{accepts}# Generated by iptables-save v1.8.9 on Monday\n{accepts}"),
            "open",
        ),
        ("# Table `filter' is incompatible, use 'nft' tool.\n".to_owned(), "doubt"),
        ("Chain INPUT (policy ACCEPT)\nDROP tcp -- anywhere anywhere\n".to_owned(), "doubt"),
        ("Status: active\n".to_owned(), "doubt"),
        ("Operation not permitted (you must be root)\n".to_owned(), "doubt"),
        (
            "netlink: Error: cache initialization failed: Operation not permitted\n".to_owned(),
            "doubt",
        ),
        (format!("Status: active\n{accepts}"), "open"),
    ] {
        assert_eq!(dial(&text, 1), expected, "{text}");
    }
}

#[test]
fn other_ways_to_list_rules_are_read() {
    let set = "create bad hash:net family inet\nadd bad 10.0.0.0/30\n";
    let in_set = iptables("-m set --match-set bad src -j DROP");
    for (text, expected) in [
        (
            "-P INPUT DROP\n-N ssh\n-A INPUT -j ssh\n-A ssh -p tcp --dport 22 -j ACCEPT".to_owned(),
            ["open", "silent"],
        ),
        (format!("$ sudo ip6tables-save\n{}", iptables("-j DROP")), ["open", "open"]),
        (format!("{in_set}{set}"), ["silent", "silent"]),
        (format!("{in_set}{}", set.replace("/30", "/31")), ["open", "open"]),
        (
            nft(
                "iif eth0 notrack\nct state established tcp dport 22 accept\ntcp dport 22 accept\ntcp dport 23 drop",
            ),
            ["open", "silent"],
        ),
        (nft("# all but ssh\ntcp dport != ssh drop # of course"), ["open", "silent"]),
        (nft("drop").replace("chain c", "flags dormant\nchain c"), ["open", "open"]),
        (
            "table filter { chain c { type filter hook input priority 0; policy drop; }; }"
                .to_owned(),
            ["silent"; 2],
        ),
    ] {
        assert_eq!([22, 23].map(|port| dial(&text, port)), expected, "{text}");
    }
}

#[test]
fn hosts_that_differ_only_in_their_counts_have_one_firewall() {
    for (name, none, some) in [
        ("ufw.nft.txt", "packets 0 bytes 0", "packets 7 bytes 99"),
        ("docker.iptables.txt", "[0:0]", "[7:99]"),
    ] {
        assert_eq!(read(&stored(name)), read(&stored(name).replace(none, some)));
    }
}

#[test]
fn damage_and_excess_are_refused_with_their_cause() {
    let members = format!("set s {{ elements = {{ {} }} }}\nchain c", "1,".repeat(50_000));
    for (text, cause) in [
        (nft("drop").replace("}\n}", "}"), "cut short"),
        (iptables("-j DROP").replace("COMMIT", ""), "cut short"),
        (nft("tcp dport 22\ndrop"), "does nothing"),
        (iptables("-p tcp\n--dport 22 -j DROP"), "no line of `iptables-save`"),
        ("-A INPUT -j DROP".to_owned(), "in no table"),
        (nft("drop") + "add rule inet t c accept", "in no table"),
        (nft("jump c"), "loop"),
        (nft("drop") + &nft("drop\ndrop"), "disagree"),
        (nft(&"{".repeat(100_000)), "the limit is 16"),
        (iptables(&"-j DROP\n-A INPUT ".repeat(100_000)), "the limit is 100000"),
        (nft(&"ip ttl @s drop\n".repeat(41)).replace("chain c", &members), "the limit is 2000000"),
        (
            nft(&format!("ip ttl @s tcp dport vmap {{ {} }}", "1 : drop,".repeat(41)))
                .replace("chain c", &members),
            "the limit is 2000000",
        ),
    ] {
        let error = read(&text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_never_panics(name in prop::sample::select(&LISTINGS[..]), edits in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index)>(), 1..4)) {
        let text = stored(name);
        let mut words: Vec<&str> = text.split_inclusive([' ', '\n']).collect();
        for (to, from) in edits {
            let (to, from) = (to.index(words.len()), from.index(words.len()));
            words[to] = if from % 4 == 0 { "" } else { words[from] };
        }
        if let Ok(firewall) = read(&words.concat()) {
            fate(&firewall, "eth0", "10.0.0.2", "10.0.0.1", 22);
        }
    }

    #[test]
    fn both_tools_drop_just_what_a_rule_names(ends: (u16, u16), port: u16, length in 0..=32u32, host: u8, not_port: bool, not_net: bool) {
        let (first, last) = (ends.0.min(ends.1), ends.0.max(ends.1));
        let in_net = u32::from(host ^ 2).leading_zeros() >= length;
        let drops = ((first..=last).contains(&port) != not_port) && (in_net != not_net);
        let [p, n] = [not_port, not_net].map(|not| if not { "!=" } else { "" });
        let of_nft = nft(&format!("ip saddr {n} 10.0.0.{host}/{length} tcp dport {p} {first}-{last} drop"));
        let [p, n] = [not_port, not_net].map(|not| if not { "!" } else { "" });
        let of_iptables = iptables(&format!("{n} -s 10.0.0.{host}/{length} -p tcp -m tcp {p} --dport {first}:{last} -j DROP"));
        for text in [of_nft, of_iptables] {
            prop_assert_eq!(dial(&text, port), if drops { "silent" } else { "open" }, "{}", text);
        }
    }
}
