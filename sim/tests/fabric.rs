//! What the network does to a dial. `ompi-5` is the probe: it dials once and reports the error.

mod fixture;

use fixture::{elapsed, rails};
use wireup_protocol::Reason;
use wireup_protocol::job::{Outcome, RunResult};

const ONE_SUBNET: &str = r#"
    [[hosts]]
    name = "node"
    count = 2
    interfaces = [{ name = "eth0", addrs = ["10.0.0.1/24"] }]
"#;

/// Rank 0 sends to rank 1. `network` continues the `[network]` table.
fn dial(network: &str) -> RunResult {
    let head = r#"
        protocol = { name = "tcp", profile = "ompi-5" }
        workload = { order = "in-turn" }
        [network]
        latency = "10ms"
        jitter = "0us"
    "#;
    fixture::parse(&format!("{head}{network}")).run(0)
}

fn with_fault(fault: &str) -> RunResult {
    dial(&format!("{ONE_SUBNET}[[faults]]\n{fault}"))
}

/// The reason and the millisecond of a failure, after checking its cause.
#[track_caller]
fn failure(result: &RunResult, cause: &str) -> (Reason, u128) {
    let [failure] = &*result.failures else { panic!("{result:?}") };
    assert!(failure.cause.as_ref().is_some_and(|told| told.contains(cause)), "{failure:?}");
    (failure.reason, elapsed(result).as_millis())
}

#[test]
fn an_accepted_dial_takes_a_round_trip_each_for_tcp_the_hello_and_the_message() {
    let result = dial(ONE_SUBNET);
    assert_eq!((result.outcome, elapsed(&result).as_millis()), (Outcome::Connected, 60));
}

#[test]
fn a_refusal_takes_one_round_trip() {
    let result = with_fault("kind = 'firewall'\non = 'node1/eth0'\naction = 'reject'");
    assert_eq!(failure(&result, "rejects new connections"), (Reason::Refused, 20));
}

#[test]
fn a_dial_without_a_route_fails_at_once() {
    let result = fixture::load("interfaces/unrelated-private-networks").run(0);
    assert_eq!(failure(&result, "a has no route to 192.168.0.2"), (Reason::NoRoute, 0));
}

/// Two hosts on one subnet, the first of which has `route` for the second.
fn with_route(route: &str) -> RunResult {
    // Unlike `ompi-5`, it dials without a look at the routes.
    let text = format!(
        r#"
        protocol = {{ name = "tcp", profile = "ompi-4" }}
        workload = {{ order = "in-turn" }}
        [[hosts]]
        name = "a"
        interfaces = [{{ name = "eth0", addrs = ["10.0.0.1/24"] }}]
        routes = [{{ to = "10.0.0.2/31", {route} }}]
        [[hosts]]
        name = "b"
        interfaces = [{{ name = "eth0", addrs = ["10.0.0.2/24"] }}]
        "#
    );
    fixture::parse(&text).run(0)
}

#[test]
fn a_refusing_route_is_named_and_gives_its_own_error() {
    for (kind, error) in [
        ("unreachable", "host unreachable"),
        ("blackhole", "invalid argument"),
        ("prohibit", "permission denied"),
        ("throw", "no route"),
    ] {
        let result = with_route(&format!("kind = '{kind}'"));
        assert_eq!(failure(&result, &format!("the route `{kind} 10.0.0.2/31` on a")).1, 0);
        assert!(result.failures[0].detail.contains(error), "{result:?}");
    }
    let result = with_route("unreachable = true");
    assert_eq!(failure(&result, "`unreachable 10.0.0.2/31`"), (Reason::HostUnreachable, 0));
}

#[test]
fn a_local_route_keeps_a_dial_on_its_host() {
    let result = with_route("kind = 'local', dev = 'lo'");
    let [stuck] = &*result.stuck else { panic!("{result:?}") };
    assert!(stuck.cause.as_ref().unwrap().contains("closed without a reply"), "{stuck:?}");
}

#[test]
fn unanswered_arp_fails_after_three_seconds() {
    let result = with_fault("kind = 'link-down'\non = 'node1/eth0'");
    assert_eq!(failure(&result, "nothing answers ARP"), (Reason::HostUnreachable, 3000));
}

#[test]
fn silence_lasts_until_the_kernel_gives_up() {
    let result = with_fault("kind = 'firewall'\non = 'node1/eth0'");
    assert_eq!(failure(&result, "drops new connections"), (Reason::TimedOut, 131_000));
}

#[test]
fn a_dropped_syn_is_repeated_with_back_off() {
    for (lifted, next_syn) in [("500ms", 1), ("4.5s", 5), ("8s", 11), ("36s", 67)] {
        let result = with_fault(&format!("kind = 'firewall'\non = '*/eth0'\nuntil = '{lifted}'"));
        assert_eq!((result.outcome, elapsed(&result).as_secs()), (Outcome::Connected, next_syn));
    }
}

#[test]
fn a_firewall_lets_its_own_host_dial_out() {
    assert_eq!(with_fault("kind = 'firewall'\non = 'node0/eth0'").outcome, Outcome::Connected);
}

fn swapped_cables(rp_filter: u8, [first, second]: [&str; 2]) -> RunResult {
    dial(&format!(
        r#"
        rp_filter = {rp_filter}
        segments = {{ x = ["node0/eth0", "node1/eth1"], y = ["node0/eth1", "node1/eth0"] }}
        [[hosts]]
        name = "node"
        count = 2
        interfaces = [
          {{ name = "eth0", addrs = ["{first}"] }},
          {{ name = "eth1", addrs = ["{second}"] }},
        ]
        "#
    ))
}

#[test]
fn arp_for_any_local_address_hides_swapped_cables_unless_rp_filter_is_strict() {
    let nets = ["10.0.0.1/24", "10.1.0.1/24"];
    assert_eq!(rails(&swapped_cables(0, nets)), ["10.1.0.1 - 10.1.0.2"]);
    assert_eq!(rails(&swapped_cables(2, nets)), ["10.1.0.1 - 10.1.0.2"]);
    let strict = swapped_cables(1, nets);
    assert_eq!(failure(&strict, "rp_filter on node1/eth0"), (Reason::HostUnreachable, 3000));
}

#[test]
fn neighbour_discovery_does_not_hide_swapped_cables() {
    let result = swapped_cables(0, ["2001:db8:1::1/64", "2001:db8:2::1/64"]);
    assert_eq!(failure(&result, "is not on that segment"), (Reason::HostUnreachable, 3000));
}

fn routed(forwards: bool, way_back: bool) -> RunResult {
    let routes = if way_back { r#"{ to = "default", via = "10.1.0.254" }"# } else { "" };
    dial(&format!(
        r#"
        [[hosts]]
        name = "a"
        interfaces = [{{ name = "eth0", addrs = ["10.0.0.1/24"] }}]
        routes = [{{ to = "default", via = "10.0.0.254" }}]
        [[hosts]]
        name = "b"
        interfaces = [{{ name = "eth0", addrs = ["10.1.0.1/24"] }}]
        routes = [{routes}]
        [[hosts]]
        name = "router"
        ranks = 0
        forwards = {forwards}
        interfaces = [
          {{ name = "eth0", addrs = ["10.0.0.254/24"] }},
          {{ name = "eth1", addrs = ["10.1.0.254/24"] }},
        ]
        "#
    ))
}

#[test]
fn a_router_joins_two_subnets_if_it_forwards_and_both_ends_have_routes() {
    assert_eq!(rails(&routed(true, true)), ["10.0.0.1 - 10.1.0.1"]);
    assert_eq!(failure(&routed(false, true), "does not forward"), (Reason::TimedOut, 131_000));
    assert_eq!(failure(&routed(true, false), "cannot get back"), (Reason::TimedOut, 131_000));
}

/// `ONE_SUBNET` with more keys for both hosts.
fn with_keys(keys: &str) -> RunResult {
    dial(&format!("{ONE_SUBNET}{keys}"))
}

#[test]
fn a_firewall_sees_ports_states_and_chains() {
    let firewall = |ports: &str, last: &str| {
        with_keys(&format!(
            r#"
            [[hosts.firewall]]
            hook = "input"
            rules = [{{ is = ["established", "related"], action = "accept" }}, {{ iif = "eth*", jump = "open" }}, {{ action = "{last}" }}]
            [[hosts.firewall]]
            name = "open"
            rules = [{{ protocol = "tcp", from = "10.0.0.0/24", dport = [22, "{ports}"], action = "accept" }}]
            "#
        ))
    };
    assert_eq!(firewall("1024-2000", "drop").outcome, Outcome::Connected);
    let closed = |last| failure(&firewall("2001-3000", last), "comes in on node1/eth0, by rule");
    assert_eq!(closed("drop"), (Reason::TimedOut, 131_000));
    assert_eq!(closed("reject"), (Reason::Refused, 20));
    assert_eq!(closed("admin-prohibited"), (Reason::HostUnreachable, 20));
}

#[test]
fn a_firewall_without_state_stops_the_answer_and_one_on_output_the_syn() {
    let stateless = r#"firewall = [{ hook = "input", policy = "drop", rules = [{ dport = [1024], action = "accept" }] }]"#;
    failure(&with_keys(stateless), "node0/eth0, by the policy of chain input");
    let output = r#"firewall = [{ hook = "output", rules = [{ not = [{ oif = "lo" }], action = "reset" }] }]"#;
    assert_eq!(failure(&with_keys(output), "goes out on node0/eth0").0, Reason::Refused);
}

#[test]
fn rules_on_the_source_give_each_interface_of_one_subnet_its_own_link() {
    let links = |rules: &str| {
        let scenario = fixture::parse(&format!(
            r#"
            protocol = {{ name = "tcp", profile = "ompi-5" }}
            workload = {{ order = "in-turn", messages = ["1MiB"] }}
            [[hosts]]
            name = "node"
            count = 2
            interfaces = [{{ name = "eth0", addrs = "10.0.0.1/24" }}, {{ name = "eth1", addrs = "10.0.0.101/24", rp_filter = 1 }}]
            routes = [{{ to = "10.0.0.0/24", dev = "eth1", table = 7 }}]
            rules = [{rules}]
            "#
        ));
        let result = scenario.run(0);
        assert_eq!(result.outcome, Outcome::Connected);
        result.links.len()
    };
    assert_eq!((links(""), links("{ from = '10.0.0.101', table = 7 }")), (1, 2));
}
