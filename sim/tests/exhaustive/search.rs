//! The search itself, on the built-in protocols.

use std::ops::ControlFlow;

use wireup_protocol::job::Outcome;
use wireup_sim::Scenario;
use wireup_sim::check::{Bounds, Limit};

pub(crate) fn load(name: &str) -> Scenario {
    Scenario::load(format!("{}/../scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn with_faults(faults: u32, kinds: &[&str]) -> Bounds {
    let mut bounds = Bounds::default();
    (bounds.faults, bounds.fault_kinds) =
        (faults, kinds.iter().map(|&kind| kind.to_owned()).collect());
    bounds
}

#[test]
fn the_crossed_dial_is_found_and_robust_has_none() {
    let scenario = load("mpich-v/crossed-dial");
    let result = scenario.check(&Bounds::default()).unwrap();
    assert!(result.passed && result.complete);
    assert_eq!(result.outcomes, [Outcome::Connected, Outcome::Hang]);
    let found = result.counterexample.unwrap();
    assert_eq!(found.steps.len(), 9);
    assert_eq!(
        found.steps[..4],
        ["rank 1 starts", "dial 1>0 arrives", "rank 0 starts", "dial 0>1 arrives"]
    );

    // Nothing shorter hangs.
    let mut bounds = Bounds::default();
    bounds.depth = (1..)
        .find(|&depth| {
            bounds.depth = depth;
            scenario.check(&bounds).unwrap().outcomes.contains(&Outcome::Hang)
        })
        .unwrap();
    let nearest = scenario.check(&bounds).unwrap();
    assert_eq!(
        (nearest.complete, nearest.passed, nearest.cut_short),
        (false, false, Some(Limit::Depth))
    );
    assert_eq!(nearest.counterexample.unwrap().steps, found.steps);

    let robust = scenario.with_profile("robust").unwrap().check(&Bounds::default()).unwrap();
    assert!(robust.complete && robust.counterexample.is_none());
    assert_eq!(robust.unmet, ["expected hang in some order, and there is none"]);
    assert_eq!(robust.outcomes, [Outcome::Connected]);
}

#[test]
fn the_stacks_connect_in_every_order_and_none_survives_a_reset() {
    for profile in ["gloo", "nccl", "nccl-2.21", "ucx", "ucx-1.13"] {
        let scenario = load("check/tcp").with_profile(profile).unwrap();
        let result = scenario.check(&Bounds::default()).unwrap();
        assert!(result.passed && result.complete, "{profile}: {:?}", result.unmet);
        let found = scenario.check(&with_faults(1, &["reset"])).unwrap().counterexample;
        assert!(!found.expect(profile).result.passed);
    }
}

#[test]
fn an_added_fault_is_saved_with_the_counterexample() {
    let scenario = load("check/tcp").with_profile("ompi-4").unwrap();
    assert!(scenario.check(&Bounds::default()).unwrap().passed);
    let found = scenario.check(&with_faults(1, &["crash"])).unwrap().counterexample.unwrap();
    let text = found.scenario.to_toml();
    assert_eq!(text.matches("[[faults]]").count(), 1, "{text}");
    assert!(found.steps.contains(&"fault 1 (crash) starts".to_owned()), "{text}");
    assert_eq!(Scenario::parse(&text).unwrap().run(0), found.result);
    assert!(!found.result.passed);
}

#[test]
fn robust_survives_one_fault_at_any_point() {
    // The rest takes minutes; `docs/reference/performance.md` lists it.
    for (name, kinds) in [
        ("check/tcp", &["reset", "crash", "loss"][..]),
        ("check/psm", &["loss", "duplicate"]),
        ("check/stack-one-way", &["reset", "crash", "loss"]),
    ] {
        let result = load(name).check(&with_faults(1, kinds)).unwrap();
        assert!(result.passed, "{name}: {result:#?}");
    }
}

/// A flush that overtook a decline must not make it dial every pair of TCP addresses.
#[test]
fn a_crossed_queue_pair_does_not_set_off_the_fallback() {
    let states = |name| load(name).check(&Bounds::default()).unwrap().states;
    assert_eq!(states("check/stack"), states("check/cts"));
}

/// If the search merged states that differ, or left steps out, it would miss ends that runs reach.
#[test]
fn a_search_reaches_every_outcome_that_a_sweep_does() {
    let faults = [
        "",
        "{ kind = 'reset', ranks = [0, 1], at = '25us' }",
        "{ kind = 'crash', rank = 1, at = '20us' }",
        "{ kind = 'pause', rank = 0, at = '10us', until = '1s' }",
        "{ kind = 'stranger', rank = 0, sends = 'partial' }",
    ];
    let profiles = [("tcp", "mpich-v"), ("tcp", "ompi-4"), ("cts", "no-cts"), ("cts", "openib")];
    let mut stopped = Vec::new();
    for (fault, (protocol, profile)) in
        faults.iter().flat_map(|fault| profiles.map(|profile| (fault, profile)))
    {
        let name = format!("{profile} with [{fault}]");
        let scenario = Scenario::parse(&format!(
            "faults = [{fault}]\nprotocol = {{ name = '{protocol}', profile = '{profile}' }}\n\
 workload = {{ start_skew = '20us' }}\n\
 expect = {{ outcome = ['connected', 'hang', 'error'] }}\n[[hosts]]\nname = 'node'\ncount = 2\n\
 interfaces = [{{ name = 'ib0', addrs = ['10.0.0.1/24'], rdma = 'infiniband' }}]"
        ))
        .unwrap();
        let (searched, swept) =
            (scenario.check(&Bounds::default()).unwrap(), scenario.sweep(0..200));
        // A search stops at its first failure, so it cannot list the ends that lie beyond.
        if !searched.complete {
            assert!(!searched.counterexample.unwrap().result.passed, "{name}");
            stopped.push(name);
            continue;
        }
        assert!(
            swept.outcomes.keys().all(|outcome| searched.outcomes.contains(outcome)),
            "{name}: {swept}"
        );
        assert!(
            swept.violations.keys().all(|name| searched.violations.contains(name)),
            "{name}: {swept}"
        );
    }
    assert!(stopped.len() <= 2, "too few were compared: {stopped:#?}");
}

#[test]
fn a_rank_that_is_paused_when_the_job_ends_has_leaked_nothing() {
    let scenario = load("check/tcp").with_profile("ompi-4").unwrap();
    let result = scenario.check(&with_faults(1, &["pause"])).unwrap();
    assert!(result.passed, "{result:#?}");
}

#[test]
fn a_search_that_is_stopped_is_not_complete() {
    let result = load("check/three-ranks")
        .check_with_progress(&Bounds::default(), |_| ControlFlow::Break(()))
        .unwrap();
    assert_eq!(
        (result.complete, result.passed, result.cut_short),
        (false, false, Some(Limit::Interrupted))
    );
}

#[test]
fn an_unknown_kind_of_fault_is_refused() {
    let error = load("check/tcp").check(&with_faults(1, &["crsh"])).unwrap_err().to_string();
    assert!(error.contains("`crsh`") && error.contains("crash"), "{error}");
}

fn two_ranks(top: &str) -> Scenario {
    let hosts =
        "[{ name = 'node', count = 2, interfaces = [{ name = 'eth0', addrs = ['10.0.0.1/24'] }] }]";
    Scenario::parse(&format!(
        "protocol = {{ name = 'tcp', profile = 'ompi-4' }}\nhosts = {hosts}\n{top}"
    ))
    .unwrap()
}

#[test]
fn a_state_that_is_reached_late_has_less_time_left() {
    let faults = "faults = [{ kind = 'loss', rate = 0.05 }, { kind = 'pause', rank = 1, until = '1s', after = { event = 'link' } }]";
    let outcomes = |limit| {
        let job = two_ranks(&format!(
            "time_limit = '{limit}'\nworkload = {{ pattern = 'pairs', pairs = [[0, 1]] }}\n{faults}"
        ));
        job.check(&Bounds::default()).unwrap().outcomes
    };
    assert!(outcomes("1500ms").contains(&Outcome::Hang));
    assert_eq!(outcomes("5s"), [Outcome::Connected]);
}

#[test]
fn a_job_that_never_starts_hangs() {
    let late = |rank| format!("{{ kind = 'late-start', rank = {rank}, by = '20min' }}");
    let result = two_ranks(&format!("faults = [{}, {}]", late(0), late(1)))
        .check(&Bounds::default())
        .unwrap();
    assert_eq!((result.passed, result.outcomes), (false, vec![Outcome::Hang]));
}

#[test]
fn a_counterexample_keeps_its_fault_when_it_is_checked_again() {
    let found = two_ranks("").check(&with_faults(1, &["reset"])).unwrap().counterexample.unwrap();
    assert!(!found.scenario.check(&Bounds::default()).unwrap().passed);
}

#[test]
fn a_fault_is_not_repeated_for_ever() {
    let job = two_ranks(
        "faults = [{ kind = 'reset', ranks = [0, 1], after = { event = 'step' } }]\n\
         schedule = { steps = [], repeat = ['fault 1 (reset) starts'] }",
    );
    let result = job.run(0);
    assert!(result.is_clean() && result.skipped_steps == ["fault 1 (reset) starts"]);
}

#[test]
fn a_schedule_must_be_spelt_right_and_be_followed() {
    let found = load("check/crossed-dial-found").to_toml();
    let error = Scenario::parse(&found.replace("dial 0>1", "dail 0>1")).unwrap_err().to_string();
    assert!(error.contains("`dail 0>1 arrives` is not a step"), "{error}");

    let result = two_ranks("schedule = { steps = ['rank 1 starts', 'rank 1 starts'] }").run(0);
    assert!(result.is_clean() && !result.passed);
    assert_eq!(result.skipped_steps, ["rank 1 starts"]);
}

#[test]
fn a_search_that_leaves_out_what_the_file_states_is_not_complete() {
    for (stated, named) in [
        ("chaos = {}", "[chaos]"),
        ("faults = [{ kind = 'delay', by = '40s' }]", "40 s"),
        ("faults = [{ kind = 'loss', rate = 0.1 }]", "fault 1 (loss)"),
        ("network = { latency = '2s' }", "latency"),
        ("workload = { start_skew = '1h' }", "start_skew"),
        ("time_limit = '2us'", "timing"),
    ] {
        let result = two_ranks(stated).check(&Bounds::default()).unwrap();
        assert_eq!(
            (result.passed, result.complete, result.cut_short),
            (false, false, Some(Limit::Unexplored)),
            "{stated}"
        );
        assert!(result.unexplored[0].contains(named), "{:?}", result.unexplored);
    }
}
