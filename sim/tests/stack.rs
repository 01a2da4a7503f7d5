//! Selection, striping and failover across transports.

mod fixture;

use std::collections::BTreeMap;

use fixture::{load, outputs, parse, text, traced};
use wireup_protocol::job::{Outcome, RunResult};

const SEEDS: u64 = 30;

fn transports(result: &RunResult) -> String {
    Vec::from_iter(result.links.iter().map(|link| link.transport.to_string())).join(" ")
}

fn stack_with(extra: &str, profile: &str) -> impl Iterator<Item = RunResult> {
    let scenario = parse(&format!("{}\n{extra}", text("stack/stack")));
    let scenario = scenario.with_profile(profile).unwrap();
    (0..SEEDS).map(move |seed| scenario.run(seed))
}

#[test]
fn each_pair_gets_its_most_exclusive_transport() {
    for result in stack_with("", "robust").chain(stack_with("", "r2")) {
        assert_eq!((result.passed, &*transports(&result)), (true, "local cts cts cts cts local"));
    }
}

#[test]
fn with_infiniband_down_only_robust_falls_back_to_tcp() {
    let down = "[[faults]]\nkind = \"link-down\"\non = \"*/ib0\"";
    for result in stack_with(down, "robust") {
        assert_eq!((result.passed, &*transports(&result)), (true, "local tcp tcp tcp tcp local"));
    }
    for result in stack_with(down, "r2") {
        assert_eq!(result.outcome, Outcome::Error);
        assert!(result.failures[0].detail.contains("thrown away"), "{:?}", result.failures);
    }
}

#[test]
fn the_btl_parameter_leaves_transports_out() {
    for profile in ["robust", "r2"] {
        let used = |list| {
            let mca = format!("[protocol.mca]\nbtl = \"{list}\"");
            transports(&stack_with(&mca, profile).next().unwrap())
        };
        assert_eq!(used("^vader"), "cts cts cts cts cts cts");
        assert!(!used("self,vader,tcp").contains("cts"), "{profile}");
    }
}

#[test]
fn robust_connects_where_r2_shows_a_defect() {
    for name in ["empty-eager-list", "never-polled", "never-polled-initiator", "no-fallback"] {
        let result = load(&format!("stack/{name}")).with_profile("robust").unwrap().run(0);
        assert_eq!((result.outcome, result.violations), (Outcome::Connected, vec![]), "{name}");
    }
}

#[test]
fn a_failover_in_mid_transfer_sends_the_lost_chunks_again() {
    let result = load("stack/failover-mid-transfer").run(0);
    assert_eq!((result.passed, &*transports(&result)), (true, "tcp"));
    assert!(result.marks.contains_key("chunk sent again"), "{:?}", result.marks);
}

#[test]
fn a_large_message_is_striped_by_bandwidth() {
    let scenario = parse(
        r#"
        protocol.name = "stack"
        # The small rounds give both rails time to come up.
        workload = { pattern = "pairs", pairs = [[0, 1]], messages = ["8B", "8B", "8B", "4MiB"] }

        [[hosts]]
        name = "node"
        count = 2
        interfaces = [
          { name = "ib0", addrs = ["10.1.0.1/24"], rdma = "infiniband", speed = 10000 },
          { name = "ib1", addrs = ["10.2.0.1/24"], rdma = "infiniband", speed = 30000 },
        ]
        "#,
    );
    for profile in ["robust", "r2"] {
        let (_, trace) = traced(&scenario.clone().with_profile(profile).unwrap(), 0);
        let mut sent: BTreeMap<u64, u64> = BTreeMap::new();
        for send in outputs(&trace, 0, "post-send") {
            if let Some(len) = send["bytes"]["len"].as_u64() {
                *sent.entry(send["qp"].as_u64().unwrap()).or_default() += len;
            }
        }
        let mut shares: Vec<u64> = sent.values().map(|bytes| bytes * 100 / (4 << 20)).collect();
        shares.sort_unstable();
        assert_eq!(shares, [25, 75], "{profile}");
    }
}
