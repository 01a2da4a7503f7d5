//! Sweeps and shrinking, with programs.

use wireup_protocol::job::Outcome;

use crate::{bench, hosted};

#[test]
fn chaos_finds_a_caller_that_does_not_try_again_and_the_shrunk_file_replays() {
    let bench = bench!("programs/talk");
    let chaos = "chaos.faults = ['firewall', 'reset', 'loss', 'delay', 'duplicate', 'reorder']";
    let scenario = bench.scenario(&["./talk node1", "./talk"], chaos);
    let sweep = scenario.sweep(0..40);
    assert_eq!(sweep.to_string(), scenario.sweep(0..40).to_string());
    assert!(sweep.outcomes[&Outcome::Connected] > 0 && !sweep.passed, "{sweep}");

    let mut runs = (0..40).map(|seed| scenario.run(seed));
    let failed = runs.find(|result| !result.passed && result.faults.len() > 1).unwrap();
    let shrunk = scenario.shrink(failed.seed).unwrap();
    assert_eq!(shrunk.faults, 1);
    let reread = bench.load(&shrunk.scenario.to_toml_in(&bench.path("")));
    let replayed = reread.run(reread.seed());
    assert_eq!(replayed.outcome, failed.outcome);
    assert!(replayed.faults[0].has_struck() && !hosted(&replayed).connections.is_empty());
}
