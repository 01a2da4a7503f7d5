use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use wireup_protocol::host::{Query, RouteKind};

use super::*;
use crate::format::spec::InterfaceSpec;

const IP: &str = "\
1: lo: <LOOPBACK,UP,LOWER_UP> mtu 65536 qdisc noqueue state UNKNOWN
    inet 127.0.0.1/8 scope host lo
2: docker0: <NO-CARRIER,BROADCAST,MULTICAST,UP> mtu 1500 qdisc noqueue state DOWN
    link/ether 02:00:00:00:01:02 brd ff:ff:ff:ff:ff:ff
    inet 172.17.0.1/16 scope global docker0
3: eth0@if3: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 9000 qdisc noqueue state UP
    link/ether 02:00:00:00:01:01 brd ff:ff:ff:ff:ff:ff
    inet 10.1.0.1/24 brd 10.1.0.255 scope global dynamic eth0
       valid_lft forever preferred_lft forever
    inet 10.3.0.1/24 scope global eth0:1
    inet6 fe80::1/64 scope link
";
const JSON: &str = r#"[{"ifname":"lo","flags":["UP"],"addr_info":[{"local":"127.0.0.1","prefixlen":8}]},{},
{"ifname":"docker0","flags":["NO-CARRIER","UP"],"addr_info":[{},{"local":"172.17.0.1","prefixlen":16}]},
{"ifname":"eth0","flags":["UP"],"mtu":9000,"addr_info":[{"local":"10.1.0.1","prefixlen":24},
{"local":"10.3.0.1","prefixlen":24,"label":"eth0:1"},{"local":"fe80::1","prefixlen":64}]}]"#;
const IFCONFIG: &str = "\
docker0: flags=4099<UP,BROADCAST,MULTICAST>  mtu 1500
        inet 172.17.0.1  netmask 255.255.0.0  broadcast 0.0.0.0

eth0: flags=4163<UP,BROADCAST,RUNNING,MULTICAST>  mtu 9000
        inet 10.1.0.1  netmask 255.255.255.0  broadcast 0.0.0.0
        inet6 fe80::1  prefixlen 64  scopeid 0x20<link>
        RX packets 5  bytes 430 (430.0 B)

eth0:1: flags=4163<UP,BROADCAST,RUNNING,MULTICAST>  mtu 9000
        inet 10.3.0.1  netmask 0xffffff00

lo: flags=73<UP,LOOPBACK,RUNNING>  mtu 65536
        inet 127.0.0.1  netmask 255.0.0.0
";
const OLD_IFCONFIG: &str = "\
docker0   Link encap:Ethernet  HWaddr 02:00:00:00:01:02
          inet addr:172.17.0.1  Bcast:0.0.0.0  Mask:255.255.0.0
          UP BROADCAST MULTICAST  MTU:1500  Metric:1
eth0      Link encap:Ethernet  HWaddr 02:00:00:00:01:01
          inet addr:10.1.0.1  Bcast:0.0.0.0  Mask:255.255.255.0
          inet6 addr: fe80::1/64 Scope:Link
          UP BROADCAST RUNNING MULTICAST  MTU:9000  Metric:1
eth0:1    Link encap:Ethernet  HWaddr 02:00:00:00:01:01
          inet addr:10.3.0.1  Bcast:0.0.0.0  Mask:255.255.255.0
          UP BROADCAST RUNNING MULTICAST  MTU:9000  Metric:1
lo        Link encap:Local Loopback
          inet addr:127.0.0.1  Mask:255.0.0.0
          UP LOOPBACK RUNNING  MTU:65536  Metric:1
";
const BRIEF: &str = "\
lo         UNKNOWN  127.0.0.1/8
docker0    DOWN     172.17.0.1/16
eth0@if3   UP       10.1.0.1/24 metric 100 10.3.0.1/24
  fe80::1/64
eth1       DOWN     10.2.0.1/24
";
const ROUTES: &str = "\
default via 10.1.0.254 dev eth0
10.1.0.0/24 dev eth0 proto kernel scope link metric 100
172.17.0.0/16 dev docker0 linkdown
unreachable 10.9.0.0/16
";
const OTHER_TABLE: &str = "default via 10.3.0.254 dev eth0 table rail\n";
const RULES: &str = "\
0:\tfrom all lookup local
5:\tfrom all fwmark 0x80000/0xff0000 unreachable
9:\tfrom 10.3.0.0/24 lookup rail
32766:\tfrom all lookup main
";
const HOST: &str = "lo 127.0.0.1/8; docker0 172.17.0.1/16 no-carrier; eth0 10.1.0.1/24 10.3.0.1/24 eth0:1 fe80::1/64 mtu 9000";

fn captured(text: &str) -> Captured {
    Captured::new("n1".to_owned(), vec![("n1.txt".into(), one(text))]).unwrap()
}

fn routes(reading: &Reading) -> Vec<Route<String>> {
    reading.routing.routes.iter().map(|(route, _)| route.clone()).collect()
}

fn interfaces(reading: &Reading) -> Vec<InterfaceSpec> {
    let (links, source) = host::links(reading, &routes(reading)).unwrap();
    let interfaces = host::interfaces(&links, source);
    interfaces.iter().map(|(it, host_only)| describe::interface(it, *host_only)).collect()
}

fn outline(capture: &Reading) -> String {
    let line = |mut it: InterfaceSpec| {
        it.addrs.sort_by_key(|addr| addr.starts_with("fe80"));
        it.addrs.insert(0, it.name);
        it.addrs.extend(it.up.map(|_| "down".to_owned()));
        it.addrs.extend(it.carrier.map(|_| "no-carrier".to_owned()));
        it.addrs.extend(it.mtu.map(|mtu| format!("mtu {mtu}")));
        it.addrs.join(" ")
    };
    interfaces(capture).into_iter().map(line).collect::<Vec<_>>().join("; ")
}

fn one(text: &str) -> Reading {
    let [capture] = parse(text, Content::Any)
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
        .try_into()
        .unwrap();
    capture
}

fn problem(text: &str) -> String {
    parse(text, Content::Any).unwrap_err().to_string()
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

fn names(text: &str) -> Vec<String> {
    let captures = parse(text, Content::Any).unwrap();
    captures.iter().filter(|it| !it.is_empty()).for_each(|it| assert_eq!(outline(it), HOST));
    captures.into_iter().map(|it| it.name.unwrap()).collect()
}

#[test]
fn every_format_gives_the_same_host_however_it_is_pasted() {
    for clean in [IP, JSON, IFCONFIG, OLD_IFCONFIG] {
        for text in [
            clean.to_owned(),
            format!(
                "Réseau: nœud 0\nLink down again\n=====\n[me@n1 ~]$ ip addr\n{clean}\n[me@n1 ~]$ "
            ),
            format!(
                "\u{1b}]0;me@n1: ~\u{7}\u{1b}[?2004h\u{1b}[01;32mme@n1\u{1b}[00m:~$ ip a\n{clean}"
            ),
            format!("```console\n{clean}\n```\n"),
            clean.replace("eth0", "\u{1b}[36meth0\u{1b}[0m"),
            clean.replace(' ', "\u{a0} ").replace('\n', " \t\n\n"),
            clean
                .replace("inet", "INET")
                .replace("mtu", "Mtu")
                .replace("UP", "up")
                .replace("flags", "Flags"),
            prefixed("\t  ", clean),
            prefixed("> > ", clean),
            prefixed("- ", clean),
            format!("`{}`", clean.trim()),
            format!("<pre>{}</pre>", clean.replace('<', "&lt;").replace('>', "&gt;")),
            prefixed("n1: ", clean),
            prefixed(" 7: ", clean),
        ] {
            assert_eq!(outline(&one(&text)), HOST, "{text}");
        }
    }
}

#[test]
fn the_short_forms_take_the_meaning_of_down_from_the_routes() {
    let start =
        "lo 127.0.0.1/8; docker0 172.17.0.1/16 no-carrier; eth0 10.1.0.1/24 10.3.0.1/24 fe80::1/64";
    assert_eq!(outline(&one(BRIEF)), format!("{start}; eth1 10.2.0.1/24 no-carrier"));
    assert_eq!(
        outline(&one(&format!("{BRIEF}{ROUTES}"))),
        format!("{start}; eth1 10.2.0.1/24 down")
    );
    let one_line = "2: eth0    inet 10.1.0.1/24 scope global eth0\\  valid_lft forever\n2: eth0  inet 10.3.0.1/24 scope global eth0:1\\ valid_lft forever";
    assert_eq!(outline(&one(one_line)), "eth0 10.1.0.1/24 10.3.0.1/24 eth0:1");
}

#[test]
fn bonds_bridges_and_tunnels_are_told_apart() {
    let text = "\
2: eno1: <BROADCAST,MULTICAST,SLAVE,UP,LOWER_UP> mtu 9000 qdisc mq master bond0 state UP
3: bond0: <BROADCAST,MULTICAST,MASTER,UP,LOWER_UP> mtu 9000 qdisc noqueue state UP
4: guests: <NO-CARRIER,BROADCAST,MULTICAST,UP> mtu 1500 qdisc noqueue state DOWN
5: tun0@NONE: <POINTOPOINT> mtu 1500 qdisc noop state DOWN
    inet 10.8.0.6 peer 10.8.0.5/32 scope global tun0";
    let [member, bond, bridge, tunnel] = interfaces(&one(text)).try_into().unwrap();
    assert_eq!((member.bond_member, bond.bridge, bridge.bridge), (true, None, Some(true)));
    assert_eq!((&*tunnel.name, tunnel.up, &*tunnel.addrs[0]), ("tun0", Some(false), "10.8.0.6/32"));
}

#[test]
fn labels_and_prompts_part_the_hosts_of_one_file() {
    let mixed: String = IP.lines().map(|line| format!("n2: {line}\nn1: {line}\n")).collect();
    assert_eq!(
        names(&format!("Note: from pdsh\n{mixed}n3: bash: ip: command not found\n")),
        ["n1", "n2", "n3"]
    );
    // srun breaks a long line, and labels each piece.
    let (start, end) = JSON.split_at(41);
    let tasks =
        format!("0: {start}\n{}1: gpu7\n{}", prefixed("0: ", end), prefixed("1: ", IFCONFIG));
    assert_eq!(names(&tasks), ["task0", "gpu7"]);
    assert_eq!(names(&format!("== n1 ==\n{IP}------\nn2\n------\n{JSON}")), ["n1", "n2"]);
    assert_eq!(
        names(&format!("[me@n1 ~]$ ip a\n{IP}me@n1:~$ ssh root@n2 ip a\n{IP}")),
        ["n1", "n2"]
    );
    for title in [
        "**HOST**",
        "HOST:",
        "### On HOST",
        "HOST\n```console\n$ ifconfig",
        "HOST:~$ ifconfig",
        "(base) HOST:/tmp # ifconfig",
    ] {
        let paste = ["n1", "n2"].map(|name| format!("{}\n{IFCONFIG}", title.replace("HOST", name)));
        assert_eq!(names(&paste.concat()), ["n1", "n2"], "{title}");
    }
    let later = format!("n1\n{IP}n2\n{IP}n1\n{ROUTES}");
    let readings = parse(&later, Content::Any).unwrap();
    assert_eq!(readings.iter().map(Reading::has_routes).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn every_form_of_the_routes_gives_the_same_table() {
    let json = r#"[{"dst":"default","nexthops":[{"gateway":"10.1.0.254","dev":"eth0"}]},
        {"dst":"10.1.0.0/24","dev":"eth0","metric":100},{"dst":"172.17.0.0/16","dev":"docker0"},
        {"type":"unreachable","dst":"10.9.0.0/16"},{"type":"local","dst":"10.0.0.1","dev":"eth0","table":"local"}]"#;
    let table = "Kernel IP routing table\nDestination Gateway Genmask Flags Metric Ref Use Iface\n\
        0.0.0.0 10.1.0.254 0.0.0.0 UG 0 0 0 eth0\n10.1.0.0 0.0.0.0 255.255.255.0 U 100 0 0 eth0 0 0 0\n\
        172.17.0.0 0.0.0.0 255.255.0.0 U 0 0 0 docker0\n10.9.0.0 - 255.255.0.0 ! 0 - 0 -";
    let hops = ROUTES.replace("default via", "Default routes\nDEFAULT\n\tnexthop VIA");
    let detailed = prefixed("unicast ", ROUTES).replace("unicast unreach", "unreach");
    let expected = routes(&one(ROUTES));
    assert_eq!(
        expected.iter().map(|it| it.to.to_string()).collect::<Vec<_>>(),
        ["0.0.0.0/0", "10.1.0.0/24", "172.17.0.0/16", "10.9.0.0/16"]
    );
    assert_eq!(expected[0].via, "10.1.0.254".parse().ok());
    assert_eq!((expected[1].metric, expected[3].kind), (100, RouteKind::Unreachable));
    for text in [json, table, &hops, &detailed, &format!("{IP}{ROUTES}"), &format!("{JSON}{json}")]
    {
        assert_eq!(routes(&one(text)), expected, "{text}");
    }
    for (text, to, via) in [
        ("default dev eth0 metric 1024 pref medium", "::/0", ""),
        ("default via inet6 fe80::1 dev eth0", "0.0.0.0/0", "fe80::1"),
        (
            r#"[{"dst":"default","via":{"family":"inet6","host":"fe80::1"},"dev":"eth0"}]"#,
            "0.0.0.0/0",
            "fe80::1",
        ),
        ("[::]/0 fe80::1 UG 1024 1 0 eth0\n[::]/0 [::] !n -1 1 0 lo", "::/0", "fe80::1"),
    ] {
        let [route] = routes(&one(text)).try_into().unwrap();
        assert_eq!((route.to, route.via), (to.parse().unwrap(), via.parse().ok()), "{text}");
    }
    for empty in ["[]\n", ""] {
        assert!(parse(empty, Content::Routes { ipv6: false }).unwrap()[0].has_routes());
    }
}

#[test]
fn rules_choose_a_table_by_its_name_or_number() {
    let json = r#"[{"priority":0,"src":"all","table":"local"},
        {"priority":5,"src":"all","fwmark":"0x80000","fwmask":"0xff0000","action":"unreachable"},
        {"priority":9,"src":"10.3.0.0","srclen":24,"table":"rail"},{"priority":32766,"src":"all","table":"main"}]"#;
    for rules in [RULES, json] {
        let captured = captured(&format!("{IP}{ROUTES}{OTHER_TABLE}{rules}"));
        assert_eq!(captured.gaps, []);
        let host = captured.machine().unwrap().host;
        let via = |from: &str| {
            let query = Query::to([192, 0, 2, 1].into()).from(from.parse().unwrap());
            host.route(&query).unwrap().hop().unwrap().via.unwrap().to_string()
        };
        assert_eq!([via("10.1.0.1"), via("10.3.0.1")], ["10.1.0.254", "10.3.0.254"]);
    }
    let both = one(&RULES.repeat(2).replacen("10.3.0.0/24", "all", 2)).rules;
    assert_eq!(both.iter().filter(|rule| rule.ipv6).count(), both.len() / 2);
}

#[test]
fn what_a_capture_tells_of_and_does_not_show_is_a_gap() {
    let everywhere = "0.0.0.0/0".parse().unwrap();
    let gaps = |more: &str| captured(&format!("{IP}10.1.0.0/24 dev eth0\n{more}")).gaps;
    assert_eq!(gaps(OTHER_TABLE), [Gap::Rules { to: everywhere }]);
    assert_eq!(gaps(RULES), [Gap::Tables]);
    assert_eq!(gaps(&format!("{RULES}local 10.1.0.1 dev eth0 table local proto kernel")), []);
    assert_eq!(gaps("default nhid 7"), [Gap::NextHop { to: everywhere }]);
    assert_eq!(
        gaps("default nhid 7\nid 7 group 1,5/2\nid 1 dev eth0\nid 2 via 10.1.0.9 dev eth0"),
        []
    );
    let odd = "9: from all uidrange 1000-1999 lookup main";
    assert_eq!(gaps(odd), [Gap::OddRule(odd.to_owned())]);
}

#[test]
fn what_would_change_the_answer_is_refused_with_its_cause() {
    for (text, cause) in [
        (IP.replace("10.3.0.1/24", "10.3.0/24"), "line 10: `10.3.0/24` is not an address"),
        (
            IP.replace("3: eth0@if3: <BROADCAST,MULTICAST,UP,LOWER_UP>", "3: eth0"),
            "line 6: the first line",
        ),
        (IP.replace("3: eth0@if3:", ""), "line 7: the first line"),
        (IP.replace("MULTICAST,UP,LOWER_UP", "UP.,LOWER_UP"), "flags of `eth0` are damaged"),
        (IP.replace("UP,LOWER_UP> mtu 9000", "U"), "flags is cut short"),
        (IP.to_uppercase(), "letter case has been changed"),
        (IP.repeat(2), "several hosts"),
        (format!("{}{IP}", prefixed("n1: ", IP)), "line 12: this line names no host"),
        (IP.replace("inet", "note"), "lists no address"),
        (format!("title\n{}", &JSON[..200]), "line 4: the JSON is cut short"),
        (JSON.replace("\"flags\"", "\"flag\""), "neither flags nor a state"),
        (JSON.replace("\"ifname\"", "\"name\""), "neither `ip -j addr`"),
        (OLD_IFCONFIG.replace("Mask", "Masque"), "LC_ALL=C"),
        (ROUTES.replace("10.1.0.0/24", "10.1.0/24"), "line 2: cannot read `10.1.0/24`"),
        (r#"{"format": 2}"#.to_owned(), "a later format needs a later wireup"),
        (ROUTES.replace("default", "1. default"), "line 1: cannot read `1.`"),
        (IP.replace("inet 10.3", "| inet 10.3"), "line 10: something stands before"),
        (IFCONFIG.replace("RUNNING,MULTI", "SIMPLEX,MULTI"), "macOS"),
        ("hello".to_owned(), "lists no interface"),
    ] {
        assert!(problem(&text).contains(cause), "{}\nlacks: {cause}", problem(&text));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_never_panics(
        clean in prop::sample::select(vec![IP, JSON, IFCONFIG, OLD_IFCONFIG, BRIEF, ROUTES, RULES]),
        prefix in prop::sample::select(vec!["", "n1: ", "0: "]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..40usize, "[\n :é<>\\[\\]{\"@$/\u{1b}0-9]{0,3}"), 1..5),
    ) {
        let mut text: Vec<char> = prefixed(prefix, clean).chars().collect();
        for (at, cut, new) in edits {
            let at = at.index(text.len() + 1);
            text.splice(at..text.len().min(at + cut), new.chars());
        }
        let text: String = text.into_iter().collect();
        match parse(&text, Content::Any) {
            Ok(captures) => prop_assert!(captures.iter().any(|capture| !capture.is_empty())),
            Err(error) => prop_assert!(error.to_string().contains("help: ")),
        }
    }
}
