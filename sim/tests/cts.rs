//! The clear-to-send and the credits, over many seeds.

mod fixture;

use std::collections::BTreeSet;

use fixture::{elapsed, load, outputs, parse, rails, text, traced};
use wireup_protocol::Reason;
use wireup_protocol::job::Outcome;
use wireup_sim::Scenario;

const SEEDS: u64 = 100;

#[test]
fn a_sweep_catches_no_cts_on_every_fabric_and_openib_passes_it() {
    for (fabric, caught) in [
        ("infiniband", "no-posted-receive"),
        ("roce", "no-posted-receive"),
        ("iwarp", "responder-sent-first"),
    ] {
        let found = |profile| -> BTreeSet<String> {
            let scenario = load(&format!("cts/no-cts-{fabric}")).with_profile(profile).unwrap();
            let findings = |seed| {
                let result = scenario.run(seed);
                result.violations.into_iter().map(|v| v.name).chain([result.outcome.to_string()])
            };
            (0..SEEDS).flat_map(findings).collect()
        };
        assert!(found("no-cts").contains(caught), "{fabric}");
        for profile in ["openib", "robust"] {
            assert_eq!(Vec::from_iter(found(profile)), ["connected"], "{fabric}, {profile}");
        }
    }
}

#[test]
fn iwarp_passes_with_crossed_dials_and_early_clear_to_sends() {
    let (scenario, mut marks) = (load("cts/iwarp"), BTreeSet::new());
    for result in (0..SEEDS).map(|seed| scenario.run(seed)) {
        assert!(result.passed, "seed {}: {:?}", result.seed, result.unmet);
        marks.extend(result.marks.into_keys());
    }
    assert_eq!(
        Vec::from_iter(marks),
        ["CTS came before the connection", "credit message sent", "dial in the wrong direction"]
    );
}

#[test]
fn one_receive_is_posted_before_connecting_and_the_rest_after() {
    let (_, trace) = traced(&load("cts/credit-lost-to-cts"), 0);
    for rank in [0, 1] {
        let posts = outputs(&trace, rank, "post-receives");
        assert_eq!([&posts[0]["count"], &posts[1]["count"]], [1, 8 + 4]);
    }
}

#[test]
fn under_robust_the_clear_to_send_costs_no_credit() {
    let result = load("cts/credit-lost-to-cts").with_profile("robust").unwrap().run(0);
    assert_eq!((result.outcome, result.violations), (Outcome::Connected, vec![]));
}

#[test]
fn robust_refuses_the_queues_that_stall_openib() {
    for name in ["cts/no-reserve", "cts/window-above-buffers", "cts/shared-queue-first"] {
        let result = load(name).with_profile("robust").unwrap().run(0);
        assert_eq!(result.failures[0].reason, Reason::Settings, "{name}");
    }
}

#[test]
fn a_flushed_receive_does_not_hide_why_setup_failed() {
    let scenario = load("cts/other-version");
    let unplugged = parse(&text("cts/retries-exhausted").replace("after =", "# after ="));
    for seed in 0..10 {
        let detail = &scenario.run(seed).failures[0].detail;
        assert!(detail.contains("speaks version 2"), "{detail}");
        assert_eq!(unplugged.run(seed).failures[0].reason, Reason::HostUnreachable);
    }
}

#[test]
fn a_paused_rank_gives_no_account_of_a_hang() {
    let cause = load("cts/cts-never-comes").run(0).stuck.remove(0).cause.unwrap();
    assert!(cause.contains("at rank 1") && !cause.contains("at rank 0"), "{cause}");
}

#[test]
fn a_refused_setting_is_not_blamed_on_the_fence() {
    assert_eq!(load("cts/stalling-queue-refused").run(0).failures[0].cause, None);
}

#[test]
fn long_sends_vanish_where_the_switches_pass_less_than_a_packet() {
    let outcome = |fabric, own, switches| {
        let scenario = parse(&format!(
            r#"
            protocol = {{ name = "cts", profile = "openib" }}
            workload.messages = ["8KiB"]
            network.mtu = {switches}
            time_limit = "1h"

            [[hosts]]
            name = "node"
            count = 2
            interfaces = [{{ name = "ib0", addrs = "10.1.0.1/24", rdma = "{fabric}", mtu = {own} }}]
            "#
        ));
        scenario.run(0).outcome.to_string()
    };
    let outcomes =
        |own, switches| ["infiniband", "roce", "iwarp"].map(|f| outcome(f, own, switches));
    assert_eq!(outcomes(9000, 1500), ["connected", "error", "error"]);
    assert_eq!(outcomes(9000, 4200), ["connected", "connected", "error"]);
    assert_eq!(outcomes(1500, 1500), ["connected"; 3]);
}

/// Two hosts, each given by its keys, whose first rank sends to the second.
fn pair(protocol: &str, hosts: [&str; 2]) -> Scenario {
    let [a, b] = hosts;
    parse(&format!(
        "protocol = {{ {protocol} }}
         workload = {{ pattern = 'pairs', pairs = [[0, 1]] }}
         [[hosts]]\nname = 'a'\n{a}\n[[hosts]]\nname = 'b'\n{b}"
    ))
}

/// A host whose InfiniBand ports have these addresses and further keys.
fn ports(ports: &[(&str, &str)]) -> String {
    let port = |(index, (address, more))| {
        format!("{{ name = 'ib{index}', addrs = '{address}', rdma = 'infiniband' {more} }}")
    };
    let ports: Vec<String> = ports.iter().copied().enumerate().map(port).collect();
    format!("interfaces = [{}]", ports.join(", "))
}

const OPENIB: &str = "name = 'cts', profile = 'openib'";

#[test]
fn a_filter_picks_one_port_of_a_card() {
    let [a, b] = [1, 2].map(|host| {
        let [first, second] = [1, 2].map(|port| format!("10.{port}.0.{host}/24"));
        ports(&[(&first, ", device = 'mlx4_0'"), (&second, ", device = 'mlx4_0:2'")])
    });
    for profile in ["openib", "robust"] {
        for (filter, expected) in [
            ("include = 'mlx4_0:2'", "10.2.0.1 - 10.2.0.2"),
            ("exclude = 'mlx4_0:2'", "10.1.0.1 - 10.1.0.2"),
            ("exclude = 'mlx4_0:1'", "10.2.0.1 - 10.2.0.2"),
        ] {
            let protocol =
                format!("name = 'cts', profile = '{profile}', mca.btl_openib_if_{filter}");
            assert_eq!(rails(&pair(&protocol, [&a, &b]).run(0)), [expected], "{protocol}");
        }
    }
}

#[test]
fn both_device_lists_turn_openib_off() {
    let hosts = ["10.1.0.1/24", "10.1.0.2/24"].map(|address| ports(&[(address, "")]));
    let outcome = |protocol| {
        let lists = "mca = { btl_openib_if_include = 'ib0', btl_openib_if_exclude = 'ib1' }";
        pair(&format!("{protocol}, {lists}"), [&hosts[0], &hosts[1]]).run(0).outcome
    };
    assert_eq!(
        [outcome(OPENIB), outcome("name = 'cts'")],
        [Outcome::Unreachable, Outcome::Connected]
    );
}

#[test]
fn two_limited_members_and_partition_zero_do_not_connect() {
    for protocol in [OPENIB, "name = 'cts'", "name = 'psm'", "name = 'psm', profile = 'ompi-mtl'"] {
        let run = |keys: [u16; 2]| {
            let [a, b] = [0, 1].map(|host| {
                let ports = ports(&[(&format!("10.1.0.{}/24", host + 1), "")]);
                format!("partition_key = {}\n{ports}", keys[host])
            });
            pair(protocol, [&a, &b]).run(0)
        };
        for keys in [[0x7fff; 2], [0x8000; 2]] {
            let cause = run(keys).failures.remove(0).cause.unwrap();
            assert!(cause.contains("is a full member"), "{protocol}: {cause}");
        }
        if !protocol.contains("ompi-mtl") {
            assert_eq!(run([0x7fff, 0xffff]).outcome, Outcome::Connected, "{protocol}");
        }
    }
}

#[test]
fn openib_pairs_infiniband_ports_by_gid_prefix_and_not_by_address() {
    let crossed = |second: &str| {
        let a = ports(&[("10.1.0.1/24", ""), ("10.2.0.1/24", second)]);
        let b = ports(&[("10.2.0.2/24", second), ("10.1.0.2/24", "")]);
        pair(OPENIB, [&a, &b]).run(0).outcome
    };
    assert_eq!(crossed(""), Outcome::Hang);
    assert_eq!(crossed(", gid_prefix = 'fe80:0:0:1::'"), Outcome::Connected);
}

#[test]
fn the_last_byte_of_an_address_decides_who_initiates_on_a_little_endian_host() {
    let is_prompted = |big_endian| {
        let [a, b] = ["10.0.1.5/16", "10.0.2.3/16"]
            .map(|address| format!("big_endian = {big_endian}\n{}", ports(&[(address, "")])));
        pair(OPENIB, [&a, &b]).run(0).marks.contains_key("dial in the wrong direction")
    };
    assert_eq!([is_prompted(false), is_prompted(true)], [false, true]);
}

#[test]
fn openib_finds_a_dead_path_in_eight_of_the_kernels_waits() {
    let seconds = |fabric| {
        let text = text("cts/retries-exhausted").replace("infiniband", fabric);
        elapsed(&parse(&text).run(0)).as_secs()
    };
    assert_eq!([seconds("infiniband"), seconds("roce")], [17, 4]);
}
