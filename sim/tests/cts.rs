//! The clear-to-send and the credits, over many seeds.

mod fixture;

use std::collections::BTreeSet;

use fixture::{load, outputs, parse, text, traced};
use wireup_protocol::Reason;
use wireup_protocol::job::Outcome;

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
