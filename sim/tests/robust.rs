//! The promises of the `robust` profile.

mod fixture;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fixture::{elapsed, load, outputs, rails, traced};
use wireup_protocol::job::{Outcome, RunResult};
use wireup_protocol::{Rank, Reason};

fn runs(name: &str) -> impl Iterator<Item = RunResult> {
    let scenario = load(name).with_profile("robust").unwrap();
    (0..6).map(move |seed| scenario.run(seed))
}

#[test]
fn both_ends_agree_on_the_rails_and_no_interface_serves_two() {
    // Every interface reaches every other, and both ends dial, so there is much to disagree on.
    let scenario = fixture::parse(
        r#"
        protocol = { name = "tcp" }
        workload = { messages = ["8B", "8B", "8B", "8B"], start_skew = "20ms" }
        network = { latency = "1ms", jitter = "20ms" }
        [[hosts]]
        name = "node"
        count = 2
        interfaces = [
          { name = "eth0", addrs = ["10.0.0.1/16"] },
          { name = "eth1", addrs = ["10.0.1.1/16"] },
          { name = "eth2", addrs = ["10.0.2.1/16"] },
        ]
        "#,
    );
    for seed in 0..100 {
        let (result, trace) = traced(&scenario, seed);
        assert!(result.passed, "seed {seed}: {:?}", result.violations);
        let a: BTreeSet<_> = result.links.iter().map(|link| link.a_addr).collect();
        let b: BTreeSet<_> = result.links.iter().map(|link| link.b_addr).collect();
        assert_eq!((result.link_count, a.len(), b.len()), (3, 3, 3), "seed {seed}");
        for rank in [0, 1] {
            let mut held = BTreeSet::new();
            for output in trace.iter().filter(|e| e["rank"] == rank).map(|e| &e["output"]) {
                held.extend(output["link-up"]["link"]["stream"].as_u64());
                held.retain(|&stream| output["close"]["stream"] != stream);
            }
            assert_eq!(held.len(), 3, "seed {seed}, rank {rank}");
        }
    }
}

#[test]
fn every_working_rail_carries_its_share_of_a_large_message() {
    let three_rails = fixture::text("robust/every-rail").replace("count = 3", "count = 2");
    let (result, trace) = traced(&fixture::parse(&three_rails), 0);
    let expected = ["10.0.0.1 - 10.0.0.2", "10.1.0.1 - 10.1.0.2", "10.2.0.1 - 10.2.0.2"];
    assert_eq!(rails(&result), expected);
    let mut written: BTreeMap<_, u64> = BTreeMap::new();
    for write in outputs(&trace, 0, "write") {
        if let Some(len) = write["bytes"]["len"].as_u64() {
            *written.entry(write["stream"].as_u64()).or_default() += len;
        }
    }
    assert_eq!(written.len(), 3);
    assert!(written.values().all(|&bytes| bytes > 400_000), "{written:?}");
}

#[test]
fn a_dead_rail_is_not_waited_for() {
    for dead in ["*/eth0", "*/eth1"] {
        let scenario = fixture::parse(&fixture::text("robust/dead-rail").replace("*/eth1", dead));
        for result in (0..6).map(|seed| scenario.run(seed)) {
            assert!(result.passed, "{dead}: {:?}", result.unmet);
            // Shorter than any of the protocol's timers.
            assert!(elapsed(&result) < Duration::from_millis(10), "{dead}: {result:?}");
        }
    }
}

#[test]
fn a_transfer_that_is_cut_is_delivered_once() {
    for name in ["robust/rail-dies-mid-transfer", "robust/only-rail-flaps", "robust/reset"] {
        let (result, trace) = traced(&load(name), 0);
        assert!(result.passed && result.marks.contains_key("chunk sent again"), "{result:?}");
        for rank in [0, 1] {
            let delivered = outputs(&trace, rank, "deliver");
            let lens: Vec<_> = delivered.iter().map(|d| &d["message"]["payload"]["len"]).collect();
            assert_eq!(lens, [8 << 20], "{name}, rank {rank}");
        }
    }
}

#[test]
fn a_restart_is_noticed_once() {
    for result in runs("robust/restart").chain(runs("robust/silent-restart")) {
        assert_eq!((result.outcome, result.marks["peer restarted"]), (Outcome::Connected, 1));
    }
}

#[test]
fn a_hopeless_job_ends_at_its_deadline() {
    for (name, seconds, reason) in [
        ("robust/deadline", 5, Reason::Refused),
        ("robust/silent-crash", 30, Reason::TimedOut),
        ("robust/mtu-black-hole", 30, Reason::Stalled),
    ] {
        for result in runs(name) {
            assert_eq!((result.outcome, result.failures[0].reason), (Outcome::Error, reason));
            let off = elapsed(&result).abs_diff(Duration::from_secs(seconds));
            assert!(off <= Duration::from_millis(100), "{name}: {}", result.elapsed_ns);
        }
    }
}

#[test]
fn the_error_names_the_peer_each_pair_and_its_fate() {
    let failure = &load("robust/deadline").run(0).failures[0];
    assert_eq!((failure.rank, failure.peer), (Rank(0), Some(Rank(1))));
    assert_eq!(
        failure.detail,
        "no link to rank 1 within 5 s. \
         Tried 10.0.0.1 -> 10.0.0.2, 10.1.0.1 -> 10.0.0.2: connection refused; \
         10.0.0.1 -> 10.1.0.2, 10.1.0.1 -> 10.1.0.2: no answer to the dial"
    );
}

#[test]
fn a_pair_outside_the_plan_is_tried_after_ten_milliseconds() {
    for result in runs("robust/unplanned-pair") {
        assert_eq!(rails(&result), ["2001:db8:1::1 - 2001:db8:3::2"]);
        assert!((10..20).contains(&elapsed(&result).as_millis()), "{}", result.elapsed_ns);
    }
}

#[test]
fn strangers_are_refused_timed_out_and_evicted() {
    for result in runs("robust/strangers-of-each-kind") {
        assert_eq!((result.marks["wrong job key"], result.marks["stranger timed out"]), (1, 2));
    }
    for result in runs("robust/many-strangers") {
        assert!(result.passed && result.marks["stranger evicted"] >= 1000 - 14, "{result:?}");
    }
}

#[test]
fn it_connects_where_the_named_profiles_do_not() {
    for name in [
        "faults/reset",
        "handshake/half-a-hello",
        "handshake/restart-looks-like-duplicate",
        "interfaces/alias-on-one-interface",
        "interfaces/docker0",
        "interfaces/docker0-wrong-rank",
        "interfaces/include-order-crosses-rails",
        "interfaces/link-local-overrides-ipv4",
        "interfaces/loopback-not-excluded",
        "interfaces/nat-rewrites-source",
        "interfaces/nine-interfaces-go-greedy",
        "interfaces/public-and-private-routed",
        "interfaces/two-host-only-bridges",
        "interfaces/unequal-interface-counts",
        "interfaces/unequal-masks",
        "mpich-v/crossed-dial",
        "mpich-v/dial-before-listen",
        "mpich-v/half-a-hello",
        "mpich-v/mixed-byte-order",
        "mpich-v/port-scan",
        "mpich-v/restarted-peer-rejected",
        "mpich-v/silent-strangers-overflow",
        "mpich-v/stranger-takes-a-slot",
        "mpich-v/unreachable-is-fatal",
    ] {
        for result in runs(name) {
            let verdict = (result.outcome, &*result.violations);
            assert_eq!(verdict, (Outcome::Connected, &[][..]), "{name}: {:?}", result.failures);
        }
    }
}

#[test]
fn each_peer_gets_a_link_before_any_gets_a_second() {
    for name in ["robust/ports-for-one-link-each", "robust/descriptors-for-one-link-each"] {
        // The rank that is short may be the lower or the higher, and may dial or be dialled.
        for pairs in [
            "[[0, 1], [0, 2]]",
            "[[2, 0], [2, 1]]",
            "[[1, 0], [2, 0]]",
            "[[0, 2], [1, 2]]",
            "[[0, 1], [1, 2], [2, 0]]",
        ] {
            let scenario = fixture::parse(&fixture::text(name).replace("[[0, 1], [0, 2]]", pairs));
            for result in (0..25).map(|seed| scenario.run(seed)) {
                assert!(
                    result.passed,
                    "{name}, {pairs}, seed {}: {:?}",
                    result.seed, result.failures
                );
            }
        }
    }
}

#[test]
fn a_slow_link_is_kept() {
    for result in runs("robust/link-turns-slow") {
        assert!(result.passed && !result.marks.contains_key("silent link closed"), "{result:?}");
        assert!(result.marks.contains_key("slow link answered"), "{result:?}");
    }
}

#[test]
fn a_path_that_is_slow_from_the_start_is_waited_for() {
    for protocol in ["tcp", "psm"] {
        let text = fixture::text("robust/link-turns-slow")
            .replace("after =", "# after =")
            .replace("tcp", protocol);
        for result in (0..6).map(|seed| fixture::parse(&text).run(seed)) {
            assert!(result.passed, "{protocol}: {:?}", result.failures);
        }
    }
}

#[test]
fn psm_finds_the_one_pair_of_addresses_that_works() {
    for name in ["interfaces/docker0", "interfaces/two-host-only-bridges", "robust/unplanned-pair"]
    {
        let text = fixture::text(name).replace("name = \"tcp\"", "name = \"psm\"");
        let text = text.lines().filter(|line| !line.starts_with("profile")).collect::<Vec<_>>();
        let result = fixture::parse(&text.join("\n")).run(0);
        assert_eq!(result.outcome, Outcome::Connected, "{name}: {:?}", result.failures);
        assert_eq!(result.links[0].transport, wireup_protocol::Transport::Psm, "{name}");
    }
}
