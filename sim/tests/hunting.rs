//! Sweeps, anchored faults and shrinking, through the library.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use wireup_protocol::job::Outcome;
use wireup_protocol::{Boot, Input, Node, Out};
use wireup_sim::sweep::{Progress, Shard, Sweep, SweepResult};
use wireup_sim::{Scenario, ScenarioBuilder, ShrinkLimit};

fn load(name: &str) -> Scenario {
    Scenario::load(format!("{}/../scenarios/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn two_hosts() -> ScenarioBuilder {
    Scenario::builder("tcp").hosts("node", 2, &[("eth0", "10.0.0.1/24")])
}

fn ompi_chaos() -> Scenario {
    load("chaos/chaos.toml").with_profile("ompi-4").unwrap()
}

fn sweep(scenario: &Scenario, seeds: u64, shard: Shard, jobs: usize) -> Sweep {
    Sweep::new(vec![("a b.toml".into(), scenario.clone())], 0..seeds, shard)
        .jobs(NonZeroUsize::new(jobs).unwrap())
}

fn finish(sweep: Sweep) -> Progress {
    sweep.run(|_| ControlFlow::Continue(()))
}

#[test]
fn robust_converges_after_chaos() {
    for name in ["chaos/chaos.toml", "chaos/every-fault.toml"] {
        let result = load(name).sweep(0..150);
        assert!(result.passed && result.marks.contains_key("peer restarted"), "{name}: {result}");
    }
}

#[test]
fn a_sweep_can_be_a_snapshot() {
    let scenario = two_hosts()
        .set("protocol.profile", "ompi-5")
        .fault(r#"{ kind = "firewall", on = "*/eth0", action = "reject" }"#);
    insta::assert_snapshot!(scenario.build().unwrap().sweep(0..20), @r"
    failed: 20 runs: 20 error
    20 runs from seed 0: error: refused: the connection from 10.0.0.1 to 10.0.0.2 failed (connection refused); rank 0's dial from 10.0.0.1 to 10.0.0.2 got nowhere: a firewall on node1/eth0 rejects new connections
    ");
}

#[test]
fn the_result_does_not_depend_on_jobs_or_shards() {
    let scenario = ompi_chaos();
    let whole = finish(sweep(&scenario, 60, Shard::WHOLE, 1)).result();
    assert_eq!(finish(sweep(&scenario, 60, Shard::WHOLE, 3)).result(), whole);
    let shard = |index| {
        let saved = finish(sweep(&scenario, 60, Shard::new(index, 4).unwrap(), 2)).to_json();
        (index.to_string(), Progress::from_json(&saved).unwrap())
    };
    assert_eq!(Progress::merge(&[3, 0, 2, 1].map(shard)).unwrap().result(), whole);
    assert_ne!(finish(sweep(&scenario, 59, Shard::WHOLE, 1)).result().digest, whole.digest);
    let cause = &whole.scenarios[0].causes[0];
    assert_eq!(
        cause.replay,
        format!("wireup run 'a b.toml' --seed {} --profile ompi-4", cause.seed)
    );
}

#[test]
fn saved_progress_hardly_grows_with_seeds_that_end_alike() {
    let scenario = two_hosts().set("expect.outcome", "hang").build().unwrap();
    let size = |seeds| finish(sweep(&scenario, seeds, Shard::WHOLE, 2)).to_json().len();
    // Only the histograms of costs fill in a little.
    assert!(size(8000) <= size(1000) * 5 / 4);
}

#[test]
fn sometimes_is_judged_on_the_whole_sweep() {
    let scenario = two_hosts()
        .set("expect.outcome", ["connected", "hang"])
        .set("expect.sometimes", "hang")
        .build()
        .unwrap();
    assert_eq!(scenario.sweep(0..5).scenarios[0].never_reached, Some(Outcome::Hang));
    assert!(!scenario.sweep(0..5).passed);
    assert!(finish(sweep(&scenario, 5, Shard::new(0, 2).unwrap(), 1)).result().passed);
    assert!(!scenario.with_profile("robust").unwrap().sweep(0..5).passed);
}

#[test]
fn a_shard_with_no_seed_does_not_pass() {
    let result = finish(sweep(&ompi_chaos(), 1, Shard::new(3, 8).unwrap(), 1)).result();
    assert_eq!((result.runs, result.passed, result.scenarios[0].passed), (0, false, false));
}

#[test]
fn shrinking_that_is_cut_short_keeps_the_smallest_scenario_so_far() {
    let scenario = Scenario::builder("tcp")
        .hosts("node", 12, &[("eth0", "10.0.0.1/24")])
        .set("protocol.profile", "ompi-4")
        .fault(r#"{ kind = "firewall", on = "*/eth0", action = "reject" }"#)
        .build()
        .unwrap();
    let stopped = scenario.shrink_with_progress(0, u64::MAX, |progress| {
        if progress.ranks < 12 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let stopped = stopped.unwrap();
    assert_eq!((stopped.cut_short, stopped.scenario.size()), (Some(ShrinkLimit::Interrupted), 6));
    assert!(!stopped.scenario.run(stopped.scenario.seed()).passed);

    let within = |budget| {
        let shrunk = scenario.shrink_with_progress(0, budget, |_| ControlFlow::Continue(()));
        shrunk.map(|shrunk| (shrunk.cut_short, shrunk.scenario.size())).unwrap()
    };
    assert_eq!(within(1), (Some(ShrinkLimit::Budget), 12));
    assert_eq!(within(Scenario::SHRINK_BUDGET), (None, 2));
}

#[test]
fn an_anchored_fault_strikes_between_accept_and_hello() {
    let trace = |after: &str| {
        let fault = format!(r#"{{ kind = "reset", ranks = [0, 1], after = {after} }}"#);
        let scenario = two_hosts().set("workload.pattern", "incast").fault(&fault).build().unwrap();
        let mut trace = Vec::new();
        assert_eq!(scenario.run_traced(0, &mut trace).unwrap().outcome, Outcome::Connected);
        let events = ["\"accepted\"", "\"fault\"", "\"read\"", "\"broken\""];
        let lines = String::from_utf8(trace).unwrap();
        lines
            .lines()
            .filter_map(|line| events.into_iter().find(|event| line.contains(event)))
            .take(3)
            .collect::<String>()
    };
    assert_eq!(trace(r#"{ event = "accept" }"#), r#""accepted""fault""broken""#);
    for never in [
        r#"{ event = "accept", nth = 2 }"#,
        r#"{ event = "accept", rank = 1 }"#,
        r#"{ event = "accept", by = "2us" }"#,
    ] {
        assert_eq!(trace(never), r#""accepted""read""read""#, "{never}");
    }
}

#[test]
fn each_cause_shrinks_to_a_small_file_that_fails_by_itself() {
    let scenario = ompi_chaos();
    let causes = scenario.sweep(0..40).scenarios.remove(0).causes;
    assert!(causes.len() >= 2);
    for cause in causes {
        let shrunk = scenario.shrink(cause.seed).unwrap();
        let text = shrunk.scenario.to_toml();
        assert!(
            shrunk.scenario.size() <= 3 && shrunk.faults <= 2 && !text.contains("[chaos]"),
            "{text}"
        );
        let again = Scenario::parse(&text).unwrap();
        let found = &again.sweep(again.seed()..again.seed() + 1).scenarios[0].causes[0];
        // Shrinking changes the ranks and addresses, so the new run has words of its own.
        assert_eq!((&found.kind, &shrunk.cause), (&cause.kind, &cause.cause));
        assert!(
            again.clone().with_profile("robust").unwrap().run(again.seed()).passed,
            "the network is not to blame"
        );
    }
}

#[test]
fn captures_shrink_to_a_file_that_stands_alone() {
    let scenario =
        load("recordings/docker0-same-address/scenario.toml").with_profile("ompi-4").unwrap();
    let text = scenario.shrink(0).unwrap().scenario.to_toml();
    assert!(
        !text.contains("ip_addr") && !text.contains("mgmt0\", addrs") && text.contains("docker0"),
        "{text}"
    );
    assert_eq!(Scenario::parse(&text).unwrap().run(0).outcome, Outcome::Hang);
    assert!(scenario.with_profile("robust").unwrap().shrink(0).is_none());
}

#[derive(Clone, Copy)]
enum Flaw {
    Panics,
    NeverReturns,
    AsksForEver,
}

static RELEASED: AtomicBool = AtomicBool::new(false);

/// A job of one rank, which has its flaw on about one seed in four.
struct Flawed;

impl Node for Flawed {
    type Config = Flaw;
    type Timer = ();

    fn start(flaw: &Flaw, boot: &Boot, out: &mut Out<()>) -> Self {
        match flaw {
            _ if !boot.seed.is_multiple_of(4) => out.ready(),
            Flaw::Panics => panic!("the planted bug"),
            Flaw::NeverReturns => {
                while !RELEASED.load(Ordering::Relaxed) {
                    std::thread::yield_now();
                }
            }
            Flaw::AsksForEver => out.set_timer((), Duration::ZERO),
        }
        Self
    }

    fn handle(&mut self, _: Input<()>, out: &mut Out<()>) {
        out.set_timer((), Duration::ZERO);
    }

    fn marks(_: &Flaw) -> Vec<&'static str> {
        vec!["unreached"]
    }
}

fn sweep_flawed(flaw: Flaw) -> SweepResult {
    let one_rank = Scenario::builder("tcp")
        .hosts("node", 1, &[])
        .set("expect.outcome", ["connected", "error", "hang"])
        .set("expect.links", 0)
        .build()
        .unwrap();
    let sweep = sweep(&one_rank.with_node::<Flawed>(flaw), 8, Shard::WHOLE, 1);
    finish(sweep.patience(Duration::from_secs(2))).result()
}

#[test]
fn a_panic_or_a_livelock_is_a_finding_and_the_sweep_goes_on() {
    let found = [(Flaw::Panics, "panic"), (Flaw::AsksForEver, "livelock")].map(|(flaw, name)| {
        let result = sweep_flawed(flaw);
        assert_eq!((result.runs, result.violations[name]), (8, result.failed));
        assert!(result.scenarios[0].causes[0].cause.starts_with(name));
        assert_eq!(result.marks_never_hit, ["unreached"]);
        result.failing_seeds
    });
    assert!((1..8).contains(&found[0].len()) && found[1] == found[0], "{found:?}");
}

#[test]
fn a_node_that_does_not_return_has_neither_passed_nor_failed() {
    let result = sweep_flawed(Flaw::NeverReturns);
    RELEASED.store(true, Ordering::Relaxed);
    assert_eq!((result.passed, result.complete, result.failed), (false, false, 0));
    let first_flawed = sweep_flawed(Flaw::Panics).failing_seeds[0];
    assert_eq!(result.scenarios[0].unfinished.as_ref().unwrap().seed, first_flawed);
    assert_eq!(result.runs, first_flawed);
}
