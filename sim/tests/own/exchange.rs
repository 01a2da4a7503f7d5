//! Keys, relays, phases, and faults that are aimed at marks.

use wireup_protocol::job::{CauseKind, Outcome, RunResult};
use wireup_protocol::{Input, Rank};
use wireup_sim::Scenario;
use wireup_sim::check::Bounds;

use crate::scripted::{chain, job, scripted};

const NO_WORK: &str = "workload = { pattern = \"pairs\", pairs = [] }\nexpect.links = 0";

/// Rank 0 is ready once it has rank 1's key `port`. Rank 1 puts `put` at its start.
fn asking(put: &'static str, faults: &str) -> RunResult {
    let scenario = scripted(
        2,
        &format!("{NO_WORK}\nfaults = [{faults}]"),
        move |boot, input, out| match input {
            None if boot.rank.0 == 1 => {
                out.put_key(put, &b"7000"[..]);
                out.ready();
            }
            None | Some(Input::Fired(())) => out.get_key(Rank(1), "port"),
            Some(Input::GotKey { value, .. }) if value == b"7000"[..] => out.ready(),
            Some(Input::GetKeyFailed { .. }) => {
                out.mark("refused");
                out.set_timer((), std::time::Duration::from_millis(300));
            }
            _ => {}
        },
    );
    scenario.run(0)
}

fn millis(result: &RunResult) -> u64 {
    assert!(result.passed, "{:?}", result.unmet);
    result.elapsed_ns / 1_000_000
}

#[test]
fn a_get_waits_for_its_put() {
    assert_eq!(millis(&asking("port", "")), 0);
    assert_eq!(millis(&asking("port", r#"{ kind = "late-start", rank = 1, by = "2s" }"#)), 2000);
    let never = asking("prot", "");
    assert_eq!(
        (never.outcome, never.stuck[0].causes[0].kind),
        (Outcome::Hang, CauseKind::KeyMissing)
    );
}

#[test]
fn the_store_can_be_slow_or_down() {
    let [slow, down] =
        [r#"{ kind = "slow-store", by = "50ms" }"#, r#"{ kind = "store-down", until = "1s" }"#];
    assert_eq!(millis(&asking("port", slow)), 50);
    let refused = asking("port", down);
    assert_eq!((millis(&refused), refused.marks["refused"]), (1200, 4));
    let fenced = |fault: &str| job(2, &format!("faults = [{fault}]")).run(0);
    assert_eq!([slow, down].map(|fault| millis(&fenced(fault))), [50, 1000]);
    let stuck = fenced(r#"{ kind = "store-down" }"#).stuck;
    assert_eq!(stuck[0].causes[0].kind, CauseKind::StoreDown);
    assert!(job(2, &format!("faults = [{down}]")).check(&Bounds::default()).unwrap().passed);
    assert!(job(3, "chaos.faults = [\"slow-store\", \"store-down\"]").sweep(0..50).passed);
}

#[test]
fn a_relay_stands_for_a_link_only_where_links_join_the_two() {
    let relaying = |last| {
        let scenario = scripted(4, "workload.messages = []", move |boot, input, out| {
            chain(last, boot, input.as_ref(), out);
            if let Some(Input::Connect { peers, .. }) = input {
                peers.into_iter().for_each(|peer| out.relay(peer));
            }
        });
        scenario.run(0)
    };
    assert!(relaying(3).passed && relaying(3).link_count == 3);
    let broken = relaying(2);
    assert!(!broken.passed && broken.violations[0].name == "false-success");
}

#[test]
fn phases_follow_each_other_after_their_idle_time() {
    let phases = r#"workload = { pattern = "ring", phases = [{}, { idle = "2s", pattern = "all-to-all", messages = [] }, { idle = "1s", messages = ["1KiB"] }] }"#;
    let result = job(4, phases).run(0);
    assert_eq!((millis(&result), result.link_count), (3000, 6));
    assert!(result.costs["bytes"] > 8 * 1024);
    assert!(job(2, phases).check(&Bounds::default()).unwrap().passed);
    let cut = r#"faults = [{ kind = "crash", rank = 1, at = "1s" }]"#;
    assert_ne!(job(4, &format!("{phases}\n{cut}")).run(0).outcome, Outcome::Connected);
}

/// Rank 0 marks "odd" on some seeds, after the fence.
fn marking(keys: &str) -> Scenario {
    scripted(2, &format!("{NO_WORK}\n{keys}"), |boot, input, out| match input {
        None => out.fence(),
        Some(Input::Fenced) => {
            out.mark(if boot.rank.0 == 0 && boot.seed % 4 == 1 { "odd" } else { "usual" });
            out.ready();
        }
        _ => {}
    })
}

#[test]
fn a_sweep_has_a_seed_for_each_mark_and_can_demand_one() {
    let demanding = marking("expect.marks = \"odd\"");
    let sweep = demanding.sweep(0..40);
    let seed = sweep.mark_seeds["odd"];
    assert!(sweep.passed && sweep.marks["odd"] < 40);
    assert!(demanding.run(seed).passed && (0..seed).all(|seed| !demanding.run(seed).passed));
    assert!(!marking("expect.marks = [\"never\"]").sweep(0..40).passed);
    assert!(!job(2, "expect.marks = [\"never\"]").check(&Bounds::default()).unwrap().passed);
}

#[test]
fn a_fault_follows_a_mark() {
    let aimed = marking(
        r#"faults = [{ kind = "crash", rank = 1, restart_after = "1ms", after = { mark = "odd" } }]"#,
    );
    for seed in 0..20 {
        let result = aimed.run(seed);
        assert_eq!(result.faults[0].has_struck(), result.marks.contains_key("odd"), "{seed}");
    }
    assert!(aimed.to_toml().contains(r#"after = { mark = "odd" }"#));
}
