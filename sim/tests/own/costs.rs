//! What a run costs, how long its parts take, and what a comparison makes of that.

use std::ops::ControlFlow;

use wireup_protocol::Input;
use wireup_protocol::job::{CauseKind, Outcome};
use wireup_sim::check::Bounds;
use wireup_sim::sweep::{Comparison, Progress, Shard, Sweep};
use wireup_sim::{Scenario, Stop};

use crate::scripted::{chain, job, scripted};

const CHAIN: &str = "workload = { pattern = \"pairs\", pairs = [[1, 0], [2, 1]], messages = [] }";

fn counting(more: &str) -> Scenario {
    scripted(3, &format!("{CHAIN}\n{more}"), |boot, input, out| {
        chain(2, boot, input.as_ref(), out);
        if input == Some(Input::Fenced) {
            out.get(boot.rank);
            out.count("widgets", boot.rank.0.into());
        }
    })
}

#[test]
fn costs_are_sums_and_peaks() {
    let result = counting("").run(0);
    let cost = |name: &str| result.costs[name];
    let names = ["dials", "lookups", "bytes", "descriptors", "queue_pairs", "widgets"];
    assert_eq!(names.map(cost), [2, 3, 10, 3, 0, 3]);
    assert_eq!(cost("connect_ns"), result.elapsed_ns);
}

#[test]
fn what_a_crashed_rank_spent_still_counts() {
    let crash = r#"faults = [{ kind = "crash", rank = 2, restart_after = "1ms", after = { event = "link", rank = 2 } }]"#;
    assert_eq!(counting(crash).run(0).costs["dials"], 3);
}

#[test]
fn a_budget_fails_the_run_that_exceeds_it_or_cannot_be_held_to_it() {
    let over = |budget: &str| counting(&format!("expect.budget = {{ {budget} }}")).run(0);
    assert!(over(r#"dials = 2, bytes = "1GiB", connect_ns = "1s", widgets = 3"#).passed);
    for (budget, cost) in [
        ("dials = 1", "dials"),
        ("connect_ns = \"1us\"", "connect_ns"),
        ("widgets = 2", "widgets"),
        ("dails = 100", "dails"),
    ] {
        let result = over(budget);
        assert!(!result.passed && result.over_budget == [cost], "{:?}", result.unmet);
    }
    let search = job(2, "expect.budget.dials = 100").check(&Bounds::default()).unwrap();
    assert!(!search.passed && search.unexplored[0].contains("budget"));
}

#[test]
fn a_device_runs_out_of_queue_pairs_for_all_of_its_ranks() {
    let with = |limit: u32| {
        let scenario = Scenario::builder("cts")
            .set("workload.pattern", "incast")
            .hosts("node", 2, &[("ib0", "10.0.0.1/24")])
            .set("hosts.0.ranks", 2)
            .set("hosts.0.interfaces.0.rdma", "infiniband")
            .set("hosts.0.limits.queue_pairs", limit);
        scenario.build().unwrap().run(0)
    };
    let enough = with(4);
    assert!(enough.passed && enough.costs["queue_pairs"] == 3 && enough.costs["posted_bytes"] > 0);
    let short = with(3);
    let causes = short.failures.iter().flat_map(|failure| &failure.causes);
    assert!(causes.into_iter().any(|it| it.kind == CauseKind::OutOfQueuePairs), "{short:?}");
}

#[test]
fn a_fence_grows_with_the_job_and_each_lookup_takes_its_time() {
    let micros = |ranks, lookups: u32, times: &str| {
        let keys =
            format!("times = {{ {times} }}\nworkload = {{ pattern = \"pairs\", pairs = [] }}");
        let scenario = scripted(ranks, &keys, move |boot, input, out| match input {
            None => out.fence(),
            Some(Input::Fenced) if lookups > 0 => (0..lookups).for_each(|_| out.get(boot.rank)),
            _ => out.ready(),
        });
        scenario.run(0).elapsed_ns / 1000
    };
    assert_eq!([2, 8].map(|ranks| micros(ranks, 0, "fence_skew = \"0s\"")), [80, 240]);
    assert_eq!(micros(2, 10, "fence_skew = \"0s\""), 80 + 150);
    assert!((241..=240 + 75).contains(&micros(8, 0, "")));
}

#[test]
fn an_incast_overflows_a_short_queue_unless_it_is_spread_out() {
    let stalls = |more: &str| {
        let keys = format!(
            "protocol = {{ name = \"tcp\", profile = \"ompi-5\", backlog = 12 }}\nworkload.pattern = \"incast\"\n{more}"
        );
        let result = job(64, &keys).run(0);
        result.outcome != Outcome::Connected || result.elapsed_ns > 900_000_000
    };
    assert_eq!(
        ["", "times.fence_skew = \"10ms\"", "times = { accept = \"0s\", lookup = \"0s\" }"]
            .map(stalls),
        [true, false, false]
    );
}

#[test]
fn a_shrunk_file_keeps_the_times_that_it_was_found_with() {
    let elapsed = |keys: &str| job(2, keys).run(0).elapsed_ns;
    let description = "description = \"Shrunk from seed 4, which failed.\"";
    let free = r#"times = { fence = "0s", fence_skew = "0s", lookup = "0s", accept = "1us" }"#;
    assert_eq!(elapsed(description), elapsed(free));
    assert_eq!(elapsed(&format!("{description}\ntimes.fence = \"80us\"")), elapsed(""));
    assert!(elapsed("") > elapsed(free) + 80_000);
}

#[test]
fn a_run_stops_at_a_step_or_a_time() {
    let scenario = job(2, "");
    let early = scenario.run_until(0, Stop::Step(3)).unwrap();
    assert!(early.step == 3 && early.ended.is_none() && early.ranks[0].links.is_empty());
    assert!(early.ranks[0].state.as_ref().unwrap().contains("Robust"));
    let late = scenario.run_until(0, Stop::Time(std::time::Duration::from_secs(1))).unwrap();
    assert!(late.ended == Some("done") && late.ranks[0].links.len() == 1);
}

fn swept(scenario: &Scenario, shard: Shard) -> (String, Progress) {
    let sweep = Sweep::new(vec![("job.toml".to_owned(), scenario.clone())], 0..60, shard);
    let progress = sweep.run(|_| ControlFlow::Continue(()));
    (shard.to_string(), Progress::from_json(&progress.to_json()).unwrap())
}

#[test]
fn a_comparison_follows_each_seed_through_shards() {
    // By its seed a rank hangs, gives up or does well, and the later build turns each into the next.
    let [before, after] = [0, 1].map(|shift| {
        scripted(1, "expect.links = 0", move |boot, input, out| {
            match (input, (boot.seed % 3 + shift) % 3) {
                (None, 0) => out.ready(),
                (None, 1) => out.fail(None, wireup_protocol::Reason::System, "it gives up"),
                _ => {}
            }
        })
    });
    let shards = [2, 0, 1].map(|index| swept(&after, Shard::new(index, 3).unwrap()));
    let merged = Progress::merge(&shards).unwrap();
    assert_eq!(merged, swept(&after, Shard::WHOLE).1);
    let comparison =
        Comparison::of(&[swept(&before, Shard::WHOLE), ("after".into(), merged)]).unwrap();
    let kinds: Vec<_> = comparison.changes.iter().map(|it| (it.from, it.to, it.worse)).collect();
    use Outcome::*;
    assert_eq!(kinds, [(Connected, Error, true), (Error, Hang, true), (Hang, Connected, false)]);
    assert!(!comparison.passed && comparison.changes.iter().map(|it| it.runs).sum::<u64>() == 60);
    for change in comparison.changes {
        let outcomes = [&before, &after].map(|it| it.run(change.example).outcome);
        assert_eq!(outcomes, [change.from, change.to]);
    }
}

#[test]
fn a_wrapped_built_in_protocol_outlasts_what_the_original_does_not() {
    let outcome = |protocol: &str| {
        let partition =
            r#"{ kind = "partition", between = [["node0"], ["node1"]], until = "150s" }"#;
        let text = format!(
            "protocol = {{ {protocol} }}\nfaults = [{partition}]\nworkload.pattern = \"incast\"{}",
            crate::TWO_HOSTS
        );
        crate::redial::protocols().parse(&text).unwrap().run(0).outcome
    };
    let outcomes = ["name = \"tcp\", profile = \"ompi-5\"", "name = \"redial\""].map(outcome);
    assert_eq!(outcomes, [Outcome::Error, Outcome::Connected]);
}
